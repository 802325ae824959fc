"""The performance and accuracy CSVs of PyTorch's runner, and its database's JSON, in and out."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchgrid.analysis.result import Result, unequal_terms
from benchgrid.baselines.pytorch_csv import Line, outcome_columns, outcome_of, told_by_name
from benchgrid.core.cell import BASE_VARIANT, CURRENT_ENV, Cell
from benchgrid.core.errors import UsageError
from benchgrid.core.record import Record
from benchgrid.core.record_parts import Accuracy, OtherTool
from benchgrid.core.typed_json import Json
from benchgrid.formats.imported import UNKNOWN_SIZE, Imported, is_a_check, is_figure

TOOL = "PyTorch's runner"
UNLESS_TOLD = {"suite": "imported", "mode": "eval", "backend": "inductor", "precision": "default"}
PERFORMANCE = (
    "dev",
    "name",
    "batch_size",
    "speedup",
    "abs_latency",
    "compilation_latency",
    "compression_ratio",
)
ACCURACY = (
    *("dev", "name", "batch_size", "accuracy", "calls_captured", "unique_graphs", "graph_breaks"),
    *("unique_graph_breaks", "recompiles"),
)
COUNTED = ("batch_size", "unique_graphs", "calls_captured")
FIGURES = (*COUNTED, "speedup", "abs_latency", "compilation_latency", "dynamo_peak_mem")
GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
MODE_WORDS = {"eval": "inference", "train": "training"}
DTYPE_WORDS = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
ACCURACY_WORDS = {"pass": "pass", "fail": "fail_accuracy", "nondeterministic": "eager_two_runs_differ"}
ACCURACY_WORDS |= {"eager_failed": "eager_fail_to_run"}


def with_decimal_points(path: Path, rows: list[Line]) -> list[Line]:
    """1.024 and 1,024 may be about a thousand, or about one. The file's other numbers say which."""
    texts = [row[column] for _, row in rows for column in FIGURES if row.get(column)]
    plain = [text for text in texts if not GROUPED.fullmatch(text)]
    marks = {found[1] for text in plain if (found := re.fullmatch(r"\d*([.,])\d+([eE][-+]?\d+)?", text))} or {
        "."
    }
    for line, row in rows:
        for column in (column for column in FIGURES if row.get(column)):
            if (found := GROUPED.fullmatch(row[column])) and (column in COUNTED or marks != {found[1]}):
                fix = "Write it with no thousands separator."
                raise UsageError(f"{path}, line {line}: {column} '{row[column]}' is ambiguous. {fix}")
            row[column] = row[column].replace(",", ".")
    return rows


def figure(row: dict[str, str], column: str) -> float | None:
    """A zero is the runner's word for a failure."""
    try:
        value = float(row.get(column) or "0")
    except ValueError:
        raise ValueError(f"{column} '{row[column]}' is not a number. Correct it.") from None
    if column in COUNTED and is_figure(value) and not value.is_integer():
        raise ValueError(f"{column} '{row[column]}' is not a whole number. Correct it.")
    return value if is_figure(value) else None


def timing_record(row: dict[str, str]) -> Record:
    if not (speedup := figure(row, "speedup")):
        return Record("error", "the runner wrote a row of zeros", imported=OtherTool("time"))
    peak_gb = figure(row, "dynamo_peak_mem")
    metrics = {
        "compile_s": figure(row, "compilation_latency"),
        "peak_mem_mb": peak_gb and peak_gb * 1e9 / 2**20,
    }
    samples = list(filter(None, [figure(row, "abs_latency")]))
    return Record("ok", samples_ms=samples, metrics=metrics, imported=OtherTool("time", speedup=speedup))


def accuracy_record(row: dict[str, str], column: str) -> Record:
    values, said = outcome_of(row, column), f"{TOOL} says {row[column]}"
    record = Record(
        values["status"], "" if values["status"] == "ok" else said, imported=OtherTool("accuracy")
    )
    if verdict := values.get("accuracy"):
        record.accuracy = Accuracy(verdict, "" if verdict == "pass" else said)
        counts = {"graphs": figure(row, "unique_graphs"), "calls_captured": figure(row, "calls_captured")}
        record.metrics = {"graph_breaks": values.get("graph_breaks"), **counts}
    return record


