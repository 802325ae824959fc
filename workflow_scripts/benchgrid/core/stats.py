"""Statistics that need no distribution. Those that do are in launch/intervals.py."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

TAILS = {"step_ms_p95": 0.95, "step_ms_p99": 0.99}


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def spread(samples: Sequence[float]) -> float | None:
    """The interquartile range over the median: how steady one process's steps were."""
    if len(samples) < 4:
        return None
    first, middle, third = statistics.quantiles(samples, n=4, method="inclusive")
    return (third - first) / middle


def samples_for_tail(share: float) -> int:
    """A percentile is given once two samples are expected beyond it."""
    return math.ceil(round(2 / (1 - share), 6))


def median_uncertainty(samples: Sequence[float]) -> float:
    """Half of the median's 95% interval by ranks, over the median. It only says when to stop."""
    ordered = sorted(samples)
    outside = math.floor((len(ordered) - 1) / 2 - 0.98 * math.sqrt(len(ordered)))
    if outside < 0:
        return math.inf
    return (ordered[-1 - outside] - ordered[outside]) / 2 / (statistics.median(ordered) or math.nan)


def half_width(estimate: Estimate) -> float:
    return math.log(estimate.high / estimate.value) if estimate.high else math.inf


def decide(estimate: Estimate, threshold: float) -> str:
    """For a ratio of costs. A verdict needs the whole interval on one side of the threshold."""
    if estimate.low is None or estimate.high is None:
        return "inconclusive"
    if estimate.low > 1 + threshold:
        return "regressed"
    if estimate.high < 1 / (1 + threshold):
        return "improved"
    within = 1 / (1 + threshold) <= estimate.low and estimate.high <= 1 + threshold
    return "same" if within else "inconclusive"


def confidence_for(cells: int) -> float:
    """Bonferroni's correction: all of a run's intervals hold together 19 times in 20."""
    return 1 - 0.05 / max(cells, 1)
