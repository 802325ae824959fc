"""The cores that this process's threads may use. Only Linux lets us set them."""

from __future__ import annotations

import contextlib
import os

from benchgrid.core.host import open_unwatched

CAN_CONFINE = hasattr(os, "sched_setaffinity")


def threads() -> list[int]:
    if not CAN_CONFINE:
        return []
    folder = open_unwatched("/proc/self/task")
    try:
        return list(map(int, os.listdir(folder)))
    finally:
        os.close(folder)


def confine_to(cores: list[int]) -> None:
    for thread in threads():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cores)


def cores_in_use() -> set[int]:
    used: set[int] = set()
    for thread in threads():
        with contextlib.suppress(ProcessLookupError):
            used |= os.sched_getaffinity(thread)
    return used