def read_pytorch(
    path: Path, columns: list[str], rows: list[Line], given: dict[str, str], runs: dict[Any, Imported]
) -> Iterator[str]:
    """All files of one suite and device make one run. Yields notices."""
    told = {**told_by_name(path), **given}
    if assumed := [f"--{axis} {value}" for axis, value in UNLESS_TOLD.items() if axis not in told]:
        yield f"{path.name} does not say all in its name, so it is read as with {' '.join(assumed)}."
    axes, outcomes = {**UNLESS_TOLD, **told}, outcome_columns(columns)
    time = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    for line, row in with_decimal_points(path, rows):
        device = row.get("dev") or given.get("device", "cuda")
        run = runs.setdefault((axes["suite"], device), Imported(TOOL, time, device, "eager"))
        try:
            if not row.get("name"):
                raise ValueError("name is empty. Fill it in, or delete the row.")
            # Accuracy is checked at a smaller size than is timed, and belongs to the same row.
            size = int(figure(row, "batch_size") or UNKNOWN_SIZE)
            records = {precision: accuracy_record(row, column) for column, precision in outcomes.items()}
            for precision, record in (records or {None: timing_record(row)}).items():
                keys = (axes["suite"], row["name"], axes["mode"], device, axes["backend"])
                rest = (
                    precision or axes["precision"],
                    row.get("tag") or told.get("variant", BASE_VARIANT),
                    CURRENT_ENV,
                )
                run.add(Cell(*keys, *rest, UNKNOWN_SIZE if is_a_check(record) else size), record, path)
        except ValueError as problem:
            raise UsageError(f"{path}, line {line}: {problem}") from None


def accuracy_word(result: Result) -> str:
    if result.row.status == "ok":
        return ACCURACY_WORDS.get(result.row.accuracy or "", "pass_due_to_skip")
    return {"oom": "OOM", "timeout": "timeout"}.get(result.row.status, "fail_to_run")


def speedup_over_eager(result: Result, eager: Result | None) -> float | None:
    """Whatever the run's own speed-ups are over."""
    if result.withheld or (result.link and result.link.control == result.cell._replace(backend="eager")):
        return result.link and result.link.speedup.value
    if eager and eager.replicates and result.replicates:
        alike = not unequal_terms(eager.replicates[0], result.replicates[0])
        return (eager.row.step_ms or 0) / (result.row.step_ms or 1) if alike else None
    return result.row.speedup if result.record.imported and result.record.imported.speedup else None


def runner_row(result: Result, eager: Result | None) -> Json:
    """In that format a failure is a row of zeros."""
    row = result.row
    memories = [each.row.peak_mem_mb if each else None for each in (eager, result)]
    figures = {
        "speedup": speedup_over_eager(result, eager),
        "abs_latency": row.step_ms,
        "compilation_latency": row.compile_s,
        "compression_ratio": memories[0] and memories[1] and memories[0] / memories[1],
        "unique_graphs": row.graphs,
        "unique_graph_breaks": row.graph_breaks,
        **{name: row[name] for name in ("calls_captured", "graph_breaks", "recompiles")},
    }
    names = {"dev": result.cell.device, "name": result.cell.model, "batch_size": result.cell.batch_size}
    return {
        **names,
        "accuracy": accuracy_word(result),
        **{name: value or 0 for name, value in figures.items()},
    }


def file_stem(cell: Cell) -> str:
    words = [
        cell.backend,
        cell.variant if cell.variant != BASE_VARIANT else "",
        cell.env if cell.env != CURRENT_ENV else "",
    ]
    words += [cell.suite, DTYPE_WORDS.get(cell.precision, cell.precision), MODE_WORDS[cell.mode], cell.device]
    return "_".join(filter(None, words))


def database_entries(result: Result, row: Json) -> Iterator[dict[str, Any]]:
    """What was not measured has no entry."""
    cell = result.cell
    extra = {name: getattr(cell, name) for name in ("device", "batch_size", "variant", "env")}
    dtype = DTYPE_WORDS.get(cell.precision, cell.precision)
    head = {
        "benchmark": {
            "name": "benchgrid",
            "mode": MODE_WORDS[cell.mode],
            "dtype": dtype,
            "extra_info": extra,
        },
        "model": {"name": cell.model, "type": "OSS model", "backend": cell.backend, "origins": [cell.suite]},
    }
    yield {**head, "metric": {"name": "accuracy", "extra_info": {"benchmark_values": [row["accuracy"]]}}}
    for name in (*PERFORMANCE[3:], *ACCURACY[4:]):
        if row[name] or vars(result.row).get(name) == 0:
            yield {**head, "metric": {"name": name, "benchmark_values": [row[name]]}}
