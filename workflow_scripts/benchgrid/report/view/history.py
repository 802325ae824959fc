"""A history's lines, from its two tables. Its runs are evenly spaced, and go by their labels."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchgrid.core.cell import Cell
from benchgrid.core.files import unguard
from benchgrid.core.text import count, one_line

MOST_POINTS = 120
FEWEST_RUNS = 2
LONGEST_NAME = 60
# Of an ISO time: to the day, the minute and the second.
TIME_LENGTHS = (10, 16, 19)
TableRow = dict[str, str]


class Point(NamedTuple):
    time: str
    label: str
    value: float
    step: str
    """The step change that begins here, if any."""


def run_names(runs: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """By time and label, in order: the label, with as much of the time as tells the runs apart."""
    runs = list(dict.fromkeys(runs))
    for length in (0, *TIME_LENGTHS):
        names = [
            f"{one_line(label, LONGEST_NAME)} {time[: length if label else length or 10].replace('T', ' ')}"
            for time, label in runs
        ]
        if len(set(names)) == len(runs):
            break
    return {run: name.strip() for run, name in zip(runs, names, strict=True)}


def step_text(row: Mapping[str, Any]) -> str:
    """Of a row of either table. A series' step is found over all its own models, which its line may lack."""
    models, shared = (float(row.get(name) or 0) for name in ("models", "shared_models"))
    over = "" if models in (0, shared) else f" over {count(int(models), 'model')}"
    return f"{float(row['step_change']) - 1:+.0%}{over}, with {row['what_changed']}"


def rows_of(table: Path) -> Iterator[TableRow]:
    if table.exists():
        with open(table, newline="", encoding="utf-8") as file:
            yield from ({name: unguard(text) for name, text in row.items()} for row in csv.DictReader(file))


def point_of(row: TableRow, column: str) -> Point:
    return Point(row["time"], row["label"], float(row[column]), step_text(row) if row["step_change"] else "")


def cell_lines(history: Path) -> dict[tuple[Cell, str], list[Point]]:
    """By cell and hardware: the last points, the oldest first."""
    lines: dict[tuple[Cell, str], list[Point]] = defaultdict(list)
    for row in rows_of(history / "model_trends.csv"):
        line = lines[Cell.of({**row, "batch_size": int(row["batch_size"])}), row["hardware"]]
        line[:] = [*line[1 - MOST_POINTS :], point_of(row, "speedup")]
    return {key: line for key, line in lines.items() if len(line) >= FEWEST_RUNS}


def movement(values: list[float], has_a_step: bool) -> tuple[bool, float]:
    """Lines with a step change rank first, and then those that moved most."""
    return has_a_step, math.log(max(values) / min(values))
