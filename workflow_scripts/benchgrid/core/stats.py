"""Statistics that need no distribution. Those that do are in timing/intervals.py."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

TAILS = {"step_ms_p95": 0.95, "step_ms_p99": 0.99}
# At the default of `steps`, nobody has asked for a far percentile, so few samples are waited for.
USUAL_STEPS, USUALLY_AWAITED = 1000, 100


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


def one_off_limit(samples: Sequence[float]) -> float:
    """The slowest step but for one or two. A stall counts in full only if it recurs more often."""
    return sorted(samples)[-1 if len(samples) < 3 else -2 if len(samples) < 30 else -3]


def long_run_mean(samples: Sequence[float]) -> float:
    limit = one_off_limit(samples)
    return statistics.fmean(min(ms, limit) for ms in samples)


def samples_for_tail(share: float) -> int:
    """A percentile is given once two samples are expected beyond it."""
    return math.ceil(round(2 / (1 - share), 6))


def tails(calls_ms: Sequence[float]) -> dict[str, float]:
    """The percentiles that so many calls can give, by nearest rank."""
    ordered = sorted(calls_ms)
    return {
        name: ordered[math.ceil(round(len(ordered) * share, 6)) - 1]
        for name, share in TAILS.items()
        if len(ordered) >= samples_for_tail(share)
    }


def samples_wanted(samples_ms: Sequence[float], steps: int, budget_s: float, replicates: int) -> float:
    """By the furthest percentile that the limits allow."""
    most = USUALLY_AWAITED if steps == USUAL_STEPS else steps
    within_reach = min(most, 1000 * budget_s / (statistics.fmean(samples_ms) or 1e-6))
    shares = (samples_for_tail(tail) / replicates for tail in TAILS.values())
    return max((needed for needed in shares if needed <= within_reach), default=0)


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
