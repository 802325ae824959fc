"""What a step does, in numbers that are the same in every run: kernels, arithmetic and allocations."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from benchgrid.worker.checks.work import IN_INDUCTOR, Work, dispatched_work
from benchgrid.worker.internals.profiler import IN_OUR_COPY, Event, outside

ALLOCATION = "[memory]"
# A line of Inductor's wrapper that starts a kernel of its own making.
GENERATED_CALL = re.compile(r"^\s+(cpp_\w+|triton_\w+\.run)\(", re.MULTILINE)
LIBRARY_CALL = re.compile(r"^\s+(\w+ = )?(extern_kernels|torch\.ops)\.[\w.]+\(", re.MULTILINE)
# Where a wrapper's own code begins. With CUDA graphs, most of it is in partitions.
WRAPPER_CODE = re.compile(r"^ *def (?:call|partition_\d+)\(", re.MULTILINE)
HLO_KERNEL = re.compile(r"^\s.* = .*?(?<=[ )}\]]) ([a-z][\w-]*)\(", re.MULTILINE)
NO_HLO_KERNEL = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element"}


class StepCounts(NamedTuple):
    """None is what this backend does not show."""

    kernels_per_step: int | None = None
    flops_per_step: int | None = None
    allocated_bytes_per_step: int | None = None


def flops_of(work: Work | None) -> int | None:
    return None if work is None else 2 * sum((work.matmul + work.convolution).values())


def outermost_operators(events: list[Event]) -> int:
    operators, until = 0, 0
    for event in events:
        if event.start >= until and "::" in event.name.partition(" ")[0] and "autograd::" not in event.name:
            operators, until = operators + 1, event.end
    return operators


def counts_of_events(
    events: list[Event], lowered: Work | None = None, wrappers: list[str] | None = None, replays: bool = False
) -> StepCounts:
    """`lowered` and `wrappers` are Inductor's, whose own kernels the profiler does not see.

    Where it `replays` CUDA graphs, the profiler does not see its calls of libraries either.
    """
    events = outside(events, (IN_OUR_COPY,))
    work = dispatched_work(events, lowered)
    code = "\n".join(WRAPPER_CODE.split(text, maxsplit=1)[-1] for text in wrappers or [])
    kernels = len(GENERATED_CALL.findall(code)) + (len(LIBRARY_CALL.findall(code)) if replays else 0)
    kernels += outermost_operators(outside(events, (IN_INDUCTOR,)) if replays else events)
    allocated = sum(max(event.nbytes, 0) for event in events if event.name == ALLOCATION)
    return StepCounts(kernels, flops_of(work), allocated)


def optimised_hlo(submitted: Path) -> str | None:
    found = submitted.parent.glob(submitted.name.replace("before_optimizations", "*after_optimizations"))
    return next(map(Path.read_text, found), None)


def hlo_kernels(submitted: list[Path]) -> int | None:
    """The instructions of each optimised program's entry, where a fusion is one."""
    kernels = 0
    for path in submitted:
        if not (program := optimised_hlo(path)):
            return None
        entry = program.rpartition("\nENTRY ")[2]
        kernels += sum(name not in NO_HLO_KERNEL for name in HLO_KERNEL.findall(entry))
    return kernels
