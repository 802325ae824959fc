"""Estimates with confidence intervals. One process's samples are not independent, so they never make one."""

import math
import statistics
from collections.abc import Callable, Sequence
from functools import cache

from benchgrid.core.pair import LOOKS, Session
from benchgrid.core.stats import Estimate, confidence_for, half_width

# The standard deviation of the log ratio between pairs of equal processes, and how many an interval spans.
PROCESS_SD, SD_MULTIPLE = 0.005, 2.5
# Of the log time of one process, against another's from minutes earlier on a shared host.
UNPAIRED_SD = 0.15
# Of a speed-up's logarithm: between rounds, and between pairs of processes however many rounds they take.
# Threads that share data between cores add luck of their own. XLA's thread pool and torch's are so unlike
# that the host's state of the minute moves their ratio.
ROUND_SD, LUCK_SD, THREADED_LUCK_SD = 0.08, 0.01, 0.02
TWO_RUNTIMES_ON_ONE_CORE_LUCK_SD, TWO_RUNTIMES_LUCK_SD = 0.04, 0.06
# How much slower than its equals one process may be for all its life.
UNLUCKY_PROCESS, UNLUCKY_THREADED_PROCESS = 0.03, 0.25
# Two programs do not slow alike when the host does, and its state outlasts a cell's turns. So this share
# of the scatter between rounds remains in their mean.
LASTING_SHARE = 0.3
NORMAL_95 = 1.96
# A set of processes whose whole interval is this far from the median set's ratio had an unlucky process.
OUTLYING, FEWEST_AGREEING = 0.04, 3


def load_t_quantile() -> Callable[[int, float], float]:
    """Imported on first use: scipy brings numpy, and would slow every parsing of the Snakefile."""
    from scipy.special import stdtrit

    return stdtrit


@cache
def t_critical(confidence: float, freedom: int) -> float:
    """The t for which Student's T lies between -t and t with that probability."""
    return -float(load_t_quantile()(freedom, (1 - confidence) / 2))


def around(log_value: float, width: float) -> Estimate:
    width = min(width, 100.0)  # very little evidence must not overflow
    return Estimate(*(math.exp(log_value + shift) for shift in (0, -width, width)))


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


