"""Keeps a cell's ranks in step. In a cell of one process, each function gives back what it is given.

All ranks run the same measurement. Whatever decides if another step runs, such as a clock or an answer, must
be the same in all of them, or some would wait in a collective that the others never join.
"""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")
# The launcher's time-out ends a cell that hangs, and it may stop the ranks for hours while others are timed.
NEVER = timedelta(days=7)
_control: Any = None
"""A group of our own, on the host, so that nothing of ours is queued on the device."""


def join(rank: int, ranks: int, store: Path, backend: str) -> None:
    """Through a file, since a TCP store would listen on every address."""
    global _control
    found = dist.FileStore(str(store), ranks)
    found.set_timeout(NEVER)
    dist.init_process_group(backend, store=found, rank=rank, world_size=ranks, timeout=NEVER)
    _control = dist.new_group(backend="gloo", timeout=NEVER)


def size() -> int:
    return _control.size() if _control else 1


def rank() -> int:
    return _control.rank() if _control else 0


def wait() -> None:
    if _control:
        dist.barrier(_control)


def most(*numbers: float) -> tuple[float, ...]:
    """The largest of each, over the ranks."""
    if not _control:
        return numbers
    values = torch.tensor(numbers, dtype=torch.float64)
    dist.all_reduce(values, dist.ReduceOp.MAX, _control)
    return tuple(values.tolist())


def of_all(value: T) -> list[T]:
    values = [value] * size()
    if _control:
        dist.all_gather_object(values, value, _control)
    return values


def of_first(value: T) -> T:
    values = [value]
    if _control:
        dist.broadcast_object_list(values, 0, _control)
    return values[0]
