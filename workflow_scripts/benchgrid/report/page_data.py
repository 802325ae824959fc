"""What the page's grid, advice and charts show. Each figure comes with its text, already rounded."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from benchgrid.analysis.compare import CHANGED, Compared, Reading
from benchgrid.analysis.deploy import Advice
from benchgrid.analysis.diff import WORST_FIRST, Diff, Judged
from benchgrid.analysis.result import Result
from benchgrid.analysis.summary import Summary
from benchgrid.analysis.verdicts import Difference
from benchgrid.core.cell import KEY_COLUMNS, Cell
from benchgrid.core.files import as_in_a_table
from benchgrid.core.metrics import METRICS
from benchgrid.core.quality import merit, quality_text
from benchgrid.core.run import Plan
from benchgrid.core.stats import Estimate
from benchgrid.core.text import count
from benchgrid.report import comparison
from benchgrid.report.view import figures
from benchgrid.report.view.changes import chart_rank, is_charted
from benchgrid.report.view.quality import unbeaten_among
from benchgrid.report.view.series import COLOURS, style_numbers
from benchgrid.report.view.serving import under_load
from benchgrid.report.view.standings import OWN_CONTROL, is_only_its_own_control, name_of

LABELS = {name: metric.label for name, metric in METRICS.items() if metric.label}
LABELS |= {"step_ms_mean": ("mean step time", " ms")}
SPEEDUPS = ("speedup", "speedup_fp32")
CELL_FIELDS = (
    *KEY_COLUMNS,
    *("label", "series", "workload", "outcome", "title", "changes", "figures"),
    *("unpaired", "devices", "parallel"),
)
Index = dict[Cell, int]


class Shown(NamedTuple):
    value: float | None
    text: str
    low: float | None = None
    high: float | None = None
    interval: str = ""
    verdict: str = ""


def shown_speedup(value: float, low: float | None, high: float | None, standing: Estimate | None) -> Shown:
    if is_only_its_own_control(low, high, standing):
        return Shown(None, OWN_CONTROL)
    plain = Shown(as_in_a_table(value), f"{figures.speedup_figure(value)}×")
    if not (low and high and (interval := figures.speedup_interval(low, high))):
        return plain
    verdict = "faster" if low > 1 else "slower" if high < 1 else "tie"
    return Shown(*plain[:2], as_in_a_table(low), as_in_a_table(high), interval, verdict)


def shown_ratio(change: Reading | Difference) -> Shown:
    if not (ratio := change.ratio):
        return Shown(None, change.verdict, verdict=change.verdict)
    interval = figures.ratio_interval(ratio, change.ratio_low, change.ratio_high)
    low, high = (
        as_in_a_table(end) if interval and end else None for end in (change.ratio_low, change.ratio_high)
    )
    return Shown(as_in_a_table(ratio), f"{figures.ratio_figure(ratio)}×", low, high, interval, change.verdict)


def figures_of(judged: Judged, pair: Compared | None) -> dict[str, tuple[Any, ...]]:
    row, found = judged.result.row, dict[str, tuple[Any, ...]]()
    for name, (_, unit) in LABELS.items():
        if (value := row[name]) is None:
            continue
        if name in SPEEDUPS:
            standing = judged.result.standing if name == "speedup" else Estimate(1, 1, 1)
            found[name] = shown_speedup(value, row[f"{name}_low"], row[f"{name}_high"], standing)
        else:
            found[name] = as_in_a_table(value), figures.figure(value) + unit
    if step := next((each for each in judged.differences if each.metric == "step_ms"), None):
        found["over_baseline"] = shown_ratio(step)
    if pair and (reading := pair.readings.get("step_ms")):
        found["compared"] = shown_ratio(reading) if pair.b.cell == judged.result.cell else (None, "side A")
    return found


def title_of(judged: Judged, pair: Compared | None, plan: Plan) -> str:
    words = [] if judged.result.outcome == "ok" else [judged.result.outcome]
    words += [judged.verdict] if judged.changes and judged.verdict not in words else []
    if pair and (sides := plan.settings.compare) and pair.b.cell == judged.result.cell:
        words.append(f"{comparison.headline(pair)} against {sides.a}")
    return ", ".join(words) or "ok"


def changes_of(judged: Judged, pair: Compared | None) -> list[tuple[str, str]]:
    """Each metric with its own verdict, the worst first."""
    found = [(each.metric, each.verdict) for each in judged.changes if each.verdict in CHANGED]
    if pair and pair.b.cell == judged.result.cell:
        found += [(each.metric, each.verdict) for each in pair.changes]
    return sorted(dict.fromkeys(found), key=lambda each: WORST_FIRST.index(each[1]))


def cell_rows(diff: Diff, plan: Plan) -> list[list[Any]]:
    """With the values of CELL_FIELDS."""
    pairs = {side.cell: pair for pair in diff.compared for side in (pair.a, pair.b)}
    workloads = {(each.cell.model, each.cell.mode, each.cell.batch_size) for each in diff.results}
    sizes = Counter(each[:2] for each in workloads)
    rows = []
    for judged in diff.cells:
        result, cell, pair = judged.result, judged.result.cell, pairs.get(judged.result.cell)
        workload = cell.model + (f" b{cell.batch_size}" if sizes[cell.model, cell.mode] > 1 else "")
        names = cell.label, name_of(cell), workload, result.outcome, title_of(judged, pair, plan)
        facts = result.row.paired is False, result.row.devices, result.row.parallel
        rows.append([*cell, *names, changes_of(judged, pair), figures_of(judged, pair), *facts])
    return rows


def figure_names(plan: Plan) -> dict[str, tuple[str, str]]:
    """With their units. The grid opens on the first that the run has."""
    sides, over = plan.settings.compare, plan.settings.speedup_over
    first = {"compared": (f"step time over {sides.a}", "×")} if sides else {}
    first |= {"speedup": (f"speed-up over {over}", "×"), "speedup_fp32": LABELS["speedup_fp32"]}
    times = {name: LABELS[name] for name in ("step_ms", "step_ms_mean")}
    rest = {name: label for name, label in LABELS.items() if name not in first}
    return first | times | {"over_baseline": ("step time over the baseline's", "×")} | rest


def geomeans(summary: list[Summary]) -> list[dict[str, Any]]:
    return [
        {
            **{name: getattr(row, name) for name in ("mode", "precision", "variant")},
            "group": f"geomean of {count(row.models, 'model')}",
            "series": name_of(row),
            "models": row.models,
            "unpaired": not row.paired,
            "figure": shown_speedup(row.geomean_speedup, row.geomean_low, row.geomean_high, row.standing),
        }
        for row in summary
        if row.geomean_speedup and row.paired is not None
    ]


def ratios(changes: list[tuple[int, Any]]) -> list[tuple[int, str, Shown]]:
    """Of differences or readings, each with its cell's number: those to chart, the worst first."""
    charted = [
        (number, each)
        for number, each in changes
        if each.ratio and is_charted(each.metric, each.verdict, each.ratio)
    ]
    charted.sort(key=lambda pair: chart_rank(pair[1].verdict, pair[1].ratio))
    return [(number, each.metric, shown_ratio(each)) for number, each in charted]


