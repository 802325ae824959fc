"""How a speed-up depends on the host's load, which shows in its control's time.

XLA and torch, for one, do not slow alike. Each set's rounds are split into a calmer and a busier half.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from benchgrid.core.rounds import ProcessTimes
from benchgrid.core.stats import Estimate
from benchgrid.timing.intervals import around, t_critical, trimmed_error, trimmed_mean
from benchgrid.timing.model_times import FEWEST_SETS, ModelTimes, log_ms, reading_from, width_from

SURE = 0.99


class UnderLoad(NamedTuple):
    """A cell and its control in one set, in logarithms."""

    control: float
    speedup: float
    control_blocks: list[float]
    speedup_blocks: list[float | None]
    """These two are how far each block of rounds pulls them."""
    control_shift: float
    speedup_shifts: list[float]
    """These two are from the calmer to the busier half, the second for each block that has both."""


def under_load(control: ProcessTimes, cell: ProcessTimes, host_blocks: Sequence[float]) -> UnderLoad:
    return UnderLoad(
        log_ms(control),
        log_ms(control) - log_ms(cell),
        [(own or 0) + host for own, host in zip(control.blocks, host_blocks, strict=True)],
        [None if a is None or b is None else a - b for a, b in zip(control.blocks, cell.blocks, strict=True)],
        control.load_shift,
        [
            (busy_a - busy_b) - (calm_a - calm_b)
            for calm_a, busy_a, calm_b, busy_b in zip(*control.by_load, *cell.by_load, strict=True)
            if calm_a is not None and busy_a is not None and calm_b is not None and busy_b is not None
        ],
    )


def sets_under_load(times: ModelTimes, control: str, cell: str) -> list[UnderLoad]:
    """None of them if either side stalls, since its speed-up is then that of the means."""
    if times.stalls(control) or times.stalls(cell):
        return []
    hosts = (times.sets[number].host_blocks for number in times.shared_sets(control, cell))
    return [
        under_load(*both, host) for both, host in zip(times.in_shared_sets(control, cell), hosts, strict=True)
    ]


def sure_shift(sets: Sequence[UnderLoad]) -> float:
    """Of the speed-up, from the calmer to the busier half. It is 0 unless those surely differ."""
    shifts = [shift for each in sets for shift in each.speedup_shifts]
    if len(shifts) < 2 * FEWEST_SETS:
        return 0
    shift, (error, freedom) = trimmed_mean(shifts), trimmed_error(shifts)
    return shift if abs(shift) > t_critical(SURE, freedom) * error else 0


def at_equal_load(*runs: Sequence[UnderLoad]) -> list[tuple[Estimate, list[float]]] | None:
    """Each run's speed-up, and each of its sets', at the load midway between the runs'.

    None unless the speed-up surely depends on the load. A set is moved no further than the halves lie apart,
    since nothing was seen beyond that, and the control itself may have changed.
    """
    sets = [each for run in runs for each in run]
    if min(map(len, runs)) < FEWEST_SETS or not (shift := sure_shift(sets)):
        return None
    if (reach := statistics.fmean(each.control_shift for each in sets)) <= abs(shift) / 2:
        return None  # the control hardly shows this load
    slope, found = shift / reach, []
    middle = statistics.fmean(statistics.fmean(each.control for each in run) for run in runs)
    for run in runs:
        readings = [
            reading_from(
                each.speedup + slope * min(max(middle - each.control, -reach), reach),
                each.speedup_blocks,
                [slope * pull for pull in each.control_blocks],
            )
            for each in run
        ]
        values = [each.value for each in readings]
        found.append((around(trimmed_mean(values), width_from(readings)), list(map(math.exp, values))))
    return found
