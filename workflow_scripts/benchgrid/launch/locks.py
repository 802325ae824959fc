"""Exclusive locks between processes. The kernel releases one when its holder dies, even by kill -9."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from benchgrid.core.host import host_folder
from benchgrid.core.output import say
from benchgrid.core.text import digest

LEASE_S = 30.0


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


def stop_writing(path: Path) -> None:
    say(f"benchgrid: another host has taken {path} over, so this call stops.")
    os._exit(1)  # any handler would write on


@contextmanager
def locked_on_all_hosts(path: Path, wait: bool = True) -> Iterator[None]:
    """On NFS or Lustre, flock may fail or hold on one host only. So the holder also renews a marker file.

    One that stays the same for `LEASE_S` is a dead holder's, as is one of this host whose process is gone.
    """
    from filelock import SoftFileLease

    marker = Path(f"{path}.lease")
    lease = SoftFileLease(
        marker, lease_duration=LEASE_S, thread_local=False, on_compromise=lambda lost: stop_writing(path)
    )
    with locked(path, optional=True, wait=wait), ExitStack() as stack:
        try:
            stack.enter_context(lease.acquire(timeout=0.2))
        except TimeoutError:
            patience = "until it is free" if wait else f"{LEASE_S:g} s to see whether that is still alive"
            say(f"Another host holds {path}. Waiting {patience}.")
            stack.enter_context(lease.acquire(timeout=-1 if wait else 1.2 * LEASE_S))
        yield


def locked_beside(path: Path, wait: bool = True) -> AbstractContextManager[None]:
    """For a file in the user's repository, where a lock file would be litter. It holds on this host."""
    return locked(host_folder() / f"{digest(str(path.resolve()))}.lock", optional=True, wait=wait)
