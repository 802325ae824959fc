"""Drawing takes seconds, so plots of the same tables are kept."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from benchgrid.core.files import write_atomically


def unless_drawn(folder: Path, sources: list[Path], draw: Callable[[], None]) -> None:
    code = sorted(Path(__file__).parent.glob("*.py"))
    drawn_from = hashlib.sha256(b"".join(path.read_bytes() for path in (*sources, *code) if path.exists()))

    def state() -> str:
        return " ".join([drawn_from.hexdigest(), *sorted(path.name for path in folder.glob("*.*g"))])

    marker = folder / ".drawn"
    if not marker.exists() or marker.read_text() != state():
        draw()
        write_atomically(marker, state())
