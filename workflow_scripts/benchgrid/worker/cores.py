"""The cores that this process's threads may use. Only Linux lets us set them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

CAN_CONFINE = hasattr(os, "sched_setaffinity")


def threads() -> list[int]:
    return list(map(int, os.listdir("/proc/self/task"))) if CAN_CONFINE else []


def confine_to(cores: list[int]) -> None:
    for thread in threads():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cores)


def move_to(core: int) -> None:
    """This thread, to that one of its cores, counted round. It may then move on as before."""
    if CAN_CONFINE and len(cores := sorted(os.sched_getaffinity(0))) > 1:
        os.sched_setaffinity(0, [cores[core % len(cores)]])
        os.sched_setaffinity(0, cores)


@functools.cache
def openmp() -> Any:
    """None where torch uses none."""
    loaded = ctypes.PyDLL(None)
    return loaded if hasattr(loaded, "omp_set_num_threads") else None


class OneThread:
    """Within it torch wakes no other thread, which would then spin on the cores of XLA or another runtime.

    torch.set_num_threads would also empty oneDNN's cache of kernels.
    """

    def __enter__(self) -> None:
        if library := openmp():
            self._threads = library.omp_get_max_threads()
            library.omp_set_num_threads(1)

    def __exit__(self, *exception: object) -> None:
        if library := openmp():
            library.omp_set_num_threads(self._threads)


@contextlib.contextmanager
def without_spinning() -> Iterator[None]:
    """Within it, torch's idle threads sleep at once, and so leave the cores to other processes.

    OMP_WAIT_POLICY would do that for good. But GNU OpenMP also stops spinning while it has more threads
    than there are cores, so a thread of ours holds an idle team of that size.
    """
    library = ctypes.CDLL(None)
    if not (CAN_CONFINE and hasattr(library, "GOMP_parallel")) or hasattr(library, "kmp_get_blocktime"):
        yield
        return
    is_held, is_over = threading.Event(), threading.Event()

    def hold_a_team() -> None:
        library.GOMP_parallel(library.getpid, None, len(os.sched_getaffinity(0)) + 1, 0)
        is_held.set()
        is_over.wait()

    holder = threading.Thread(target=hold_a_team, daemon=True)
    holder.start()
    is_held.wait()
    try:
        yield
    finally:
        is_over.set()
        while holder.native_id in threads():  # its team ends only after `join` would return
            time.sleep(0.001)


def cores_in_use() -> set[int]:
    used: set[int] = set()
    for thread in threads():
        with contextlib.suppress(ProcessLookupError):
            used |= os.sched_getaffinity(thread)
    return used
