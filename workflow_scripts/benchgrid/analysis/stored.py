"""Step time, compile time and memory against a stored run, from separate processes on both sides."""

from collections import defaultdict
from collections.abc import Iterator

from benchgrid.analysis.results import Result, cost_values, measured_since, unequal_terms
from benchgrid.analysis.verdicts import Difference, unless_under_load, what_would_settle
from benchgrid.core import stats
from benchgrid.core.cell import Cell
from benchgrid.core.pair import threshold_of
from benchgrid.core.record import COSTS, StoredCosts, times_count
from benchgrid.core.run import Run
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec
from benchgrid.launch import intervals

FEWEST_REPLICATES = 3
TERMS = ("hardware", "threads")


def cost_ratio(now: list[float], before: list[float], cells: int) -> stats.Estimate:
    if min(len(now), len(before)) < FEWEST_REPLICATES:
        return stats.Estimate(intervals.ratio(now, before).value)
    # Five times stricter than for a pair: the host may have drifted between the runs, unseen by either.
    return intervals.ratio(now, before, stats.confidence_for(5 * cells))


def needs_recheck(run: Run, spec: Spec, before: StoredCosts) -> bool:
    """Whether a cell looks worse than a stored run's values and terms, and has not been measured again."""
    records = [slot.outcome_or_missing() for slot in run.slots(spec)]
    if not all(map(times_count, records)) or any(getattr(before, t) != getattr(records[0], t) for t in TERMS):
        return False
    verdicts = [
        stats.decide(
            cost_ratio(now, values, run.plan.measured_cells), threshold_of(metric, run.plan.settings)
        )
        for metric, values in before.values.items()
        if values and (now := cost_values(records, metric))
    ]
    return "regressed" in verdicts and len(measured_since(run.recheck_slots(spec), records)) < len(records)


class StoredRun:
    def __init__(self, results: list[Result]) -> None:
        self._siblings: dict[tuple[object, ...], list[Result]] = defaultdict(list)
        for result in results:
            if result.replicates:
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
        verdict, why = judge_cost(now, before, again, threshold, cells)
        return Difference(
            *shown, *unless_under_load(metric, verdict, why, [*stored.replicates, *result.replicates])
        )


def stored_costs(run: Run, stored: StoredRun | None) -> Iterator[tuple[Spec, StoredCosts]]:
    """For each cell that a stored run could call slower, that run's values."""
    settings = run.plan.settings
    gated = [metric for metric in COSTS if metric in settings.gate]
    if stored and gated and settings.measure == "time" and settings.replicates >= FEWEST_REPLICATES:
        for planned in run.plan.cells:
            before = stored.counterpart(planned.cell)
            if planned.spec and before and before.cell.batch_size == planned.cell.batch_size:
                values = {metric: before.values(metric) for metric in gated}
                yield planned.spec, StoredCosts(values, before.row["hardware"], before.row["threads"])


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
