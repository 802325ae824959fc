"""Which baseline a run is judged by, and where an update goes."""

from pathlib import Path
from typing import NamedTuple

from benchgrid.baselines.pytorch_csv import is_pytorchs
from benchgrid.core.errors import UsageError
from benchgrid.core.files import read_text
from benchgrid.core.packaged import INSTALLED, PACKAGE, WORKFLOW
from benchgrid.core.settings import Settings
from benchgrid.core.text import slug

# The first line of a baseline that we ship. An update removes it: the file is then the user's.
SHIPPED = "# Ships with benchgrid: improvements and new cells are only notices."


class Location(NamedTuple):
    path: Path
    shipped: bool = False
    """Ours, PyTorch's, or a run that failed: what is better than it, or new to it, is only a notice."""


def default_path(settings: Settings) -> Path:
    checkout = "-checkout" if settings.source.startswith("checkout") else ""
    return Path("baselines") / f"{slug(settings.suite)}{checkout}-{slug(settings.device)}.csv"


def accepted_answers_path(suite: str) -> Path:
    """Of the changes of answers that were accepted."""
    return Path("baselines") / f"{slug(suite)}.answers.json"


def at(path: Path) -> Location:
    return Location(path, path.is_file() and (read_text(path).startswith(SHIPPED) or is_pytorchs(path)))


def to_read(settings: Settings) -> Location | None:
    given = settings.baseline
    if given is None:
        candidates = (default_path(settings), WORKFLOW / default_path(settings))
        return next((at(path) for path in candidates if path.is_file()), None)
    if given.casefold() == "none":
        return None
    path = Path(given).expanduser()
    if not path.exists():
        raise UsageError(
            f"baseline: there is no {path}. Correct the path, or create it with update_baseline."
        )
    return at(path)


def to_write(settings: Settings) -> Path:
    given = settings.baseline
    path = default_path(settings) if given is None else Path(given).expanduser()
    if str(given).casefold() in ("none", "previous") or path.is_dir():
        raise UsageError(f"baseline: '{given}' cannot be updated. Name a file, as in baseline=expected.csv.")
    if is_pytorchs(path):
        raise UsageError(f"baseline: {path} is in PyTorch's format. To renew it, use benchgrid export.")
    if INSTALLED and path.resolve().is_relative_to(PACKAGE):
        raise UsageError(f"baseline: {path} is part of the installed package. Name a file of your own.")
    return path
