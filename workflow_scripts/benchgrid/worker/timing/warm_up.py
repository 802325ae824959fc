"""Warms up until nothing compiles, and tells from those steps what compiling cost."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from typing import Any

from benchgrid.core.record_parts import WarmUpStep

# Dynamo gives up after 8 recompiles of a frame, and lazy tensors settle in 2 or 3 steps.
MOST_COMPILING_STEPS = 12
QUIET_STEPS = 3
QUIET_SECONDS = 1.0


def warm_up(
    step: Callable[[], Any],
    compile_count: Callable[[], int],
    clock: Callable[[], float],
    batches: int = 1,
    after_compiling: Callable[[], None] = lambda: None,
    after_all_batches: Callable[[], bool] = lambda: True,
    first_compiles: bool = False,
) -> list[WarmUpStep]:
    """Ends after a few steps that compile nothing, or fewer slow ones. If the last compiled, it gave up.

    `after_all_batches` says whether warm-up may end. `first_compiles` is for code that may build kernels
    at its first call, which `compile_count` does not see.
    """
    settled = False
    steps: list[WarmUpStep] = []
    quiet: list[float] = []
    while sum(done.compiled for done in steps) < MOST_COMPILING_STEPS + 2 * (batches - 1):
        before, start = compile_count(), clock()
        step()
        steps.append(WarmUpStep(clock() - start, compile_count() != before or (first_compiles and not steps)))
        if steps[-1].compiled:
            after_compiling()
        quiet = [] if steps[-1].compiled else [*quiet, steps[-1].seconds]
        if len(steps) % batches == 0:
            settled = after_all_batches()
        if settled and len(quiet) >= batches and (len(quiet) >= QUIET_STEPS or sum(quiet) >= QUIET_SECONDS):
            break
    return steps


def compile_seconds(steps: list[WarmUpStep]) -> float | None:
    """What the compiling steps took beyond a steady step."""
    compiling = [step.seconds for step in steps if step.compiled]
    steady = [step.seconds for step in steps if not step.compiled]
    if not compiling or not steady:
        return None
    extra = sum(compiling) - len(compiling) * statistics.median(steady)
    return extra if extra > 0 else None
