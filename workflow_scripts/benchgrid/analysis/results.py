"""One row for each cell of the plan, whatever became of it."""

import math
import statistics
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benchgrid.analysis.context import context_of
from benchgrid.analysis.released.chains import link_of
from benchgrid.analysis.result import (
    OF_TIMED_PROCESSES,
    Result,
    cost_values,
    link_in,
    measured_since,
    timed_values,
    unequal_terms,
)
from benchgrid.analysis.serving import add_rates
from benchgrid.analysis.speedups import add_speedups, first_bases
from benchgrid.analysis.token_times import add_token_times
from benchgrid.core import stats
from benchgrid.core.cell import KEY_COLUMNS, Cell
from benchgrid.core.files import write_csv
from benchgrid.core.margins import rests_on_the_tolerance
from benchgrid.core.metrics import COSTS, METRICS, TEXTS, Row, with_source
from benchgrid.core.record import ACCURACIES, DamagedRecordError, Record, times_count
from benchgrid.core.record_file import read_record
from benchgrid.core.rounds import failure_note
from benchgrid.core.run import PlannedCell, Run, Slot
from benchgrid.core.spec import Spec, includes
from benchgrid.core.text import count, digest
from benchgrid.serving.served_model import ServedModel
from benchgrid.timing import intervals
from benchgrid.timing.process_set import BUSY
from benchgrid.timing.timed_model import TimedModel, by_model

COUNTED, PROFILED, POOLED = with_source("count"), with_source("profile"), with_source("median", "timed")
LOSSES = ("loss", "reference_loss", "eager_loss")
ONLY_MEANS = "its latency is unknown, since only means over its list of inputs were stored: measure it again"
# The host may have been twice as slow when its peak was measured.
FAR_ABOVE_THE_PEAK = 2
LESS_WORK = (
    "it does less work than eager: peak_share is far above 1. Dead code and fast convolutions can do that "
    "honestly, so its verdict rests on the checks"
)
COLUMNS = (*KEY_COLUMNS, *METRICS)
TEXT_COLUMNS = (*KEY_COLUMNS[:-1], *TEXTS)


def severity(record: Record) -> tuple[int, int, int]:
    order = ("ok", "invalid", "missing")
    status = order.index(record.status) if record.status in order else len(order)
    accuracy = ACCURACIES.index(record.accuracy.verdict if record.accuracy else "pass")
    return status, accuracy, record.metrics.get("graph_breaks") or 0


def unlike_its_control(model: TimedModel, cell: Cell) -> str:
    control = model.specs[cell].control
    ours, theirs = model.process_of(cell), control and model.process_of(control.cell)
    if not (control and ours and theirs and model.has_times(control.cell)):
        return ""
    if ours.threads != theirs.threads and cell.named_threads == control.cell.named_threads:
        return f"thread counts differ ({ours.threads} and {theirs.threads})"
    is_twin = control.cell.backend != cell.backend
    return (
        "weights or inputs differ from its control's" if is_twin and ours.checksum != theirs.checksum else ""
    )


def add_times_from_rounds(result: Result, model: TimedModel) -> None:
    cell, row, planned = result.cell, result.row, len(result.replicates)
    result.model, result.in_rounds = model, True
    for metric in OF_TIMED_PROCESSES:
        values = timed_values(model, cell, metric)
        result.costs[metric], result.costs_anew[metric] = values[:planned], values[planned:]
    if not model.has_times(cell):
        samples = [ms for each in result.replicates for ms in each.samples_ms]
        row.step_ms, row.step_ms_mean = statistics.median(samples), stats.long_run_mean(samples)
        result.withheld = times.withheld if (times := model.process_of(cell)) and times.withheld else BUSY
        return
    row.step_ms, row.step_ms_low, row.step_ms_high = model.times.step(model.sides[cell])
    row.step_ms_mean = model.times.mean_ms(model.sides[cell])
    result.withheld = unlike_its_control(model, cell)
    result.link = None if result.withheld else link_in(model, cell)


def add_times_from_records(result: Result) -> None:
    """Of a released version, or of another tool."""
    timed, row = result.replicates, result.row
    alike = result.replicates = [each for each in timed if not unequal_terms(each, timed[0])]
    if len(alike) < len(timed):
        left_out = count(len(timed) - len(alike), "replicate")
        result.notes.append(f"{left_out} left out: other hardware, thread count or weights than the first")
    row.step_ms, row.step_ms_low, row.step_ms_high = intervals.typical(cost_values(alike, "step_ms"))
    if means := cost_values(alike, "step_ms_mean"):
        row.step_ms_mean = statistics.geometric_mean(means)
    result.link = link_of(alike)
    reasons = (each.launch.pairing.withheld for each in alike if each.launch.pairing and not result.link)
    result.withheld = next(filter(None, reasons), "")


