"""Exclusive locks between processes. The kernel releases one when its holder dies, even by kill -9."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from benchgrid.core.host import host_folder
from benchgrid.core.text import digest


@contextmanager
def locked(path: Path, optional: bool = False, wait: bool = True) -> Iterator[None]:
    """Waits for the lock, or raises TimeoutError. Where there are no locks, an optional one is skipped."""
    from filelock import FileLock  # slow to import, and most calls lock nothing

    with ExitStack() as stack:
        try:
            # Its fallback is a marker file, which a killed holder would leave behind.
            stack.enter_context(FileLock(path, blocking=wait, fallback_to_soft=False))
        except OSError as error:
            cannot_open = error.filename is not None
            if cannot_open or isinstance(error, TimeoutError) or not optional:
                raise
        yield


def locked_beside(path: Path) -> AbstractContextManager[None]:
    """For a file in the user's repository, where a lock file would be litter. It holds on this host."""
    return locked(host_folder() / f"{digest(str(path.resolve()))}.lock", optional=True)
