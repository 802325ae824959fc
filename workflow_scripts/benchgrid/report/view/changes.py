"""Each change has one verdict and one ratio: those of its row in diff.csv or compare.csv."""

import math

from benchgrid.analysis.compare import CHANGED, Reading
from benchgrid.analysis.context import show
from benchgrid.analysis.verdicts import Difference
from benchgrid.report.view.figures import ratio_figure, ratio_interval, with_interval

# Ratios that are closer than this are written alike.
SAME_RATIO = 1e-3
CHART_ORDER = {"regressed": 0, "missing": 1, "improved": 2}


def ratio_text(change: Reading | Difference | None, times: str = "") -> str:
    if change is None or change.ratio is None:
        return "-"
    interval = ratio_interval(change.ratio, change.ratio_low, change.ratio_high)
    return with_interval(ratio_figure(change.ratio) + times, interval)


def allows_for_drift(change: Difference) -> bool:
    """A step time is judged by its speed over its control, so the two times need not divide to its ratio."""
    if change.metric != "step_ms" or not change.ratio:
        return False
    return not math.isclose(change.current / change.baseline, change.ratio, rel_tol=SAME_RATIO)


def change_text(change: Difference, heading: str, times: str = "x") -> str:
    """It says its own verdict, unless the heading of its cell does."""
    name = change.metric
    if change.verdict in CHANGED and change.verdict != heading:
        name += f" {change.verdict}:"
    if change.baseline is None:
        return f"{name} {show(change.current)}"
    values = f"{show(change.baseline)} -> {show(change.current)}"
    if not change.ratio:
        return f"{name} {values}"
    ratio = ratio_figure(change.ratio) + times
    if allows_for_drift(change):
        return f"{name} {ratio} (allowing for the host's drift)"
    return f"{name} {values} ({ratio})"


def is_charted(metric: str, verdict: str, ratio: float | None) -> bool:
    """What changed, and the other step times."""
    return verdict in CHART_ORDER or (metric == "step_ms" and bool(ratio))


def chart_rank(verdict: str, ratio: float | None) -> tuple[int, float]:
    """The worst first."""
    return CHART_ORDER.get(verdict, len(CHART_ORDER)), -abs(math.log(ratio)) if ratio else -math.inf
