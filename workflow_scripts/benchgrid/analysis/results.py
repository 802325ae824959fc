"""One row for each cell of the plan, whatever became of it."""

import statistics
from contextlib import suppress
from pathlib import Path

from benchgrid.analysis.released.chains import link_of
from benchgrid.analysis.result import Result, Row, cost_values, link_in, unequal_terms
from benchgrid.analysis.speedups import add_speedups
from benchgrid.core import stats
from benchgrid.core.cell import KEY_COLUMNS, Cell
from benchgrid.core.files import write_csv
from benchgrid.core.margins import rests_on_the_tolerance
from benchgrid.core.record import ACCURACIES, COUNTS, WORK, DamagedRecordError, Record, times_count
from benchgrid.core.record_file import read_record
from benchgrid.core.rounds import failure_note
from benchgrid.core.run import PlannedCell, Run, Slot
from benchgrid.core.spec import includes
from benchgrid.core.text import count
from benchgrid.timing import intervals
from benchgrid.timing.process_set import BUSY
from benchgrid.timing.timed_model import TimedModel, by_model

MEASURED = ("compile_s", "peak_mem_mb", "startup_s", "xla_compile_s", "xla_execute_ms")
# Those of exported runtimes, and of decoding.
OF_ARTIFACTS, OF_TOKENS = ("artifact_mb", "load_s"), ("first_token_ms", "next_token_ms")
PROFILED = ("cpu_total_s", "cpu_per_step_s", "device_total_s", "device_per_step_s")
ERRORS = ("error", "eager_error", "error_vs_eager")
LOSSES = ("loss", "reference_loss", "eager_loss")
ONLY_MEANS = "its latency is unknown, since only means over its list of inputs were stored: measure it again"
# The host may have been twice as slow when its peak was measured.
FAR_ABOVE_THE_PEAK = 2
LESS_WORK = (
    "it does less work than eager: peak_share is far above 1. Dead code and fast convolutions can do that "
    "honestly, so its verdict rests on the checks"
)
COLUMNS = (
    *KEY_COLUMNS,
    *("status", "reason", "accuracy", "step_ms", "step_ms_low", "step_ms_high"),
    *("speedup", "speedup_low", "speedup_high", "samples", "step_spread", *MEASURED),
    *(*COUNTS, "calls_captured", "graph_hash", "dtype_seen", *ERRORS, "reference", *PROFILED),
    *("hardware", "threads", "notes", "log", "source", "recompile_s", "proven"),
    *("samples_per_s", "tokens_per_s", "step_ms_p95", "step_ms_p99", "speedup_fp32"),
    *("speedup_fp32_low", "speedup_fp32_high", "paired", "step_ms_mean", "page_faults_per_step", *WORK),
    *("quality", "quality_measure", *OF_TOKENS, *OF_ARTIFACTS),
    *("devices", "parallel", "collectives_per_step", "scaling_efficiency", "peak_share"),
)
TEXT_COLUMNS = (
    *(*KEY_COLUMNS[:-1], "status", "reason", "accuracy", "graph_hash", "dtype_seen", "reference"),
    *("hardware", "notes", "log", "source", "proven", "paired", "quality_measure", "parallel"),
)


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
    if ours.threads != theirs.threads:
        return f"thread counts differ ({ours.threads} and {theirs.threads})"
    is_twin = control.cell.backend != cell.backend
    return (
        "weights or inputs differ from its control's" if is_twin and ours.checksum != theirs.checksum else ""
    )


def add_times_from_rounds(result: Result, model: TimedModel) -> None:
    cell, row, result.model = result.cell, result.row, model
    if not model.has_times(cell):
        samples = [ms for each in result.replicates for ms in each.samples_ms]
        row.update(step_ms=statistics.median(samples), step_ms_mean=stats.long_run_mean(samples))
        result.withheld = times.withheld if (times := model.process_of(cell)) and times.withheld else BUSY
        return
    row["step_ms"], row["step_ms_low"], row["step_ms_high"] = model.times.step(model.sides[cell])
    row["step_ms_mean"] = model.times.mean_ms(model.sides[cell])
    result.withheld = unlike_its_control(model, cell)
    result.link = None if result.withheld else link_in(model, cell)


def add_times_from_records(result: Result, timed: list[Record]) -> None:
    """Of a released version, or of another tool."""
    result.replicates = [each for each in timed if not unequal_terms(each, timed[0])]
    if len(result.replicates) < len(timed):
        left_out = count(len(timed) - len(result.replicates), "replicate")
        result.notes.append(f"{left_out} left out: other hardware, thread count or weights than the first")
    row = result.row
    row["step_ms"], row["step_ms_low"], row["step_ms_high"] = intervals.typical(result.values("step_ms"))
    if means := result.values("step_ms_mean"):
        row["step_ms_mean"] = statistics.geometric_mean(means)
    result.link = link_of(result.replicates)
    reasons = (each.pairing.withheld for each in result.replicates if each.pairing and not result.link)
    result.withheld = next(filter(None, reasons), "")


