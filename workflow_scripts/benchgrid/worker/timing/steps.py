"""Times steps, and decides when there are enough of them."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from benchgrid.core import stats
from benchgrid.core.spec import Spec
from benchgrid.worker.parallel import group

# Between two looks at the samples. The launcher needs this long to tell the host's load.
STRETCH_S = 0.5
FEWEST_SAMPLES = 10


def nothing() -> None:
    pass


def time_steps(
    step: Callable[[], Any], most: int, budget_s: float, before: Callable[[], None] = nothing
) -> list[float]:
    """Milliseconds of each step, until the count or the budget runs out. `before` is outside the clock."""
    clock = time.perf_counter_ns
    samples: list[float] = []
    deadline = clock() + budget_s * 1e9
    for _ in range(most):
        before()
        group.wait()
        start = clock()
        result = step()
        end = clock()
        del result
        slowest_ms, is_late = group.most((end - start) / 1e6, end >= deadline)
        samples.append(slowest_ms)
        if is_late:
            break
    return samples


def is_enough(samples_ms: list[float], spec: Spec) -> bool:
    """Whether timing can stop: the median is tight, and the tail percentiles have their samples."""
    fewest = max(FEWEST_SAMPLES, stats.samples_wanted(samples_ms, spec.steps, spec.budget_s, spec.replicates))
    return len(samples_ms) >= fewest and stats.median_uncertainty(samples_ms) <= spec.uncertainty


def time_until_tight(
    step: Callable[[], Any], spec: Spec, before: Callable[[], None] = nothing
) -> list[float]:
    """As `time_steps`, but it also ends once the median is known to within its uncertainty."""
    samples: list[float] = []
    deadline = time.perf_counter() + spec.budget_s
    while True:
        stretch_s = min(STRETCH_S, deadline - time.perf_counter())
        samples += time_steps(step, spec.steps - len(samples), stretch_s, before)
        at_a_limit = len(samples) >= spec.steps or group.of_first(time.perf_counter() >= deadline)
        if at_a_limit or (spec.uncertainty and is_enough(samples, spec)):
            return samples
