"""compare=A,B: B against A, a row for each pair and metric."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchgrid.analysis.answers import change_between
from benchgrid.analysis.context import changes
from benchgrid.analysis.released import pairs as released
from benchgrid.analysis.result import NamedResult, Result
from benchgrid.analysis.verdicts import badness, unless_under_load, what_would_settle
from benchgrid.core import metrics, stats
from benchgrid.core.cell import KEY_COLUMNS, Cell
from benchgrid.core.files import write_csv
from benchgrid.core.metrics import COSTS
from benchgrid.core.record import FINISHED
from benchgrid.core.revision import is_revision
from benchgrid.core.run import Run
from benchgrid.core.settings import Settings
from benchgrid.timing import intervals
from benchgrid.timing.timed_model import TimedModel

COUNTED = [name for name, metric in metrics.METRICS.items() if metric.compared]
METRICS = list(dict.fromkeys(["step_ms", "status", "accuracy", "answers", *COSTS, *COUNTED]))
CHANGED = ("regressed", "improved")
# A pair's interval is looked at after each set, and that many looks need a level this many times as strict.
REPEATED_LOOKS = 5


class Reading(NamedTuple):
    metric: str
    a: Any
    b: Any
    verdict: str
    why: str = ""
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None

    @property
    def inverse(self) -> stats.Estimate:
        """A's over B's."""
        return stats.Estimate._make(end and 1 / end for end in (self.ratio, self.ratio_high, self.ratio_low))


def are_other_answers(reading: Reading | None, a: Result) -> bool:
    """Where a revision's weights cannot be made equal, a mistake could hide behind them."""
    if reading and reading.verdict == "incomparable":
        return bool(reading.b) and is_revision(a.cell.env)
    return bool(reading and reading.verdict == "regressed")


@dataclass
class Compared:
    a: NamedResult
    b: NamedResult
    readings: dict[str, Reading]
    threshold: float
    gates: bool
    """Not if it is flaky. Nor between backends or precisions, where slower is an answer and not a fault."""

    @property
    def changes(self) -> list[Reading]:
        return [reading for reading in self.readings.values() if reading.verdict in CHANGED]

    @property
    def regressed(self) -> list[str]:
        return [reading.metric for reading in self.changes if reading.verdict == "regressed"]

    @property
    def fails(self) -> bool:
        verdicts = {reading.verdict for reading in self.readings.values()}
        return "missing" in verdicts or (self.gates and ("regressed" in verdicts or self.has_other_answers))

    @property
    def has_other_answers(self) -> bool:
        return are_other_answers(self.readings.get("answers"), self.a)


class Evidence(NamedTuple):
    """On one cost of a pair."""

    estimate: stats.Estimate | None
    by_process: list[float]
    """B's over A's, for each pair of processes."""
    key: str
    spent: float
    """These two are the setting that buys more of it, and its value."""


def step_ratio(model: TimedModel, a: Cell, b: Cell, settings: Settings) -> stats.Estimate | None:
    """B's over A's."""
    if not (model.has_times(a) and model.has_times(b)):
        return None
    confidence = stats.confidence_for(REPEATED_LOOKS * settings.pairs)
    return model.times.ratio_for_verdict(model.sides[b], model.sides[a], confidence)


def evidence_on(metric: str, a: Result, b: Result, run: Run) -> Evidence | None:
    """None if the two were not timed in turns."""
    settings, model = run.plan.settings, b.model
    if not model:
        return stored_evidence_on(metric, a, b, run)
    if not (step := step_ratio(model, a.cell, b.cell, settings)):
        return None
    if metric == "step_ms":
        return Evidence(step, [], "compare_budget", settings.compare_budget)
    if metric == "peak_mem_mb":
        costs = [(one.peak_mem_mb, other.peak_mem_mb) for one, other in model.shared_sets(a.cell, b.cell)]
    else:
        costs = list(zip(a.costs[metric], b.costs[metric], strict=False))
    ratios = [after / before for before, after in costs if before and after]
    return evidence_of_processes(ratios, settings.replicates, settings)


def evidence_of_processes(ratios: list[float], replicates: int, settings: Settings) -> Evidence:
    estimate = intervals.typical(ratios, stats.confidence_for(settings.pairs)) if ratios else None
    return Evidence(estimate, ratios, "replicates", replicates)


def stored_evidence_on(metric: str, a: Result, b: Result, run: Run) -> Evidence | None:
    settings, specs = run.plan.settings, (a.planned.spec, b.planned.spec)
    assert specs[0] and specs[1]
    if not (sessions := released.read_sessions(released.path_of(run.root, specs[0], specs[1], settings))):
        return None
    ratios = list(filter(None, (session.ratio(metric) for session in sessions)))
    if metric == "step_ms" and sessions[0].rounds:
        step = released.step_ratio(sessions, settings.pairs)
        return Evidence(step, ratios, "compare_budget", settings.compare_budget)
    return evidence_of_processes(ratios, len(sessions), settings)


