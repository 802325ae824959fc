"""What all verdicts share, against a baseline or between two cells."""

import math
from typing import Any, NamedTuple

from benchgrid.core import stats
from benchgrid.core.record import ACCURACIES, FINISHED, Record
from benchgrid.launch.conditions import compiled_under_load


class Difference(NamedTuple):
    metric: str
    baseline: Any
    current: Any
    verdict: str
    why: str = ""
    fails: bool = False
    ratio: float | None = None
    """Of a cost over the baseline's, as it was judged. For a step time, it allows for the host's drift."""
    ratio_low: float | None = None
    ratio_high: float | None = None


def badness(metric: str, value: Any) -> float:
    if metric == "status":
        return FINISHED.index(value) if value in FINISHED else len(FINISHED)
    return ACCURACIES.index(value) if metric == "accuracy" else value


def unless_under_load(metric: str, verdict: str, why: str, records: list[Record]) -> tuple[str, str]:
    """Other work slows a compile by far more than any threshold, and can do so in every replicate."""
    loaded = any(compiled_under_load(record.launch.conditions or {}) for record in records)
    if metric == "compile_s" and verdict in ("regressed", "improved") and loaded:
        return "inconclusive", "it compiled beside other work: --cores 1 on an idle host would settle it"
    return verdict, why


def what_would_settle(estimate: stats.Estimate, threshold: float, key: str, spent: float) -> str:
    """An interval narrows with the root of the evidence."""
    if estimate.high is None:
        return f"too little evidence for an interval: set {key}={max(math.ceil(4 * spent), 4)}"
    room = max(abs(abs(math.log(estimate.value)) - math.log(1 + threshold)), threshold / 4)
    # Student's t for two or three values overstates what more would need.
    most = 4 * spent if key == "replicates" and spent <= 3 else math.inf
    needed = min(max(spent * (stats.half_width(estimate) / room) ** 2, 1.5 * spent), most)
    remedy = (
        f"about {key}={math.ceil(needed)}"
        if needed < 20 * spent
        else "only a quieter host or a larger threshold"
    )
    return f"the interval spans the threshold of {threshold:.0%}: {remedy} would settle it"
