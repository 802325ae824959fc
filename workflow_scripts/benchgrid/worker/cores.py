"""The cores that this process's threads may use. Only Linux lets us set them."""

from __future__ import annotations

import contextlib
import os

CAN_CONFINE = hasattr(os, "sched_setaffinity")


def threads() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/task")] if CAN_CONFINE else []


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
