"""Temporary folders that do not outlive their process for long, however it ends."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchgrid.launch.cleanup import run_on_exit
from benchgrid.launch.locks import locked

PREFIX, LOCK, HELD = "benchgrid-cell-", ".lock", ".held"


def make_folder(preferred: Iterable[Path]) -> Path:
    for folder in preferred:
        with suppress(FileExistsError):
            folder.mkdir(0o700)
            return folder
    return Path(tempfile.mkdtemp(prefix=PREFIX))


@contextmanager
def scratch_folder(preferred: Iterable[Path] = ()) -> Iterator[Path]:
    """It is the first of `preferred` that does not exist yet, if there is one."""
    folder = make_folder(preferred)
    with run_on_exit(f"sleep 0.01; rm -rf {shlex.quote(str(folder))}"), locked(folder / LOCK, optional=True):
        (folder / HELD).touch()
        try:
            yield folder
        finally:
            # So that nobody else removes it too, perhaps when its name is in use again.
            (folder / HELD).unlink(missing_ok=True)


def remove_abandoned_folders() -> None:
    """Those whose clean-up was killed with them, as when a whole job or container is."""
    for marker in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{HELD}"):
        with suppress(OSError):
            if marker.lstat().st_uid == os.getuid():
                with locked(marker.with_name(LOCK), wait=False):
                    if marker.exists():
                        shutil.rmtree(marker.parent)
