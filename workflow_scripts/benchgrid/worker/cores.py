"""The cores that this process's threads may use. Only Linux lets us set them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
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


def cores_in_use() -> set[int]:
    used: set[int] = set()
    for thread in threads():
        with contextlib.suppress(ProcessLookupError):
            used |= os.sched_getaffinity(thread)
    return used
