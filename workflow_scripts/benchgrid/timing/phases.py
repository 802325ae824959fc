"""The time of a part of a step, such as a decoder's first token, from its share of the step in each turn."""

import math
import statistics
from collections.abc import Mapping, Sequence

from benchgrid.core.stats import Estimate, half_width
from benchgrid.timing.intervals import around, trimmed_error, trimmed_mean
from benchgrid.timing.model_times import FEWEST_SETS, ModelTimes, SetEstimate, width_from


def shares_of_process(by_turn: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
    """For each part that two turns measured, a `SetEstimate` of its share."""
    logs = {name: [math.log(share) for share in shares if share > 0] for name, shares in by_turn.items()}
    return {
        name: [trimmed_mean(own), error**2, freedom + 1]
        for name, own in logs.items()
        if len(own) > 1
        for error, freedom in [trimmed_error(own)]
    }


def phase_ms(times: ModelTimes, side: str, name: str) -> Estimate | None:
    """On the clock of `step_ms`, and as unsure as that and the share together. Older rounds have none."""
    shares = (each.shares[name] for each in times.processes(side) if name in each.shares)
    readings = [SetEstimate(value, variance, int(turns)) for value, variance, turns in shares]
    if len(readings) < FEWEST_SETS:
        return None
    step, share = times.step(side), statistics.fmean(each.value for each in readings)
    return around(math.log(step.value) + share, math.hypot(half_width(step), width_from(readings)))
