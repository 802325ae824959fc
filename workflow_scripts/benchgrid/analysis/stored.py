"""Costs against a stored run: step time by its ratio to the control, and else from separate processes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from benchgrid.analysis.answers import change_between
from benchgrid.analysis.result import (
    OF_TIMED_PROCESSES,
    Link,
    Result,
    cost_values,
    measured_since,
    unequal_terms,
)
from benchgrid.analysis.verdicts import Difference, unless_under_load, what_would_settle
from benchgrid.core import stats
from benchgrid.core.cell import Cell
from benchgrid.core.metrics import COSTS, WORK
from benchgrid.core.record import Record, may_be_timed
from benchgrid.core.run import Run
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec, includes
from benchgrid.timing import intervals
from benchgrid.timing.load import at_equal_load
from benchgrid.timing.model_times import FEWEST_SETS
from benchgrid.timing.side import PROCESSES

FEWEST_REPLICATES = 3
TERMS = ("hardware", "threads")
OTHER_METHOD = "one run was timed by an earlier method or another tool: measure it again"
# A verdict on a cost, why, and the ratio that it rests on.
CostVerdict = tuple[str, str, stats.Estimate | None]


class StoredCosts(NamedTuple):
    """A cell's costs in a stored run, by metric and process, and where they were measured."""

    values: dict[str, list[float]]
    hardware: str | None
    threads: int | None
    link: Link | None = None
    """Its speed-up over the same control as the cell has now."""


def cost_ratio(now: list[float], before: list[float], cells: int) -> stats.Estimate:
    if min(len(now), len(before)) < FEWEST_REPLICATES:
        return stats.Estimate(intervals.ratio(now, before).value)
    # Five times stricter than for a pair: the host may have drifted between the runs, unseen by either.
    return intervals.ratio(now, before, stats.confidence_for(5 * cells))


def same_control(cell: Cell, control: Cell, stored: Result) -> bool:
    """Whether a stored cell differed from its control in the same way. Both may be in another env now."""

    def apart(one: Cell, other: Cell) -> list[object]:
        return [theirs for ours, theirs in zip(one, other, strict=True) if ours != theirs]

    return stored.link is not None and apart(cell, control) == apart(stored.cell, stored.link.control)


def on_equal_terms(before: Link, now: Link) -> tuple[Link, Link]:
    """Where the speed-up depends on the host's load, both as they would be at the same load."""
    if not (found := at_equal_load(before.under_load, now.under_load)):
        return before, now
    return Link(before.control, *found[0]), Link(now.control, *found[1])


def looks_changed(before: Link, now: Link, threshold: float, cells: int) -> bool:
    """By its speed-ups. A slowdown also counts where these processes cannot decide it, and more may."""
    if judge_ratio(before, now, False, threshold, cells)[0] == "improved":
        return True
    before, now = on_equal_terms(before, now)
    slowdown = intervals.change(before.speedup, now.speedup, cells=1)
    return math.log(slowdown.value) > max(math.log(1 + threshold), 0.7 * stats.half_width(slowdown))


def looks_worse(metric: str, now: list[float], before: StoredCosts, settings: Settings, cells: int) -> bool:
    """By the values of separate processes."""
    if not (now and (values := before.values.get(metric))):
        return False
    return stats.decide(cost_ratio(now, values, cells), settings.threshold_of(metric)) == "regressed"


def has_the_terms(record: Record, before: StoredCosts) -> bool:
    return all(getattr(before, term) == getattr(record, term) for term in TERMS)


def needs_recompiling(run: Run, spec: Spec, before: StoredCosts) -> bool:
    """Whether a cell's compile looks slower than a stored run's, and has not been measured again."""
    records = [slot.outcome_or_missing() for slot in run.slots(spec)]
    if not (all(map(may_be_timed, records)) and has_the_terms(records[0], before)):
        return False
    now, plan = cost_values(records, "compile_s"), run.plan
    is_suspect = looks_worse("compile_s", now, before, plan.settings, plan.measured_cells)
    return is_suspect and len(measured_since(run.recheck_slots(spec), records)) < len(records)


