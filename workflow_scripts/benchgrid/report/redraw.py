"""Drawing takes seconds, so plots of the same tables are kept."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from benchgrid.core.checksums import altered, note_written
from benchgrid.core.files import write_atomically
from benchgrid.report.ownership import PLOT_FILES, is_ours

MARKER = ".drawn"


def note_plots(folder: Path) -> None:
    names = [Path(name).name for name in PLOT_FILES]
    note_written(folder, [name for name in names if is_ours(folder / name) or not (folder / name).exists()])


def unless_drawn(folder: Path, sources: list[Path], draw: Callable[[], None]) -> None:
    code = sorted(Path(__file__).parent.glob("*.py"))
    drawn_from = hashlib.sha256(b"".join(path.read_bytes() for path in (*sources, *code) if path.exists()))
    marker = folder / MARKER
    if not marker.exists() or marker.read_text() != drawn_from.hexdigest() or altered(folder):
        draw()
        note_plots(folder)
        write_atomically(marker, drawn_from.hexdigest())