def read_cost(metric: str, a: Result, b: Result, run: Run) -> Reading:
    values = (metric, a.row[metric], b.row[metric])
    for side, result in (("A", a), ("B", b)):
        if not result.replicates:
            return Reading(*values, "incomparable", f"{side} has no time that counts: {result.outcome}")
    if not (evidence := evidence_on(metric, a, b, run)):
        if withheld := a.withheld or b.withheld:
            return Reading(*values, "inconclusive", withheld)
        return Reading(*values, "missing", "the two were not timed in turns: type the run's command again")
    estimate, threshold = evidence.estimate, run.plan.settings.threshold_of(metric)
    if estimate is None:
        return Reading(*values, "same" if values[1] == values[2] else "incomparable")
    verdict, why = stats.decide(estimate, threshold), ""
    # Memory is no timing: equal peaks need no interval.
    if metric == "peak_mem_mb" and all(abs(ratio - 1) <= threshold for ratio in evidence.by_process):
        verdict = "same"
    if verdict == "inconclusive":
        why = what_would_settle(estimate, threshold, evidence.key, evidence.spent)
    verdict, why = unless_under_load(metric, verdict, why, [*a.replicates, *b.replicates])
    return Reading(*values, verdict, why, *estimate)


def read_outcome(metric: str, a: Result, b: Result) -> Reading:
    before, now = a.row[metric], b.row[metric]
    statuses = {a.row.status, b.row.status}
    if statuses & {"skipped", "missing"}:
        side = a if a.row.status in ("skipped", "missing") else b
        verdict = "missing" if side.row.status == "missing" else "incomparable"
        return Reading(metric, before, now, verdict, f"{side.cell.label}: {side.row.reason}")
    if (metric != "status" and not statuses <= set(FINISHED)) or (before is None) != (now is None):
        return Reading(metric, before, now, "incomparable", "only one side has it")
    if before == now:
        return Reading(metric, before, now, "same", ratio=1 if metric in COUNTED and before else None)
    change = badness(metric, now) - badness(metric, before)
    verdict = "regressed" if change > 0 else "improved" if change < 0 else "same"
    if metric in COUNTED:
        return Reading(metric, before, now, verdict, ratio=now / before if before else None)
    return Reading(metric, before, now, verdict, (b if change >= 0 else a).row.reason)


def read_answers(a: Result, b: Result) -> Reading | None:
    """Only two envs can have other code for the model itself."""
    tolerance = b.planned.spec.tolerance if b.planned.spec else None
    if a.cell.env == b.cell.env or not (change := change_between(a.reference, b.reference, tolerance)):
        return None
    return Reading(
        "answers", None if change.distance is None else 0, change.distance, change.verdict, change.why
    )


def compare_two(run: Run, a: Result, b: Result) -> Compared:
    settings, specs = run.plan.settings, (a.planned.spec, b.planned.spec)
    both_ran = {a.row.status, b.row.status} <= set(FINISHED)
    differences = list(changes(a.context, b.context, both_ran)) if specs[0] and specs[1] else []
    if both_ran and a.record.checksum != b.record.checksum:
        differences.append("the two sides drew different weights or inputs")
    if specs[0] and specs[0].revision and (borrowed := specs[0].revision.borrowed):
        differences.append(f"both sides ran the working tree's {', '.join(borrowed)}")
    readings: dict[str, Reading] = {}
    for metric in METRICS:
        if metric in COSTS and settings.measure != "time":
            continue
        if metric == "answers":
            readings |= {metric: found} if (found := read_answers(a, b)) else {}
            continue
        reading = read_cost(metric, a, b, run) if metric in COSTS else read_outcome(metric, a, b)
        if metric == ("step_ms" if settings.measure == "time" else "status") or reading.verdict in CHANGED:
            reading = reading._replace(why="; ".join(filter(None, [reading.why, *differences])))
        readings[metric] = reading
    gates = settings.compare is not None and settings.compare.gates
    return Compared(a, b, readings, settings.threshold_of("step_ms"), gates)


def compare_all(run: Run, results: list[Result]) -> list[Compared]:
    """Those pairs of the run that are among these results."""
    if not (sides := run.plan.settings.compare):
        return []
    by_cell = {result.cell: result for result in results}
    return [compare_two(run, by_cell[a], by_cell[b]) for a, b in sides.pairs_among(by_cell)]


def write_comparisons(path: Path, compared: list[Compared], axis: str) -> None:
    shared = [name for name in KEY_COLUMNS if name != axis]
    columns = [*shared, "metric", "ratio", "ratio_low", "ratio_high", "verdict", "why", "a", "b"]
    rows = (pair.a.cell._asdict() | each._asdict() for pair in compared for each in pair.readings.values())
    write_csv(path, columns, rows)
