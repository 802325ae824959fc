"""Temporary folders that do not outlive their process for long, however it ends."""

import atexit
import functools
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchgrid.launch.cleanup import run_on_exit
from benchgrid.launch.locks import locked

PREFIX, LOCK, HELD = "benchgrid-cell-", ".lock", ".held"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    with run_on_exit(f"sleep 0.01; rm -rf {shlex.quote(str(folder))}"), locked(folder / LOCK, optional=True):
        (folder / HELD).touch()
        try:
            yield folder
        finally:
            # So that nobody else removes it too.
            (folder / HELD).unlink(missing_ok=True)


@functools.cache
def sweep_folder() -> Path:
    """For what the jobs of this process share, until it ends."""
    held = ExitStack()
    atexit.register(held.close)
    return held.enter_context(scratch_folder())


def remove_abandoned_folders() -> None:
    """Those whose clean-up was killed with them, as when a whole job or container is."""
    for marker in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{HELD}"):
        with suppress(OSError):
            if marker.lstat().st_uid == os.getuid():
                with locked(marker.with_name(LOCK), wait=False):
                    if marker.exists():
                        shutil.rmtree(marker.parent)