class StoredRun:
    def __init__(self, results: list[Result]) -> None:
        self._siblings: dict[tuple[object, ...], list[Result]] = defaultdict(list)
        for result in results:
            if result.row.status == "ok":
                self._siblings[result.cell[:7]].append(result)

    def counterpart(self, cell: Cell) -> Result | None:
        """The same batch size and env if the run has them. Another env is what a new build is judged by."""
        return max(
            self._siblings.get(cell[:7], []),
            key=lambda each: (each.cell.batch_size == cell.batch_size, each.cell.env == cell.env),
            default=None,
        )

    def differences(self, result: Result, settings: Settings, cells: int) -> Iterator[Difference]:
        stored = self.counterpart(result.cell)
        for metric in COSTS if settings.measure == "time" and result.row.status != "skipped" else ():
            before, now = stored.row[metric] if stored else None, result.row[metric]
            if stored and before and now:
                verdict, why, ratio = cost_verdict(metric, stored, result, settings, cells)
                yield Difference(metric, before, now, verdict, why, False, *ratio or ())
            elif before or now:
                why = f"{'this' if before else 'the stored'} run has no such figure"
                yield Difference(metric, before, now, "incomparable", why)
        if stored and stored.cell.batch_size == result.cell.batch_size and result.row.status == "ok":
            yield from work_differences(stored, result, settings.threshold / 100)
            tolerance = result.planned.spec.tolerance if result.planned.spec else None
            if change := change_between(stored.reference, result.reference, tolerance):
                yield Difference("answers", 0, change.distance, change.verdict, change.why)


def cost_verdict(metric: str, stored: Result, result: Result, settings: Settings, cells: int) -> CostVerdict:
    if stored.cell.batch_size != result.cell.batch_size:
        sizes = f"{stored.cell.batch_size} and {result.cell.batch_size}"
        return "incomparable", f"batch sizes differ ({sizes})", None
    if terms := unequal_terms(stored.replicates[0], result.replicates[0], TERMS):
        return "incomparable", terms, None
    if metric in OF_TIMED_PROCESSES and stored.in_rounds != result.in_rounds:
        return "incomparable", OTHER_METHOD, None
    withheld, threshold = result.withheld or stored.withheld, settings.threshold_of(metric)
    if metric == "step_ms":
        if withheld:
            return "inconclusive", withheld, None
        if stored.link and result.link and same_control(result.cell, result.link.control, stored):
            is_rechecked = len(result.link.by_process) > PROCESSES * settings.replicates
            return judge_ratio(stored.link, result.link, is_rechecked, threshold, cells)
    if not ((before := stored.costs[metric]) and (now := result.costs[metric])):
        return "inconclusive", withheld, None
    verdict, why, ratio = judge_cost(now, before, result.costs_anew[metric], threshold, cells)
    return *unless_under_load(metric, verdict, why, [*stored.replicates, *result.replicates]), ratio


def work_differences(stored: Result, result: Result, threshold: float) -> Iterator[Difference]:
    """Of the counts that both runs have, from the same kind of step on the same terms."""
    records = stored.record, result.record
    # A checked step starts from the initial state, and so also makes the optimizer's.
    checked = {includes(each.origin.measure, "accuracy") for each in records}
    if unequal_terms(*records, TERMS) or len(checked) > 1:
        return
    for metric in WORK:
        before, now = stored.row[metric], result.row[metric]
        if before is not None and now is not None:
            more, less = now > before * (1 + threshold), before > now * (1 + threshold)
            yield Difference(metric, before, now, "regressed" if more else "improved" if less else "same")


