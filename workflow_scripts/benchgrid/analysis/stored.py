"""Costs against a stored run: step time by its ratio to the control, and else from separate processes."""

import math
from collections import defaultdict
from collections.abc import Iterator

from benchgrid.analysis.result import Link, Result, cost_values, link_of, measured_since, unequal_terms
from benchgrid.analysis.verdicts import Difference, unless_under_load, what_would_settle
from benchgrid.core import stats
from benchgrid.core.cell import Cell
from benchgrid.core.pair import threshold_of
from benchgrid.core.record import COSTS, WORK, StoredCosts, times_count
from benchgrid.core.run import Run
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec, includes
from benchgrid.launch import intervals

FEWEST_REPLICATES = 3
TERMS = ("hardware", "threads")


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


def looks_slower(before: stats.Estimate, now: stats.Estimate, threshold: float) -> bool:
    """By its speed-ups. Also where one process cannot decide that, and two may."""
    slowdown = intervals.change(before, now, cells=1)
    return math.log(slowdown.value) > max(math.log(1 + threshold), 0.7 * stats.half_width(slowdown))


def needs_recheck(run: Run, spec: Spec, before: StoredCosts) -> bool:
    """Whether a cell looks worse than a stored run's values and terms, and has not been measured again."""
    records, settings = [slot.outcome_or_missing() for slot in run.slots(spec)], run.plan.settings
    if not all(map(times_count, records)) or any(getattr(before, t) != getattr(records[0], t) for t in TERMS):
        return False
    link, cells = link_of(records), run.plan.measured_cells
    suspect = {
        metric: stats.decide(cost_ratio(now, values, cells), threshold_of(metric, settings)) == "regressed"
        for metric, values in before.values.items()
        if values and (now := cost_values(records, metric))
    }
    if link and before.speedup:
        threshold = threshold_of("step_ms", settings)
        suspect["step_ms"] = looks_slower(stats.Estimate(*before.speedup), link.speedup, threshold)
    return any(suspect.values()) and len(measured_since(run.recheck_slots(spec), records)) < len(records)


class StoredRun:
    def __init__(self, results: list[Result]) -> None:
        self._siblings: dict[tuple[object, ...], list[Result]] = defaultdict(list)
        for result in results:
            if result.row["status"] == "ok":
                self._siblings[result.cell[:7]].append(result)

    def counterpart(self, cell: Cell) -> Result | None:
        """The same batch size and env if the run has them. Another env is what a new build is judged by."""
        return max(
            self._siblings.get(cell[:7], []),
            key=lambda each: (each.cell.batch_size == cell.batch_size, each.cell.env == cell.env),
            default=None,
        )

    def difference(self, metric: str, result: Result, settings: Settings, cells: int) -> Difference | None:
        stored = self.counterpart(result.cell)
        before, now = stored.values(metric) if stored else [], result.values(metric)
        if not before and not now:
            return None
        shown = (metric, stored and stored.row.get(metric), result.row.get(metric))
        if not (stored and before and now):
            return Difference(
                *shown, "incomparable", f"{'this' if before else 'the stored'} run has no such figure"
            )
        if stored.cell.batch_size != result.cell.batch_size:
            sizes = f"{stored.cell.batch_size} and {result.cell.batch_size}"
            return Difference(*shown, "incomparable", f"batch sizes differ ({sizes})")
        if terms := unequal_terms(stored.replicates[0], result.replicates[0], TERMS):
            return Difference(*shown, "incomparable", terms)
        again, threshold = cost_values(result.rechecks, metric), threshold_of(metric, settings)
        if metric == "step_ms" and stored.link and result.withheld:
            return Difference(*shown, "inconclusive", result.withheld)
        if (
            metric == "step_ms"
            and stored.link
            and result.link
            and same_control(result.cell, result.link.control, stored)
        ):
            return Difference(
                *shown, *judge_ratio(stored.link, result.link, link_of(result.rechecks), threshold, cells)
            )
        verdict, why = judge_cost(now, before, again, threshold, cells)
        return Difference(
            *shown, *unless_under_load(metric, verdict, why, [*stored.replicates, *result.replicates])
        )

    def work_differences(self, result: Result, threshold: float) -> Iterator[Difference]:
        """Of the counts that both runs have, from the same kind of step on the same terms."""
        stored = self.counterpart(result.cell)
        if not stored or stored.cell.batch_size != result.cell.batch_size or result.row["status"] != "ok":
            return
        records = stored.record, result.record
        # A checked step starts from the initial state, and so also makes the optimizer's.
        if (
            unequal_terms(*records, TERMS)
            or len({includes(each.measure, "accuracy") for each in records}) > 1
        ):
            return
        for metric in WORK:
            before, now = stored.row.get(metric), result.row.get(metric)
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
        paired = "step_ms" in gated and spec.control and same_control(spec.cell, spec.control.cell, before)
        speedup = before.link.speedup if paired and before.link else None
        if speedup or settings.replicates >= FEWEST_REPLICATES:
            values = {metric: before.values(metric) for metric in gated}
            yield spec, StoredCosts(values, before.row["hardware"], before.row["threads"], speedup)


def judge_ratio(before: Link, now: Link, again: Link | None, threshold: float, cells: int) -> tuple[str, str]:
    """The host's drift between the runs is in neither ratio. Nor is a change that slows the control alike."""
    measured = [link.speedup for link in (now, again) if link]
    speedup = intervals.pooled(measured)
    estimate = intervals.change(before.speedup, speedup, cells)
    verdict = stats.decide(estimate, threshold)
    # What a second process confirms need only be surely slower, and by its estimate beyond the threshold.
    if again and estimate.value > 1 + threshold and stats.decide(estimate, 0) == "regressed":
        verdict = "regressed"
    why = f"{estimate.value:.3f} times the stored run ({estimate.low:.3f} to {estimate.high:.3f})"
    why += f", by its speed over {now.control.label}: {before.speedup.value:.3f} -> {speedup.value:.3f}"
    if verdict == "inconclusive":
        return verdict, f"{why}; more replicates in both runs would narrow it, and compare needs less"
    return verdict, why + ", and again when measured anew" * (verdict == "regressed" and again is not None)


def judge_cost(
    now: list[float], before: list[float], again: list[float], threshold: float, cells: int
) -> tuple[str, str]:
    estimate = cost_ratio(now, before, cells)
    verdict = stats.decide(estimate, threshold)
    if estimate.low is None:
        return (
            verdict,
            f"{estimate.value:.3f} times the stored run; too few processes: set replicates=5 in both",
        )
    size = f"{estimate.value:.3f} times the stored run ({estimate.low:.3f} to {estimate.high:.3f})"
    if verdict == "inconclusive":
        spent = min(len(now), len(before))
        return (
            verdict,
            f"{size}; {what_would_settle(estimate, threshold, 'replicates', spent)}; compare needs less",
        )
    if verdict == "regressed":
        # A slow spell of the host can outlast a run, so each new process must be worse than each stored one.
        # Between two finished runs nothing can be measured again, and the replicates stand in.
        slowest_before = max(before) * (1 + threshold)
        if min(again or now) <= slowest_before:
            doubt = "but not when measured again" if again else "but not in every process"
            return "inconclusive", f"{size}, {doubt}; compare would settle it"
        size += ", and again when measured anew" if again else ""
    return verdict, size
