"""Statistics over processes. One process's samples share its luck, so they never make an interval."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

TAILS = {"step_ms_p95": 0.95, "step_ms_p99": 0.99}


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def t_coverage(t: float, freedom: int) -> float:
    """P(|T| < t) for Student's T, by the finite series that whole degrees of freedom allow."""
    angle = math.atan(t / math.sqrt(freedom))
    odd = freedom % 2
    term, total = math.cos(angle) ** odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return 2 / math.pi * (angle + series) if odd else series


@cache
def t_critical(confidence: float, freedom: int) -> float:
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        if t_coverage(math.tan(middle), freedom) < confidence:
            low = middle
        else:
            high = middle
    return math.tan(high)


def around(log_value: float, half_width: float) -> Estimate:
    half_width = min(half_width, 100.0)  # very little evidence must not overflow
    return Estimate(*(math.exp(log_value + shift) for shift in (0, -half_width, half_width)))


def typical(values: Sequence[float], confidence: float = 0.95) -> Estimate:
    """The geometric mean of one value per process, with an interval if there are several."""
    if len(values) == 1:
        return Estimate(values[0])
    logs = [math.log(value) for value in values]
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    return around(statistics.fmean(logs), t_critical(confidence, len(logs) - 1) * error)


def ratio(above: Sequence[float], below: Sequence[float], confidence: float = 0.95) -> Estimate:
    """Of two sets of separate processes, with Welch's interval if both have several."""
    groups = [[math.log(value) for value in values] for values in (above, below)]
    difference = statistics.fmean(groups[0]) - statistics.fmean(groups[1])
    if min(len(above), len(below)) < 2:
        return Estimate(math.exp(difference))
    variances = [statistics.variance(logs) / len(logs) for logs in groups]
    if sum(variances) < 1e-24:
        return around(difference, 0)
    freedom = sum(variances) ** 2 / sum(v**2 / (len(logs) - 1) for v, logs in zip(variances, groups))
    return around(difference, t_critical(confidence, max(1, int(freedom))) * math.sqrt(sum(variances)))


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


def trimmed_ratio(log_ratios: Sequence[float], confidence: float) -> Estimate:
    """Of paired measurements: the mean of the middle three fifths, with Tukey and McLaughlin's interval."""
    ordered, cut = sorted(log_ratios), len(log_ratios) // 5
    kept = ordered[cut : len(ordered) - cut]
    if len(kept) < 3:
        return Estimate(math.exp(statistics.fmean(kept)))
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = math.sqrt(statistics.variance(winsorized) * (len(ordered) - 1) / (len(kept) * (len(kept) - 1)))
    return around(statistics.fmean(kept), t_critical(confidence, len(kept) - 1) * error)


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
