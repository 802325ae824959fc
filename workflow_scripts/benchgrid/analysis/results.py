"""One row for each cell of the plan, whatever became of it."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from benchgrid.core import stats
from benchgrid.core.cell import BASE_VARIANT, KEY_COLUMNS, Cell
from benchgrid.core.files import write_csv
from benchgrid.core.record import ACCURACIES, COUNTS, Record, outcome_word, times_count
from benchgrid.core.run import PlannedCell, Run, Slot
from benchgrid.core.spec import includes
from benchgrid.core.text import count
from benchgrid.launch import intervals

MEASURED = ("compile_s", "peak_mem_mb", "startup_s", "xla_compile_s", "xla_execute_ms")
PROFILED = ("cpu_total_s", "cpu_per_step_s", "device_total_s", "device_per_step_s")
ERRORS = ("error", "eager_error", "error_vs_eager")
COLUMNS = (
    *KEY_COLUMNS,
    *("status", "reason", "accuracy", "step_ms", "step_ms_low", "step_ms_high"),
    *("speedup", "speedup_low", "speedup_high", "samples", "step_spread", *MEASURED),
    *(*COUNTS, "calls_captured", "graph_hash", "dtype_seen", *ERRORS, "reference", *PROFILED),
    *("hardware", "threads", "notes", "log", "source", "recompile_s", "proven"),
    *("samples_per_s", "tokens_per_s", "step_ms_p95", "step_ms_p99", "speedup_fp32"),
)
TEXT_COLUMNS = (
    *(*KEY_COLUMNS[:-1], "status", "reason", "accuracy", "graph_hash", "dtype_seen", "reference"),
    *("hardware", "notes", "log", "source", "proven"),
)
TERMS = {
    "hardware": "the hardware differs",
    "threads": "thread counts differ",
    "checksum": "weights or inputs differ",
}
Row = dict[str, Any]


@dataclass
class Result:
    planned: PlannedCell
    row: Row
    record: Record
    """The replicate that decided the status."""
    replicates: list[Record] = field(default_factory=list)
    """Those whose times count."""
    notes: list[str] = field(default_factory=list)
    recheck_slots: list[Slot] = field(default_factory=list)

    @cached_property
    def rechecks(self) -> list[Record]:
        return measured_since(self.recheck_slots, self.replicates)

    @property
    def cell(self) -> Cell:
        return self.planned.cell

    @property
    def sound(self) -> bool:
        return self.row["status"] == "ok" and self.row.get("accuracy") in (None, "pass")

    @property
    def outcome(self) -> str:
        """One word for it."""
        return outcome_word(self.row["status"], self.row.get("accuracy"))

    @property
    def table_row(self) -> Row:
        return {**self.row, "notes": " | ".join(self.notes) or None}

    def values(self, metric: str) -> list[float]:
        return cost_values(self.replicates, metric)


def cost_values(records: list[Record], metric: str) -> list[float]:
    """One for each process."""
    if metric == "step_ms":
        # An imported record keeps the statistic of its own tool.
        return [each.step_ms or statistics.median(each.samples_ms) for each in records]
    return [value for each in records if (value := each.metrics.get(metric))]


def measured_since(slots: list[Slot], records: list[Record]) -> list[Record]:
    latest = max((record.ended for record in records), default="")
    return [
        each for each in map(Slot.outcome_or_missing, slots) if times_count(each) and each.ended >= latest
    ]


def severity(record: Record) -> tuple[int, int, int]:
    order = ("ok", "invalid", "missing")
    status = order.index(record.status) if record.status in order else len(order)
    accuracy = ACCURACIES.index(record.accuracy.verdict if record.accuracy else "pass")
    return status, accuracy, record.metrics.get("graph_breaks") or 0


def unequal_terms(one: Record, other: Record, terms: Iterable[str] = TERMS) -> str | None:
    name = next((name for name in terms if getattr(one, name) != getattr(other, name)), None)
    return name and f"{TERMS[name]} ({getattr(one, name)} and {getattr(other, name)})"


def add_times(result: Result, timed: list[Record]) -> None:
    result.replicates = [each for each in timed if not unequal_terms(each, timed[0])]
    if len(result.replicates) < len(timed):
        left_out = count(len(timed) - len(result.replicates), "replicate")
        result.notes.append(f"{left_out} left out: other hardware, thread count or weights than the first")
    row = result.row
    row["step_ms"], row["step_ms_low"], row["step_ms_high"] = intervals.typical(result.values("step_ms"))
    samples = sorted(ms for each in result.replicates for ms in each.samples_ms)
    row["samples"] = len(samples)
    for name, share in stats.TAILS.items():
        if len(samples) >= stats.samples_for_tail(share):
            row[name] = samples[math.ceil(round(len(samples) * share, 6)) - 1]
    row["samples_per_s"] = 1000 * result.cell.batch_size / row["step_ms"] or None
    if result.planned.spec and (tokens := result.planned.spec.model.get("new_tokens")):
        row["tokens_per_s"] = tokens * row["samples_per_s"]
    row["step_spread"] = stats.spread(timed[0].samples_ms)
    row.update(
        {
            name: statistics.median(values)
            for name in (*MEASURED, "recompile_s")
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
    result = Result(planned, row, record)
    if absent:
        row["reason"] = f"shard {planned.shard} is absent"
    if not record.finished:
        return result
    # A reused record may hold more than this run asks for. The row must not depend on that.
    level, metrics = planned.spec.measure, record.metrics
    accuracy = record.accuracy if includes(level, "accuracy") else None
    row.update({name: metrics.get(name) for name in (*COUNTS, "calls_captured", "graph_hash", "dtype_seen")})
    row.update({name: metrics.get(name) for name in PROFILED if "profile" in planned.spec.extras})
    row.update({name: accuracy and getattr(accuracy, name) for name in (*ERRORS, "reference")})
    row.update(accuracy=accuracy and accuracy.verdict, hardware=record.hardware, threads=record.threads)
    row["reason"] = "; ".join(filter(None, [record.reason, accuracy.reason if accuracy else ""]))
    proofs = [proof.holds for each in records for proof in each.proofs.values()]
    row["proven"] = str(bool(proofs) and all(proofs)).lower()
    if record.speedup and row["accuracy"] != "fail":
        row["speedup"] = record.speedup  # imported, without the time of its base
    result.notes = list(dict.fromkeys(note for each in records for note in each.notes))
    if level == "time" and all(map(times_count, records)):
        add_times(result, records)
    return result


def add_speedups(results: list[Result], over: str) -> None:
    timed = {result.cell: result for result in results if result.replicates}
    planned = {result.cell for result in results if result.planned.spec}
    for cell, result in timed.items():
        plain = timed.get(cell._replace(backend="eager", precision="fp32", variant=BASE_VARIANT))
        if plain and not unequal_terms(result.replicates[0], plain.replicates[0], ("hardware", "threads")):
            result.row["speedup_fp32"] = plain.row["step_ms"] / result.row["step_ms"]
        twin = cell._replace(backend=over)
        base = timed.get(twin if twin in planned else twin._replace(variant=BASE_VARIANT))
        if base is None:
            continue
        if difference := unequal_terms(result.replicates[0], base.replicates[0]):
            result.notes.append(f"no speed-up over {over}: {difference}")
            continue
        ratio = (
            stats.Estimate(1.0)
            if base is result
            else intervals.ratio(base.values("step_ms"), result.values("step_ms"))
        )
        result.row["speedup"], result.row["speedup_low"], result.row["speedup_high"] = ratio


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


def write_results(path: Path, results: list[Result]) -> None:
    write_csv(path, COLUMNS, (result.table_row for result in results), digits_for(results))
