"""Means and their confidence intervals. One process's samples are not independent, so they never make one."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

from benchgrid.core.stats import Estimate, confidence_for, half_width

NORMAL_95 = 1.96


@cache
def t_critical(confidence: float, freedom: int) -> float:
    """The t for which Student's T lies between -t and t with that probability."""
    # Only now: it brings numpy, and would slow every parse of the Snakefile.
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, (1 - confidence) / 2))


def around(log_value: float, width: float) -> Estimate:
    width = min(width, 100.0)  # very little evidence must not overflow
    return Estimate(*(math.exp(log_value + shift) for shift in (0, -width, width)))


def number_trimmed(count: int) -> int:
    """At each end."""
    return count // 5


def trimmed_mean(values: Sequence[float]) -> float:
    """Of the middle three fifths."""
    cut = number_trimmed(len(values))
    kept = sorted(values)[cut : len(values) - cut]
    return sum(kept) / len(kept)


def winsorized_deviations(values: Sequence[float]) -> list[float]:
    """How far each value pulls the trimmed mean."""
    ordered, cut = sorted(values), number_trimmed(len(values))
    bounded = [min(max(value, ordered[cut]), ordered[-1 - cut]) for value in values]
    middle = statistics.fmean(bounded)
    return [(value - middle) / (len(values) - 2 * cut) for value in bounded]


def trimmed_error(values: Sequence[float]) -> tuple[float, int]:
    """The trimmed mean's standard error and degrees of freedom, after Yuen. It takes two values."""
    kept = len(values) - 2 * number_trimmed(len(values))
    return math.hypot(*winsorized_deviations(values)) * math.sqrt(kept / (kept - 1)), kept - 1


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
    freedom = sum(variances) ** 2 / sum(
        v**2 / (len(logs) - 1) for v, logs in zip(variances, groups, strict=True)
    )
    return around(difference, t_critical(confidence, max(1, int(freedom))) * math.sqrt(sum(variances)))


def geomean(estimates: Sequence[Estimate], shared_width: float = math.inf) -> Estimate:
    """The interval is about these very models, not about others like them.

    They were timed on one host in one hour, and some of their error is the same in all. Unless that is known
    as `shared_width`, the interval is no narrower than the narrowest of theirs.
    """
    widths = list(map(half_width, estimates))
    width = max(math.hypot(*widths) / len(widths), min(shared_width, *widths))
    value = statistics.geometric_mean(each.value for each in estimates)
    return Estimate(value, value / math.exp(width), value * math.exp(width))


def change(before: Estimate, now: Estimate, cells: int) -> Estimate:
    """`before` over `now`, two separate 95% estimates, at the confidence for so many cells."""
    stretch = statistics.NormalDist().inv_cdf((1 + confidence_for(cells)) / 2) / NORMAL_95
    width = stretch * math.hypot(half_width(before), half_width(now))
    return around(math.log(before.value / now.value), width)
