"""The CSV files of PyTorch's benchmark runner: their rows, their words, and their use as a baseline."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from benchgrid.baselines.csvfile import OPENING_QUOTE, QUOTED, number, split
from benchgrid.baselines.table import Baseline, BaselineRow, Values
from benchgrid.core.cell import Cell
from benchgrid.core.errors import UsageError, suggest
from benchgrid.core.files import read_text, unguard

OUTCOMES: dict[str, Values] = {
    "pass": {"status": "ok", "accuracy": "pass"},
    "pass_due_to_skip": {"status": "ok"},
    "fail_accuracy": {"status": "ok", "accuracy": "fail"},
    "eager_two_runs_differ": {"status": "ok", "accuracy": "nondeterministic"},
    "oom": {"status": "oom"},
    "timeout": {"status": "timeout"},
    "infra_error": {"status": "crash"},
}
RAISED = re.compile(r"fail_to_(run|load)|run_fail|run_oom|error")
PRECISION_WORDS = {
    "amp_bf16": "amp",
    "amp_fp16": "amp_fp16",
    "amp": "amp",
    "bfloat16": "bf16",
    "bf16": "bf16",
}
PRECISION_WORDS |= {"float16": "fp16", "fp16": "fp16", "float32": "fp32", "fp32": "fp32"}
WORDS_IN_NAMES = {
    "suite": {"torchbench": "torchbench", "huggingface": "huggingface", "timm": "timm"},
    "backend": {"dynamo_eager": "dynamo_eager", "aot_inductor": "aot_inductor", "aot_eager": "aot_eager"}
    | {name: name for name in ("inductor", "openxla", "lazy", "eager")},
    "mode": {"training": "train", "train": "train", "inference": "eval", "eval": "eval"},
    "precision": PRECISION_WORDS,
    "variant": {"with_cudagraphs": "cudagraphs", "no_cudagraphs": "base"}
    | {
        name: name
        for name in ("max_autotune", "freezing", "channels_last", "dynamic", "fullgraph", "cudagraphs")
    },
}
Line = tuple[int, dict[str, str]]


def told_by_name(path: Path) -> dict[str, str]:
    """These files say what they are about only in their names."""
    name = f"_{re.sub(r'[^a-z0-9]+', '_', path.stem.casefold())}_"
    found = {
        axis: next((value for word, value in words.items() if f"_{word}_" in name), None)
        for axis, words in WORDS_IN_NAMES.items()
    }
    return {axis: value for axis, value in found.items() if value}


def read_table(
    path: Path, most_lines: int | None = None, notices: list[str] | None = None
) -> tuple[list[str], list[Line]]:
    """The columns, and each row with its line number. No columns if no line names `name`.

    With `notices`, a last row that is cut short is named there and left out. `most_lines` reads no row.
    """
    columns: list[str] = []
    rows, delimiter = [], ","
    lines = re.split(r"\r\n|\r|\n", read_text(path).rstrip("\r\n"))
    for line_number, line in enumerate(lines[:most_lines], 1):
        if not columns:
            delimiter = max(",;\t", key=line.count)
        fields = split(line[:100_000], delimiter)
        names = [re.sub(r"[\s-]+", "_", each.lstrip("# ").casefold()) for each in fields]
        if not columns:
            columns = names if "name" in names else []
        elif most_lines or not any(fields) or fields[0].startswith("#") or names == columns:
            continue
        elif (problem := problem_with(line, fields, columns, delimiter)) is None:
            rows.append((line_number, dict(zip(columns, map(unguard, fields), strict=False))))
        elif notices is not None and rows and line_number == len(lines) and len(fields) < len(columns):
            notices.append(f"{path}, line {line_number}: the last row is cut short, and is left out.")
        else:
            raise UsageError(f"{path}, line {line_number}: {problem}")
    return columns, rows


def problem_with(line: str, fields: list[str], columns: list[str], delimiter: str) -> str | None:
    named = len(columns) - next(index for index, name in enumerate(reversed(columns)) if name)
    if OPENING_QUOTE.search(QUOTED.sub("x", line)):
        return "a quotation mark is never closed. Close it, or delete it."
    if len(fields) < named:
        return f"{len(fields)} fields under {named} columns. Complete the row, or delete it."
    if any(fields[len(columns) :]):
        fix = (
            "Write numbers with a decimal point and no thousands separator"
            if delimiter == ","
            else "Correct the row"
        )
        return f"{len(fields)} fields under {named} columns. {fix}."
    return None


def outcome_columns(columns: list[str]) -> dict[str, str | None]:
    """With the precision that each is about, where the file has one column for each."""
    if "model" in columns:
        return {}
    if "accuracy" in columns:
        return {"accuracy": None}
    return {name: PRECISION_WORDS[name] for name in columns if name in PRECISION_WORDS}


def is_pytorchs(path: Path) -> bool:
    return path.is_file() and bool(outcome_columns(read_table(path, most_lines=100)[0]))


def outcome_of(row: dict[str, str], column: str) -> Values:
    """Raises ValueError for a word that the runner does not write."""
    word = row.get(column, "").casefold()
    if word not in OUTCOMES and not RAISED.search(word):
        raise ValueError(
            f"unknown {column} '{row.get(column, '')}'. {suggest(word, [*OUTCOMES, 'fail_to_run'])}"
        )
    values = dict(OUTCOMES.get(word, {"status": "error"}))
    # A model that never ran has 0 here.
    if "accuracy" in values and row.get("graph_breaks"):
        values["graph_breaks"] = number(row["graph_breaks"], "graph_breaks")
    return values


@dataclass
class PytorchBaseline(Baseline):
    """Its rows are by model and precision, and speak of every device, variant, env and batch size."""

    scope: dict[str, str] = field(default_factory=dict)

    def covers(self, cell: Cell) -> bool:
        return all(getattr(cell, axis) == value for axis, value in self.scope.items())

    def rows_for(self, cell: Cell) -> list[BaselineRow]:
        keys = ((cell.model.casefold(), precision) for precision in (cell.precision, ""))
        return [self.rows[key] for key in keys if key in self.rows and self.covers(cell)]


def read_pytorch_baseline(path: Path) -> PytorchBaseline | None:
    """None if the file is of another kind."""
    if not is_pytorchs(path):
        return None
    columns, rows = read_table(path)
    outcomes = outcome_columns(columns)
    told = {axis: value for axis, value in told_by_name(path).items() if axis not in ("suite", "variant")}
    baseline = PytorchBaseline(scope={"backend": "inductor", **told})
    for line, row in rows:
        for column, precision in outcomes.items():
            key = (row.get("name", "").casefold(), precision or "")
            try:
                baseline.rows[key] = BaselineRow(key, outcome_of(row, column), line=line)
            except ValueError as problem:
                raise UsageError(f"{path}, line {line}: {problem}") from None
    return baseline
