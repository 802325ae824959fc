"""Which of a model's cells can be alive together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from benchgrid.core.gpus import read_gpu
from benchgrid.core.host import memory_mb
from benchgrid.core.record import Record
from benchgrid.core.spec import Spec

# Of a process whose model is of unknown size, and of a GPU's context with its libraries.
LEAST_MB, CONTEXT_MB = 1000, 1000
# Of the memory that is free: the share that the processes' known peaks may take.
USABLE = 0.85


class Memory(NamedTuple):
    host_mb: float
    device_mb: float = 0


def need_of(spec: Spec, checked: Record | None) -> Memory:
    """By the peaks of the process that checked it, which also compiled it."""
    if not (checked and checked.process_peak_mb):
        return Memory(spec.memory_mb or LEAST_MB, CONTEXT_MB)
    return Memory(
        spec.ranks * checked.process_peak_mb, (checked.metrics.get("peak_mem_mb") or 0) + CONTEXT_MB
    )


def free_memory(gpu: str | None, granted_mb: int | None) -> Memory:
    """`granted_mb` is what a cluster has given this job."""
    host_mb = min(psutil.virtual_memory().available / 2**20, memory_mb(), granted_mb or math.inf)
    free_mb = read_gpu(gpu).free_mb if gpu else None
    return Memory(USABLE * host_mb, math.inf if free_mb is None else USABLE * free_mb)


def fit_in(needs: Sequence[Memory], room: Memory) -> bool:
    return all(sum(amounts) <= free for amounts, free in zip(zip(*needs, strict=True), room, strict=True))


def serves_one_process(spec: Spec, gpu: str | None) -> bool:
    return spec.device_row.is_tpu or bool(gpu and read_gpu(gpu).is_exclusive)
