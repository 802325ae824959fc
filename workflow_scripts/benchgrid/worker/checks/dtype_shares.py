"""Which precision did the work, read from whichever source this backend has."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import torch

from benchgrid.worker.backends.compiler import Compiler
from benchgrid.worker.checks import hlo
from benchgrid.worker.checks.work import dispatched_work, fp32_arithmetic
from benchgrid.worker.devices import Device
from benchgrid.worker.internals import xla
from benchgrid.worker.internals.profiler import Event


class Census(NamedTuple):
    shares: dict[str, float] | None
    """By precision, the largest first. None where they could not be read."""
    unraised: float = 0
    """The share that a TPU rounds to bf16 although fp32 was asked for."""

    @property
    def dtype_seen(self) -> str | None:
        return next(iter(self.shares or {}), None)


def of_hlo(compiler: Compiler, device: Device) -> Census:
    work = compiler.hlo_work(device.kind()) if compiler.hlo_files else None
    if work is None or hlo.ROUNDED not in work.shares():
        return Census(work.shares() if work else None)
    square = torch.ones(2, 2).to(device.handle)
    unraised = hlo.settle_rounded(work, "operand_precision={highest" in (xla.hlo_of([square @ square]) or ""))
    return Census(work.shares(), unraised)


def of_operators(compiler: Compiler, device: Device, events: list[Event] | None) -> Census:
    work = dispatched_work(events, skip_inductor=bool(compiler.lowered)) if events else None
    if work is None:
        return Census(None)
    work.add(compiler.lowered_work)
    if work.matmul["fp32"] or work.convolution["fp32"]:
        for kind, real in fp32_arithmetic(device.handle).items():
            counted: Counter[str] = getattr(work, kind)
            amount = counted.pop("fp32", 0)
            counted[real] += amount
    return Census(work.shares())


def take_census(compiler: Compiler, device: Device, events: list[Event] | None) -> Census:
    return of_hlo(compiler, device) if compiler.uses_xla else of_operators(compiler, device, events)
