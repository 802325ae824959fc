"""A step's time by the device's own clock, which leaves out the host's wait for its end."""

from __future__ import annotations

import statistics
from functools import partial

from benchgrid.worker.parallel import group
from benchgrid.worker.timing.upkeep import Upkeep

MOST_STEPS, BUDGET_MS = 25, 100


def device_step_ms(upkeep: Upkeep) -> float | None:
    """In steps of its own, since reading that clock would add to a short step's wall time."""
    workload = upkeep.state.workload
    samples: list[float] = []
    while len(samples) < MOST_STEPS and sum(samples) < BUDGET_MS:
        upkeep.before_step()
        step_ms = 0.0
        for batch in workload.batches:
            workload.device.begin_step()
            if (call_ms := workload.device.own_ms(partial(workload.call, batch))) is None:
                return None
            step_ms += call_ms
        samples += group.most(step_ms)
    return statistics.median(samples) / len(workload.batches)