def stored_costs(run: Run, stored: StoredRun | None) -> Iterator[tuple[Spec, StoredCosts]]:
    """For each cell that a stored run could call slower, that run's values."""
    settings = run.plan.settings
    gated = [metric for metric in COSTS if metric in settings.gate]
    for planned in run.plan.cells if stored and gated and settings.measure == "time" else []:
        spec, before = planned.spec, stored and stored.counterpart(planned.cell)
        if not (spec and before and before.replicates and before.cell.batch_size == spec.cell.batch_size):
            continue
        paired = (
            "step_ms" in gated
            and before.in_rounds
            and spec.control
            and same_control(spec.cell, spec.control.cell, before)
        )
        link = before.link if paired else None
        if link or settings.replicates >= FEWEST_REPLICATES:
            values = {
                metric: before.costs[metric]
                for metric in gated
                if before.in_rounds or metric not in OF_TIMED_PROCESSES
            }
            yield spec, StoredCosts(values, before.row.hardware, before.row.threads, link)


def judge_ratio(before: Link, now: Link, is_rechecked: bool, threshold: float, cells: int) -> CostVerdict:
    """The host's drift between the runs is in neither ratio. Nor is a change that slows the control alike."""
    given, (before, now) = now, on_equal_terms(before, now)
    load = "" if now is given else " at equal load"
    estimate = intervals.change(before.speedup, now.speedup, cells)
    verdict = stats.decide(estimate, threshold)
    # What further processes confirm need only be surely slower, and by its estimate beyond the threshold.
    if is_rechecked and estimate.value > 1 + threshold and stats.decide(estimate, 0) == "regressed":
        verdict = "regressed"
    why = f"{estimate.value:.3f} times the stored run ({estimate.low:.3f} to {estimate.high:.3f})"
    why += f", by its speed over {now.control.label}{load}"
    why += f": {before.speedup.value:.3f} -> {now.speedup.value:.3f}"
    if verdict in ("regressed", "improved"):
        slower, faster = (now, before) if verdict == "regressed" else (before, now)
        if min(len(each.by_process) for each in (before, now)) < FEWEST_SETS:
            return (
                "inconclusive",
                f"{why}, but on one process; more replicates in both runs would settle it",
                estimate,
            )
        if max(without_extremes(slower.by_process)) >= min(without_extremes(faster.by_process)):
            return "inconclusive", f"{why}, but not in every process; compare would settle it", estimate
    if verdict == "inconclusive":
        return (
            verdict,
            f"{why}; more replicates in both runs would narrow it, and compare needs less",
            estimate,
        )
    why += ", and again when measured anew" if verdict != "same" and is_rechecked else ""
    return verdict, why, estimate


def without_extremes(values: list[float]) -> list[float]:
    """Among many processes, an unlucky one must not overrule the rest."""
    cut = intervals.number_trimmed(len(values))
    return sorted(values)[cut : len(values) - cut]


def judge_cost(
    now: list[float], before: list[float], again: list[float], threshold: float, cells: int
) -> CostVerdict:
    estimate = cost_ratio(now, before, cells)
    verdict = stats.decide(estimate, threshold)
    size = f"{estimate.value:.3f} times the stored run"
    if estimate.low is None:
        return verdict, f"{size}; too few processes: set replicates=5 in both", estimate
    size += f" ({estimate.low:.3f} to {estimate.high:.3f})"
    if verdict == "inconclusive":
        remedy = what_would_settle(estimate, threshold, "replicates", min(len(now), len(before)))
        return verdict, f"{size}; {remedy}; compare needs less", estimate
    if verdict == "regressed":
        # A slow spell of the host can outlast a run, so each new process must be worse than each stored one.
        # Between two finished runs nothing can be measured again, and the replicates stand in.
        slowest_before = max(before) * (1 + threshold)
        if min(again or now) <= slowest_before:
            doubt = "but not when measured again" if again else "but not in every process"
            return "inconclusive", f"{size}, {doubt}; compare would settle it", estimate
        size += ", and again when measured anew" if again else ""
    return verdict, size, estimate