def unpaired_ratio(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """As `ratio`. A single process says nothing of its own noise, so it is given the usual."""
    estimate = ratio(above, below)
    usual = NORMAL_95 * UNPAIRED_SD * math.sqrt(1 / len(above) + 1 / len(below))
    return estimate if estimate.high else around(math.log(estimate.value), usual)


def pooled(estimates: Sequence[Estimate]) -> Estimate:
    """Of one ratio from separate processes. If they disagree by more than their intervals allow, it shows."""
    if len(estimates) == 1:
        return estimates[0]
    logs = [math.log(each.value) for each in estimates]
    expected = math.hypot(*map(half_width, estimates)) / len(logs)
    seen = NORMAL_95 * statistics.stdev(logs) / math.sqrt(len(logs))
    return around(statistics.fmean(logs), max(expected, seen))


def geomean(estimates: Sequence[Estimate]) -> Estimate:
    """Of separate measurements. The interval is about these very models, not about others like them."""
    widths = list(map(half_width, estimates))
    # Processes that were forked from one server share where their memory lies, which does not average out.
    width = max(math.hypot(*widths) / len(widths), min(NORMAL_95 * LUCK_SD, *widths))
    value = statistics.geometric_mean(each.value for each in estimates)
    return Estimate(value, value / math.exp(width), value * math.exp(width))


def change(before: Estimate, now: Estimate, cells: int) -> Estimate:
    """`before` over `now`, two separate 95% estimates, at the confidence for so many cells."""
    stretch = statistics.NormalDist().inv_cdf((1 + confidence_for(cells)) / 2) / NORMAL_95
    width = stretch * math.hypot(half_width(before), half_width(now))
    return around(math.log(before.value / now.value), width)


def trimmed_ratio(log_ratios: Sequence[float], confidence: float, whole: bool = False) -> Estimate:
    """Of paired measurements: the mean of the middle three fifths, with Tukey and McLaughlin's interval."""
    ordered, cut = sorted(log_ratios), 0 if whole else len(log_ratios) // 5
    kept = ordered[cut : len(ordered) - cut]
    if len(kept) < 3:
        return Estimate(math.exp(statistics.fmean(kept)))
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = math.sqrt(statistics.variance(winsorized) * (len(ordered) - 1) / (len(kept) * (len(kept) - 1)))
    return around(statistics.fmean(kept), t_critical(confidence, len(kept) - 1) * error)


def paired_speedup(log_ratios: Sequence[float], stalls: bool = False, luck: float = LUCK_SD) -> Estimate:
    """From one pair of processes, with a 95% interval that allows for what their rounds cannot show."""
    rounds, estimate = len(log_ratios), trimmed_ratio(log_ratios, 0.95, stalls)
    error = half_width(estimate) / t_critical(0.95, rounds - 1) if estimate.high else 0
    # A few rounds can agree by chance, so their scatter is pooled with two rounds' worth of what is usual.
    variance = (2 * ROUND_SD**2 + (rounds - 1) * rounds * error**2) / (rounds + 1)
    sampling = t_critical(0.95, rounds + 1) * math.sqrt(variance / rounds)
    # A stall's place in the turns is chance, and does average out.
    lasting = 0 if stalls else LASTING_SHARE * math.sqrt(variance)
    return around(math.log(estimate.value), math.hypot(sampling, NORMAL_95 * lasting, NORMAL_95 * luck))


def round_ratio(rounds: list[float], cells: int, stalls: bool = False) -> Estimate:
    return trimmed_ratio(rounds, confidence_for(cells * len(LOOKS)), stalls)


def process_ratio(sessions: list[Session], metric: str, cells: int) -> Estimate | None:
    """From one value for each process."""
    ratios = list(filter(None, (session.ratio(metric) for session in sessions)))
    return typical(ratios, confidence_for(cells)) if ratios else None


def without_outliers(estimates: list[Estimate]) -> list[Estimate]:
    """Now and then a threaded process is a seventh slower for all its life. Two thirds outvote the rest."""
    middle = statistics.median(math.log(each.value) for each in estimates)
    kept = [each for each in estimates if abs(math.log(each.value) - middle) < OUTLYING + half_width(each)]
    return kept if len(kept) >= max(FEWEST_AGREEING, 2 * len(estimates) / 3) else estimates


def set_ratios(sessions: list[Session], cells: int) -> list[Estimate]:
    return [round_ratio(session.rounds, cells, session.stalls) for session in sessions if session.rounds]


def step_ratio(sessions: list[Session], cells: int) -> Estimate | None:
    """B's step time over A's."""
    estimates = set_ratios(sessions, cells)
    if not estimates:
        return process_ratio(sessions, "step_ms", cells)
    # A session of too few rounds for an interval must not take away that of the others.
    bounded = [each for each in estimates if each.high]
    if not bounded:
        return Estimate(statistics.geometric_mean(each.value for each in estimates))
    bounded = without_outliers(bounded)
    logs, widths = [math.log(each.value) for each in bounded], list(map(half_width, bounded))
    precisions = [1 / (width**2 + (SD_MULTIPLE * PROCESS_SD) ** 2) for width in widths]
    weights = [precision / sum(precisions) for precision in precisions]
    middle = sum(weight * log for weight, log in zip(weights, logs, strict=True))
    within = math.hypot(*(weight * width for weight, width in zip(weights, widths, strict=True)))
    # Rounds cannot cancel a process's own bias, such as where its memory lies. A few pairs say little
    # about it, so their scatter is pooled with two pairs' worth of what is usual.
    scatter = len(logs) * sum(weight * (log - middle) ** 2 for weight, log in zip(weights, logs, strict=True))
    between = math.sqrt((2 * PROCESS_SD**2 + scatter) / (len(logs) + 1))
    return around(middle, max(within, SD_MULTIPLE * between * math.hypot(*weights)))
