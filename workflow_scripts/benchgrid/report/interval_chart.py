"""The picture on a page's first screen: ratios with their intervals, on a logarithmic axis."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from benchgrid.analysis.diff import Diff
from benchgrid.analysis.result import Result
from benchgrid.analysis.summary import summarize
from benchgrid.core.cell import Cell
from benchgrid.core.files import as_in_a_table
from benchgrid.core.run import Plan
from benchgrid.core.text import count
from benchgrid.report.view.standings import name_of as series_name

MOST_PANELS, MOST_LANES = 6, 12
# An interval that reaches further is drawn to the edge.
WIDEST = 50


class Lane(NamedTuple):
    group: str
    name: str
    value: float
    low: float | None
    high: float | None
    is_paired: bool
    cell: Cell | None = None
    verdict: str = ""

    @property
    def kind(self) -> str:
        return "faster" if (self.low or 0) > 1 else "slower" if (self.high or math.inf) < 1 else "tie"

    @property
    def text(self) -> str:
        value, low, high = (
            each and f"{as_in_a_table(each):.2f}" for each in (self.value, self.low, self.high)
        )
        word = self.verdict or ("tie" if self.kind == "tie" else "")
        return f"{value}×" + (f" ({low} to {high})" if low and high else "") + (f" {word}" if word else "")


class Panel(NamedTuple):
    title: str
    lanes: list[Lane]
    left_out: int = 0

    def percent(self, ratio: float) -> float:
        """Its place on the axis, which has 1 and every interval on it."""
        ends = [1, *(end for lane in self.lanes for end in (lane.value, lane.low, lane.high) if end)]
        low, high = math.log(max(min(ends), 1 / WIDEST)) - 0.05, math.log(min(max(ends), WIDEST)) + 0.05
        return round(100 * min(max((math.log(ratio) - low) / (high - low), 0), 1), 1)


def comparison_panels(diff: Diff, plan: Plan) -> Iterator[Panel]:
    lanes, sides = [], plan.settings.compare
    for pair in diff.compared:
        if (step := pair.readings.get("step_ms")) and step.ratio:
            cell = pair.b.cell
            setting = cell.label.removeprefix(f"{cell.model} ")
            lanes.append(Lane(cell.model, setting, *step.inverse, True, cell, step.verdict))
    if lanes and sides:
        shown = lanes if len(lanes) <= MOST_LANES else sorted(lanes, key=lambda each: each.value)[:MOST_LANES]
        yield Panel(f"Speed of {sides.b} over {sides.a}", shown, len(lanes) - len(shown))


def model_lane(result: Result, has_several_sizes: bool) -> Lane:
    row, cell = result.row, result.cell
    group = cell.model + (f" b{cell.batch_size}" if has_several_sizes else "")
    low, high = row.speedup_low, row.speedup_high
    return Lane(group, series_name(cell), row.speedup or 1, low, high, result.speedup_is_paired, cell)


def speedup_panels(results: list[Result], over: str) -> Iterator[Panel]:
    """Each model where they fit, and else only the geomeans."""
    timed, means = defaultdict(list), defaultdict(list)
    for result in results:
        if result.row.speedup and result.row.speedup_low != result.row.speedup_high:
            timed[result.cell.mode, result.cell.precision].append(result)
    for row in (row for row in summarize(results) if row.paired is not None):
        group, ends = f"geomean of {count(row.models, 'model')}", (row.geomean_low, row.geomean_high)
        means[row.mode, row.precision].append(
            Lane(group, series_name(row), row.geomean_speedup or 1, *ends, bool(row.paired))
        )
    for (mode, precision), some in timed.items():
        models, lanes = {each.cell.model for each in some}, means[mode, precision]
        several = len({(each.cell.model, each.cell.batch_size) for each in some}) > len(models)
        if len(some) <= MOST_LANES or not lanes:
            lanes = (lanes if len(models) > 1 else []) + [model_lane(each, several) for each in some]
        shown = lanes[: 2 * MOST_LANES]
        yield Panel(f"Speed-up over {over}: {mode}, {precision}", shown, len(lanes) - len(shown))


def panels_of(diff: Diff, plan: Plan) -> list[Panel]:
    results = diff.results
    panels = list(comparison_panels(diff, plan)) or list(speedup_panels(results, plan.settings.speedup_over))
    return panels[:MOST_PANELS]
