"""The cores that this process's threads may use. Only Linux lets us set them."""

from __future__ import annotations

import contextlib
import os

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


def cores_in_use() -> set[int]:
    used: set[int] = set()
    for thread in threads():
        with contextlib.suppress(ProcessLookupError):
            used |= os.sched_getaffinity(thread)
    return used