def add_times(result: Result, timed: list[Record], model: TimedModel | None) -> None:
    if model:
        result.replicates = timed
        add_times_from_rounds(result, model)
    else:
        add_times_from_records(result, timed)
    row = result.row
    row["samples"] = sum(len(each.samples_ms) for each in result.replicates)
    row.update(stats.tails(calls := result.calls_ms))
    if not calls:
        result.notes.append(ONLY_MEANS)
    if None not in (faults := [each.metrics.get("page_faults_per_step") for each in result.replicates]):
        row["page_faults_per_step"] = statistics.median(fault or 0 for fault in faults)
    micro_batches = result.planned.spec.micro_batches if result.planned.spec else 1
    row["samples_per_s"] = 1000 * micro_batches * result.cell.batch_size / result.cost_ms or None
    if result.planned.spec and (tokens := result.planned.spec.model.get("new_tokens")):
        row["tokens_per_s"] = tokens * row["samples_per_s"]
    if least_ms := cost_values(result.replicates, "least_ms"):
        row["peak_share"] = statistics.median(least_ms) / row["step_ms"]
        if row["peak_share"] > FAR_ABOVE_THE_PEAK:
            result.notes.append(LESS_WORK)
    row["step_spread"] = stats.spread(timed[0].samples_ms)
    row.update(
        {
            name: statistics.median(values)
            for name in (*MEASURED, "recompile_s", *OF_TOKENS, *OF_ARTIFACTS)
            if (values := cost_values(result.replicates, name))
        }
    )


def left_untimed(slot: Slot, why: str) -> Record:
    """What stands in its row for a cell that was checked, and then got no time."""
    with suppress(DamagedRecordError):
        if note := read_record(failure_note(slot.root, slot.spec.cell)):
            return note
    return Record("missing", f"{why}: type the run's command again")


def result_of(planned: PlannedCell, model: TimedModel | None, absent: bool = False) -> Result:
    row: Row = {**planned.cell._asdict(), "status": "skipped", "reason": planned.reason}
    row["batch_size"] = planned.cell.batch_size or None
    if not (planned.spec and model):
        return Result(planned, row, Record("skipped", planned.reason))
    cell = planned.cell
    slots, records = model.slots[cell], model.records[cell]
    slot, record = max(zip(slots, records, strict=True), key=lambda pair: severity(pair[1]))
    is_timed_in_rounds = planned.spec.measure == "time" and cell in model.sound and record.code is not None
    if is_timed_in_rounds and cell not in model.sides:
        record = left_untimed(slot, model.why_untimed(cell))
    row.update(status=record.status, reason=record.reason)
    row["log"] = slot.relative(".log") if slot.log.exists() else None
    row["source"] = planned.spec.model.get("source")
    row.update(devices=planned.spec.variant.devices, parallel=planned.spec.variant.parallel)
    result = Result(planned, row, record)
    if absent:
        row["reason"] = f"shard {planned.shard} is absent"
    if not record.finished:
        return result
    # A reused record may hold more than this run asks for. The row must not depend on that.
    level, metrics = planned.spec.measure, record.metrics
    accuracy = record.accuracy if includes(level, "accuracy") else None
    row.update(
        {name: metrics.get(name) for name in (*COUNTS, *WORK, "calls_captured", "graph_hash", "dtype_seen")}
    )
    row["collectives_per_step"] = metrics.get("collectives_per_step")
    row.update({name: metrics.get(name) for name in PROFILED if "profile" in planned.spec.extras})
    row.update({name: accuracy and getattr(accuracy, name) for name in (*ERRORS, "reference")})
    row.update(accuracy=accuracy and accuracy.verdict, hardware=record.hardware, threads=record.threads)
    row["reason"] = "; ".join(filter(None, [record.reason, accuracy.reason if accuracy else ""]))
    if planned.spec.quality and record.status == "ok" and metrics.get("quality") is not None:
        row.update(quality=metrics["quality"], quality_measure=planned.spec.quality.rpartition("/")[2])
    proofs = [proof.holds for each in records for proof in each.proofs.values()]
    row["proven"] = str(bool(proofs) and all(proofs)).lower()
    if record.speedup and row["accuracy"] != "fail":
        row["speedup"] = record.speedup  # imported, without the time of its base
    result.notes = list(dict.fromkeys(note for each in records for note in each.notes))
    if accuracy and accuracy.otherwise:  # an earlier record was not judged so
        result.notes += filter(None, [rests_on_the_tolerance(accuracy)])
    if level == "time" and all(map(times_count, records)):
        add_times(result, records, model if is_timed_in_rounds else None)
    return result


def models_of(run: Run) -> dict[Cell, TimedModel]:
    slots = (slot for planned in run.plan.cells if planned.spec for slot in run.slots(planned.spec))
    return {cell: model for model in map(TimedModel, by_model(slots)) for cell in model.slots}


def collect(run: Run) -> list[Result]:
    models, absent = models_of(run), run.plan.absent_shards
    results = [result_of(each, models.get(each.cell), each.shard in absent) for each in run.plan.cells]
    for result in results:
        if result.planned.spec:
            result.recheck_slots = run.recheck_slots(result.planned.spec)
    add_speedups(results, run.plan.settings.speedup_over)
    return results


def digits_for(results: list[Result]) -> int:
    """Another tool's figures are kept whole, so that they can be checked against its own."""
    return 12 if any(result.record.imported for result in results) else 6


def write_losses(path: Path, results: list[Result]) -> None:
    rows = (
        {**result.cell._asdict(), "step": step, **dict(zip(LOSSES, losses, strict=True))}
        for result in results
        if result.row.get("accuracy") and result.record.accuracy
        for step, losses in enumerate(result.record.accuracy.losses or [], 1)
    )
    write_csv(path, (*KEY_COLUMNS, "step", *LOSSES), rows, 9)


def write_results(path: Path, results: list[Result]) -> None:
    write_csv(path, COLUMNS, (result.table_row for result in results), digits_for(results))
