"""One row for each cell of the plan, whatever became of it."""

import statistics
from pathlib import Path

from benchgrid.analysis.result import Result, Row, link_of, unequal_terms
from benchgrid.analysis.speedups import add_speedups
from benchgrid.core import stats
from benchgrid.core.cell import KEY_COLUMNS
from benchgrid.core.files import write_csv
from benchgrid.core.margins import rests_on_the_tolerance
from benchgrid.core.record import ACCURACIES, COUNTS, WORK, Record, times_count
from benchgrid.core.run import PlannedCell, Run, Slot
from benchgrid.core.spec import includes
from benchgrid.core.text import count
from benchgrid.launch import intervals

MEASURED = ("compile_s", "peak_mem_mb", "startup_s", "xla_compile_s", "xla_execute_ms")
# Those of exported runtimes, and of decoding.
OF_ARTIFACTS, OF_TOKENS = ("artifact_mb", "load_s"), ("first_token_ms", "next_token_ms")
PROFILED = ("cpu_total_s", "cpu_per_step_s", "device_total_s", "device_per_step_s")
ERRORS = ("error", "eager_error", "error_vs_eager")
LOSSES = ("loss", "reference_loss", "eager_loss")
ONLY_MEANS = "its latency is unknown, since only means over its list of inputs were stored: measure it again"
COLUMNS = (
    *KEY_COLUMNS,
    *("status", "reason", "accuracy", "step_ms", "step_ms_low", "step_ms_high"),
    *("speedup", "speedup_low", "speedup_high", "samples", "step_spread", *MEASURED),
    *(*COUNTS, "calls_captured", "graph_hash", "dtype_seen", *ERRORS, "reference", *PROFILED),
    *("hardware", "threads", "notes", "log", "source", "recompile_s", "proven"),
    *("samples_per_s", "tokens_per_s", "step_ms_p95", "step_ms_p99", "speedup_fp32"),
    *("speedup_fp32_low", "speedup_fp32_high", "paired", "step_ms_mean", "page_faults_per_step", *WORK),
    *("quality", "quality_measure", *OF_TOKENS, *OF_ARTIFACTS),
    *("devices", "parallel", "collectives_per_step", "scaling_efficiency"),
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


def add_times(result: Result, timed: list[Record]) -> None:
    result.replicates = [each for each in timed if not unequal_terms(each, timed[0])]
    if len(result.replicates) < len(timed):
        left_out = count(len(timed) - len(result.replicates), "replicate")
        result.notes.append(f"{left_out} left out: other hardware, thread count or weights than the first")
    row = result.row
    row["step_ms"], row["step_ms_low"], row["step_ms_high"] = intervals.typical(result.values("step_ms"))
    row["samples"] = sum(len(each.samples_ms) for each in result.replicates)
    row.update(stats.tails(calls := result.calls_ms))
    if not calls:
        result.notes.append(ONLY_MEANS)
    if means := result.values("step_ms_mean"):
        row["step_ms_mean"] = statistics.geometric_mean(means)
    if None not in (faults := [each.metrics.get("page_faults_per_step") for each in result.replicates]):
        row["page_faults_per_step"] = statistics.median(fault or 0 for fault in faults)
    result.link = link_of(result.replicates)
    micro_batches = result.planned.spec.micro_batches if result.planned.spec else 1
    row["samples_per_s"] = 1000 * micro_batches * result.cell.batch_size / result.cost_ms or None
    if result.planned.spec and (tokens := result.planned.spec.model.get("new_tokens")):
        row["tokens_per_s"] = tokens * row["samples_per_s"]
    row["step_spread"] = stats.spread(timed[0].samples_ms)
    row.update(
        {
            name: statistics.median(values)
            for name in (*MEASURED, "recompile_s", *OF_TOKENS, *OF_ARTIFACTS)
            if (values := result.values(name))
        }
    )


def result_of(planned: PlannedCell, slots: list[Slot], absent: bool = False) -> Result:
    row: Row = {**planned.cell._asdict(), "status": "skipped", "reason": planned.reason}
    row["batch_size"] = planned.cell.batch_size or None
    if not planned.spec:
        return Result(planned, row, Record("skipped", planned.reason))
    records = [slot.outcome_or_missing() for slot in slots]
    slot, record = max(zip(slots, records, strict=True), key=lambda pair: severity(pair[1]))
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
        add_times(result, records)
    return result


def collect(run: Run) -> list[Result]:
    results = [
        result_of(
            planned, run.slots(planned.spec) if planned.spec else [], planned.shard in run.plan.absent_shards
        )
        for planned in run.plan.cells
    ]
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