def calls_of(records: list[Record]) -> list[float]:
    """Every timed call. There are none if an older record kept only a list's means."""
    calls = [each.calls_ms if (each.batches or 1) > 1 else each.samples_ms for each in records]
    return [ms for own in calls for ms in own] if all(calls) else []


def add_costs(result: Result, spec: Spec, rechecks: list[Slot]) -> None:
    """Once it has its step time."""
    row, timed = result.row, result.replicates
    anew = measured_since(rechecks, timed)
    for metric in (each for each in COSTS if each not in result.costs):
        result.costs[metric] = cost_values(timed, metric)
        result.costs_anew[metric] = cost_values(
            [each for each in anew if each.samples_ms or metric != "step_ms"], metric
        )
    for metric in POOLED:
        if values := [value for each in timed if (value := each.metrics.get(metric)) is not None]:
            # A time of 0 is one that does not apply, such as eager's compile time.
            middle = statistics.median(values)
            setattr(row, metric, None if middle == 0 and metric.endswith(("_s", "_ms")) else middle)
    # Both of these sort them, which takes no time once they are in order.
    ordered = [replace(each, samples_ms=sorted(each.samples_ms)) for each in timed]
    row.step_spread = stats.spread(ordered[0].samples_ms)
    vars(row).update(stats.tails(calls := calls_of(ordered)))
    row.samples = sum(len(each.samples_ms) for each in timed)
    result.latency_ms = row.step_ms_p95 or max(calls, default=None)
    if not calls:
        result.notes.append(ONLY_MEANS)
    row.samples_per_s = 1000 * spec.micro_batches * spec.cell.batch_size / result.cost_ms or None
    if row.samples_per_s and (tokens := spec.model.get("new_tokens")):
        row.tokens_per_s = tokens * row.samples_per_s
    if row.step_ms and (least_ms := cost_values(timed, "least_ms")):
        row.peak_share = statistics.median(least_ms) / row.step_ms
        if row.peak_share > FAR_ABOVE_THE_PEAK:
            result.notes.append(LESS_WORK)


def left_untimed(slot: Slot, why: str) -> Record:
    """What stands in its row for a cell that was checked, and then got no time."""
    with suppress(DamagedRecordError):
        if note := read_record(failure_note(slot.root, slot.spec.cell)):
            return note
    return Record("missing", f"{why}: type the run's command again")


def identity_of(record: Record) -> str | None:
    origin, samples = record.origin, record.samples_ms if record.finished or record.imported else None
    if samples and record.launch.timed_as:  # thousands, which would be slow to spell out
        samples = [len(samples), math.fsum(samples)]
    # Stored points hold this digest, in which a failure's absent samples differ from empty ones.
    return digest([origin.fingerprint, origin.ended, samples, record.launch.wall_s]) if origin.ended else None


def add_checks(result: Result, spec: Spec, records: list[Record]) -> None:
    """A reused record may hold more than this run asks for. The row must not depend on that."""
    row, record, metrics = result.row, result.record, result.record.metrics
    for name in (*COUNTED, *PROFILED) if "profile" in spec.extras else COUNTED:
        setattr(row, name, metrics.get(name))
    row.hardware, row.threads = record.hardware, record.threads
    if spec.quality and record.status == "ok" and metrics.get("quality") is not None:
        row.quality, row.quality_measure = metrics["quality"], spec.quality.rpartition("/")[2]
    proofs = [proof.holds for each in records for proof in each.proofs.values()]
    row.proven = bool(proofs) and all(proofs)
    result.notes = list(dict.fromkeys(note for each in records for note in each.notes))
    if includes(spec.measure, "accuracy") and (accuracy := record.accuracy):
        row.accuracy, row.reference = accuracy.verdict, accuracy.reference
        row.error, row.eager_error, row.error_vs_eager = (
            accuracy.error,
            accuracy.eager_error,
            accuracy.error_vs_eager,
        )
        row.reason = "; ".join(filter(None, [record.reason, accuracy.reason]))
        if accuracy.otherwise:  # an earlier record was not judged so
            result.notes += filter(None, [rests_on_the_tolerance(accuracy)])
    if record.imported and row.accuracy != "fail":
        row.speedup = record.imported.speedup  # without the time of its base


