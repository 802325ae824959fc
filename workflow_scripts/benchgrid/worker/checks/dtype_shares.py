"""Which precisions did a step's work, read from the operators that it dispatched or from its HLO."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import torch

from benchgrid.worker.checks import hlo
from benchgrid.worker.checks.work import Work, dispatched_work, fp32_arithmetic
from benchgrid.worker.devices import Device
from benchgrid.worker.internals import optional, xla
from benchgrid.worker.internals.profiler import Event


class DtypeShares(NamedTuple):
    shares: dict[str, float] | None
    """By precision, the largest first. None where they could not be read."""
    unraised: float = 0
    """The share that a TPU rounds to bf16 although fp32 was asked for."""


@optional
def hlo_work(files: list[Path], device: str) -> Work:
    work = Work()
    for path in files:
        work.add(hlo.hlo_work(path.read_text(), device))
    return work


def shares_of_hlo(device: Device, files: list[Path]) -> DtypeShares:
    work = hlo_work(files, device.kind()) if files else None
    if work is None or hlo.ROUNDED not in work.shares():
        return DtypeShares(work.shares() if work else None)
    square = torch.ones(2, 2).to(device.handle)
    unraised = hlo.resolve_rounded(work, hlo.RAISED in (xla.hlo_of([square @ square]) or ""))
    return DtypeShares(work.shares(), unraised)


def shares_of_operators(
    device: Device, events: list[Event] | None, lowered: Work | None = None
) -> DtypeShares:
    work = dispatched_work(events, lowered) if events else None
    return shares_of_torchs_work(device, work) if work else DtypeShares(None)


def shares_of_torchs_work(device: Device, work: Work) -> DtypeShares:
    """What has fp32 operands counts as the arithmetic that torch's kernels really give it here."""
    if work.matmul["fp32"] or work.convolution["fp32"]:
        for kind, real in fp32_arithmetic(device.handle).items():
            counted: Counter[str] = getattr(work, kind)
            amount = counted.pop("fp32", 0)
            counted[real] += amount
    return DtypeShares(work.shares())
