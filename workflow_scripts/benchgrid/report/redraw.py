"""Drawing takes seconds, so plots of the same tables are kept."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from benchgrid.core.files import write_atomically

MARKER = ".drawn"


def unless_drawn(folder: Path, sources: list[Path], draw: Callable[[], None]) -> None:
    code = sorted(Path(__file__).parent.glob("*.py"))
    drawn_from = hashlib.sha256(b"".join(path.read_bytes() for path in (*sources, *code) if path.exists()))

    def state() -> str:
        return " ".join([drawn_from.hexdigest(), *sorted(path.name for path in folder.glob("*.*g"))])

    marker = folder / MARKER
    if not marker.exists() or marker.read_text() != state():
        draw()
        write_atomically(marker, state())


def lacks_a_drawn_plot(folder: Path) -> bool:
    marker = folder / MARKER
    return marker.exists() and not all((folder / name).exists() for name in marker.read_text().split()[1:])