def qualities(results: list[Result], index: Index) -> list[dict[str, Any]]:
    models = defaultdict(list)
    for result in results:
        row, cell = result.row, result.cell
        if (
            row.accuracy == "pass"
            and row.quality is not None
            and row.speedup_fp32_low
            and row.speedup_fp32_high
        ):
            models[cell.model, cell.mode, cell.batch_size].append(result)
    return [
        {
            "measure": (own[0].row.quality_measure or "").rpartition(":")[2],
            "less_is_better": merit(own[0].row.quality_measure, 1) < 0,
            "points": [
                [index[each.cell], each.row.speedup_fp32, each.row.quality, quality_of(each), is_unbeaten]
                for each, is_unbeaten in zip(own, unbeaten_among([each.row for each in own]), strict=True)
            ],
        }
        for own in models.values()
    ]


def quality_of(result: Result) -> str:
    row = result.row
    return "" if row.quality is None else quality_text(row.quality_measure, row.quality)


def advice_data(advice: Advice, index: Index) -> dict[str, Any]:
    found = {name: getattr(advice, name) for name in ("model", "mode", "within_noise", "why", "command")}
    if not (best := advice.best):
        return found
    repaid = "not known" if best.row.compile_s else "no compile"
    return found | {
        "best": index[best.cell],
        "runner_up": advice.runner_up and index[advice.runner_up.cell],
        "lead": advice.lead and figures.lead_text(advice.lead),
        "unpaired": bool(advice.lead) and not advice.paired,
        "mean_step": f"{figures.figure(best.cost_ms)} ms",
        "latency": f"{figures.figure(best.latency_ms)} ms" if best.latency_ms else "",
        "repaid": count(advice.repaid_after_steps, "step") if advice.repaid_after_steps else repaid,
        "quality": quality_of(best),
    }


def page_data(diff: Diff, plan: Plan, summary: list[Summary], index: Index) -> dict[str, Any]:
    sides = plan.settings.compare
    differences = [(number, each) for number, cell in enumerate(diff.cells) for each in cell.differences]
    readings = [(index[pair.b.cell], each) for pair in diff.compared for each in pair.readings.values()]
    served = {(each.advice.model, each.advice.mode) for each in under_load(diff)}
    return {
        "fields": CELL_FIELDS,
        "cells": cell_rows(diff, plan),
        "figures": figure_names(plan),
        "over": plan.settings.speedup_over,
        "sides": sides and [sides.a, sides.b],
        "colours": COLOURS,
        "styles": list(style_numbers(name_of(row) for row in summary if row.cells > row.skipped).items()),
        "geomeans": geomeans(summary),
        "changes": ratios(differences),
        "compared": ratios(readings),
        "qualities": qualities(diff.results, index),
        "advice": [advice_data(each, index) for each in diff.advice if (each.model, each.mode) not in served],
    }