def is_timed_in_rounds(model: TimedModel, cell: Cell) -> bool:
    is_timed = model.specs[cell].measure == "time" and cell in model.sound
    return is_timed and max(model.records[cell], key=severity).code is not None


def deciding_record(model: TimedModel, cell: Cell) -> tuple[Slot, Record]:
    """The one that gives the cell's status."""
    outcomes = zip(model.slots[cell], model.records[cell], strict=True)
    slot, record = max(outcomes, key=lambda pair: severity(pair[1]))
    if cell not in model.sides and is_timed_in_rounds(model, cell):
        return slot, left_untimed(slot, model.why_untimed(cell))
    return slot, record


def result_of(run: Run, planned: PlannedCell, model: TimedModel | None) -> Result:
    if not ((spec := planned.spec) and model):
        return Result(planned, Row("skipped", planned.reason), Record("skipped", planned.reason))
    cell, records = planned.cell, model.records[planned.cell]
    slot, record = deciding_record(model, cell)
    row = Row(record.status, record.reason, source=spec.model.get("source"))
    row.log = slot.relative(".log") if slot.log.exists() else None
    row.devices, row.parallel = spec.variant.devices, spec.variant.parallel
    if planned.shard in run.plan.absent_shards:
        row.reason = f"shard {planned.shard} is absent"
    because = (record.origin.spec or {}).get("measured_because", "")
    result = Result(planned, row, record, identity=identity_of(record), measured_because=because)
    result.before = (record.origin.spec or {}).get("before") or {}
    if includes(spec.measure, "accuracy"):
        result.reference = str(run.root / spec.reference)
    if record.finished:
        add_checks(result, spec, records)
    if record.finished and spec.measure == "time" and all(map(times_count, records)):
        result.replicates = records
        in_rounds = is_timed_in_rounds(model, cell)
        add_times_from_rounds(result, model) if in_rounds else add_times_from_records(result)
        add_costs(result, spec, run.recheck_slots(spec))
        if in_rounds and spec.model.get("new_tokens"):
            add_token_times(result, model)
    result.context = context_of(result)
    return result


class Models:
    """A run's results for one model and mode at a time, whose records are read only then."""

    def __init__(self, run: Run) -> None:
        models: dict[tuple[str, str], list[PlannedCell]] = {}
        for planned in run.plan.cells:
            models.setdefault((planned.cell.model, planned.cell.mode), []).append(planned)
        self.run, self.cells = run, list(models.values())
        self._firsts = first_bases(run.plan.cells, run.plan.settings.speedup_over)

    def results_of(self, cells: list[PlannedCell]) -> list[Result]:
        slots = {planned.cell: self.run.slots(planned.spec) for planned in cells if planned.spec}
        model = TimedModel(slots) if slots else None
        results = [result_of(self.run, planned, model) for planned in cells]
        add_speedups(results, self.run.plan.settings.speedup_over, self._firsts)
        if model and (wanted := {each.cell: each.deployments for each in cells if each.deployments}):
            served = ServedModel(model, wanted, self.run.plan.settings).stored() or []
            for result in results:
                add_rates(result, served)
        return results


def in_order_of(run: Run, results: list[Result]) -> list[Result]:
    by_cell = {result.cell: result for result in results}
    return [by_cell[planned.cell] for planned in run.plan.cells]


def collect(run: Run, condensed: bool = False) -> list[Result]:
    collected, models = [], Models(run)
    for results in map(models.results_of, models.cells):
        for result in results if condensed else ():
            result.condense()
        collected += results
    return in_order_of(run, collected)


def identities_in(run: Run) -> dict[Cell, str | None]:
    """As its results would have them."""
    slots = (slot for planned in run.plan.cells if planned.spec for slot in run.slots(planned.spec))
    models = map(TimedModel, by_model(slots))
    return {cell: identity_of(deciding_record(model, cell)[1]) for model in models for cell in model.slots}


def digits_for(results: list[Result]) -> int:
    """Another tool's figures are kept whole, so that they can be checked against its own."""
    return 12 if any(result.record.imported for result in results) else 6


def write_losses(path: Path, results: list[Result]) -> None:
    rows = (
        {**result.cell._asdict(), "step": step, **dict(zip(LOSSES, losses, strict=True))}
        for result in results
        if result.row.accuracy and result.record.accuracy
        for step, losses in enumerate(result.record.accuracy.losses or [], 1)
    )
    write_csv(path, (*KEY_COLUMNS, "step", *LOSSES), rows, 9)


def write_results(path: Path, results: list[Result]) -> None:
    write_csv(path, COLUMNS, (result.table_row for result in results), digits_for(results))
