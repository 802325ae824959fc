"""What all verdicts share, against a baseline or between two cells."""

import math
from typing import Any, NamedTuple

from benchgrid.core import stats
from benchgrid.core.record import ACCURACIES, FINISHED


class Difference(NamedTuple):
    metric: str
    baseline: Any
    current: Any
    verdict: str
    why: str = ""
    fails: bool = False


def badness(metric: str, value: Any) -> float:
    if metric == "status":
        return FINISHED.index(value) if value in FINISHED else len(FINISHED)
    return ACCURACIES.index(value) if metric == "accuracy" else value


def what_would_settle(estimate: stats.Estimate, threshold: float, key: str, spent: float) -> str:
    """An interval narrows with the root of the evidence."""
    if estimate.high is None:
        return f"too little evidence for an interval: set {key}={max(math.ceil(4 * spent), 4)}"
    room = abs(abs(math.log(estimate.value)) - math.log(1 + threshold))
    needed = spent * (stats.half_width(estimate) / max(room, 1e-9)) ** 2
    if needed > 50 * spent and spent > 3:
        return (
            f"too near the threshold of {threshold:.0%} to settle: use a quieter host, or another threshold"
        )
    wanted = math.ceil(min(max(needed, 1.5 * spent), 50 * spent if spent > 3 else 8))
    return f"the interval spans the threshold of {threshold:.0%}: about {key}={wanted} would settle it"
