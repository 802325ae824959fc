"""Keeps a timed stretch undisturbed by this user's other cells on the host, from any run.

A launcher holds `busy`, shared, while its process works. One that wants to time takes `turn`. The others see
that, stop their processes and let go of `busy`, which it then takes for itself.

A sweep that runs one job at a time stops none of its cells, whose compile times would suffer. Its rounds wait
for the end of a cell's job instead, which holds the sweep's own lock.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from benchgrid.core.devices import usable_cores
from benchgrid.core.host import host_folder
from benchgrid.core.text import digest, slug
from benchgrid.launch.parent import check_parent

# The path of the lock of a sweep that runs one job at a time.
ONE_AT_A_TIME = "BENCHGRID_ONE_AT_A_TIME"
POLL_S = 0.02
# A launcher that is itself suspended never lets go.
LONGEST_WAIT_S = 30


# flock itself, since filelock has no shared locks. Those who wait for the end of a turn block on it,
# since polling would take the cores from that turn.
def try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def could_lock(file: IO[str], mode: int) -> bool:
    free = try_lock(file, mode)
    fcntl.flock(file, fcntl.LOCK_UN)
    return free


def wait_until(ready: Callable[[], bool], timeout_s: float = float("inf")) -> bool:
    deadline = time.monotonic() + timeout_s
    while not ready():
        check_parent()
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_S)
    return True


def open_lock(name: str) -> IO[str]:
    return open(host_folder() / f"{slug(name)}.lock", "a")


class Turns:
    def __init__(self) -> None:
        # Slurm's jobs on cores of their own do not disturb each other.
        cores = f"-{digest(usable_cores())}" if "SLURM_JOB_ID" in os.environ else ""
        self._turn, self._busy = open_lock(f"turn{cores}"), open_lock(f"busy{cores}")
        self.timing = False
        self.workers: list[Any] = []
        """This launcher's, which it stops together."""
        self._sweep = open(path, "a") if (path := os.environ.get(ONE_AT_A_TIME)) else None  # noqa: SIM115
        self._lock_the_sweep(fcntl.LOCK_SH)
        self.give_way()

    def close(self) -> None:
        for lock in filter(None, (self._turn, self._busy, self._sweep)):
            lock.close()

    def _lock_the_sweep(self, mode: int) -> None:
        if self._sweep:
            fcntl.flock(self._sweep, mode)

    def someone_else_is_timing(self) -> bool:
        return not self.timing and not could_lock(self._turn, fcntl.LOCK_SH)

    def _after_the_turn(self) -> bool:
        fcntl.flock(self._turn, fcntl.LOCK_SH)
        fcntl.flock(self._turn, fcntl.LOCK_UN)
        return True

    def give_way(self) -> None:
        """Returns when nobody is timing. Our processes must be stopped or idle."""
        fcntl.flock(self._busy, fcntl.LOCK_UN)
        wait_until(lambda: self._after_the_turn() and try_lock(self._busy, fcntl.LOCK_SH))

    def let_others_work(self, seconds: float) -> None:
        """Returns sooner if nobody has work. Our processes must be stopped, and stay so until `alone`."""
        fcntl.flock(self._busy, fcntl.LOCK_UN)
        time.sleep(POLL_S)  # for those that were waiting to wake
        if not self._sweep:
            wait_until(lambda: self._after_the_turn() and could_lock(self._busy, fcntl.LOCK_EX), seconds)

    @contextmanager
    def between_jobs(self) -> Iterator[None]:
        """Of a sweep that runs one at a time. Other sweeps go on."""
        for lock in filter(None, (self._busy, self._sweep)):
            fcntl.flock(lock, fcntl.LOCK_UN)
        self._lock_the_sweep(fcntl.LOCK_EX)
        try:
            self.give_way()
            yield
        finally:
            self._lock_the_sweep(fcntl.LOCK_UN)

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self.between_jobs():
            fcntl.flock(self._busy, fcntl.LOCK_UN)
            fcntl.flock(self._turn, fcntl.LOCK_EX)
            wait_until(lambda: try_lock(self._busy, fcntl.LOCK_EX), LONGEST_WAIT_S)
            self.timing = True
            try:
                yield
            finally:
                self.timing = False
                try_lock(self._busy, fcntl.LOCK_SH)
                fcntl.flock(self._turn, fcntl.LOCK_UN)


@contextmanager
def one_of(units: list[str], device: str, concurrency: int = 1) -> Iterator[str]:
    """A GPU or TPU chip that no other cell has while ours lives; or that `concurrency` cells share."""
    with ExitStack() as stack:
        locks = {unit: stack.enter_context(open_lock(f"{device}-{unit}")) for unit in units}
        # Every unit gets its first cell before any gets a second.
        shares = [
            (unit, stack.enter_context(open_lock(f"{device}-{unit}-seat-{share}")))
            for share in range(concurrency)
            for unit in units
        ]

        def take_a_share(wanted: IO[str]) -> str | None:
            if concurrency > 1 and not could_lock(wanted, fcntl.LOCK_EX):
                return None
            for unit, share_lock in shares:
                if try_lock(share_lock, fcntl.LOCK_EX):
                    if try_lock(locks[unit], fcntl.LOCK_SH if concurrency > 1 else fcntl.LOCK_EX):
                        return unit
                    fcntl.flock(share_lock, fcntl.LOCK_UN)
            return None

        # While a job waits for a whole unit, no sharer starts, or it would wait for ever.
        with open_lock(f"{device}-wanted-whole") as wanted:
            if concurrency == 1:
                fcntl.flock(wanted, fcntl.LOCK_SH)
            while (unit := take_a_share(wanted)) is None:
                check_parent()
                time.sleep(POLL_S)
        yield unit
