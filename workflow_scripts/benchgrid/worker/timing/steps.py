"""Times steps."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any, Protocol

from benchgrid.worker.cores import move_to
from benchgrid.worker.parallel import group
from benchgrid.worker.timing.usage import Usage


class BetweenSteps(Protocol):
    """What is done outside the clock."""

    def before_step(self) -> None: ...

    def after_step(self, result: Any, step_ms: float) -> None: ...


class Preparing:
    """Only before each step."""

    def __init__(self, prepare: Callable[[], None] = lambda: None) -> None:
        self.before_step = prepare

    def after_step(self, result: Any, step_ms: float) -> None:
        pass


def timed_turn(
    step: Callable[[], Any],
    between: BetweenSteps,
    cores: list[int],
    steps: int,
    untimed: int,
    budget_s: float = math.inf,
    core: int | None = None,
) -> tuple[list[float], Usage]:
    """`core` is the one of `cores` on which this thread begins."""
    if core is not None:
        move_to(core)
    # Threads that wake wait for each other, which is no disturbance. Reading the usage cools the caches.
    time_steps(step, untimed - untimed // 8, math.inf, between)
    usage = Usage.now(cores)
    time_steps(step, untimed // 8, math.inf, between)
    samples = time_steps(step, steps, budget_s, between)
    share = len(samples) / (len(samples) + untimed // 8)
    return samples, Usage._make(share * amount for amount in Usage.now(cores).since(usage))


def time_steps(step: Callable[[], Any], most: int, budget_s: float, between: BetweenSteps) -> list[float]:
    """Milliseconds of each step, until the count or the budget runs out."""
    clock = time.perf_counter_ns
    samples: list[float] = []
    deadline = clock() + budget_s * 1e9
    for _ in range(most):
        between.before_step()
        group.wait()
        start = clock()
        result = step()
        end = clock()
        between.after_step(result, (end - start) / 1e6)
        del result
        slowest_ms, is_late = group.most((end - start) / 1e6, end >= deadline)
        samples.append(slowest_ms)
        if is_late:
            break
    return samples
