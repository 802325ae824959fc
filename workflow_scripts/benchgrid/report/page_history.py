"""The lines of a run's history, as the page's charts take them."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from benchgrid.analysis.result import Result
from benchgrid.analysis.summary import Summary
from benchgrid.core.cell import Cell
from benchgrid.core.text import count
from benchgrid.report.view.figures import speedup_figure
from benchgrid.report.view.history import (
    FEWEST_RUNS,
    MOST_POINTS,
    Point,
    TableRow,
    movement,
    point_of,
    rows_of,
    run_names,
)
from benchgrid.report.view.series import series_name

# Any other cell's line is in its details.
MOST_MOVERS, LEAST_MOVEMENT = 48, 0.01
CellLines = dict[tuple[Cell, str], list[Point]]


def line_data(lines: dict[str, list[Point]]) -> dict[str, Any]:
    """A point is its run's number, its value, that in words, and any step change."""
    runs = sorted({(point.time, point.label) for line in lines.values() for point in line})[-MOST_POINTS:]
    numbers = {run: number for number, run in enumerate(runs)}
    points = {
        name: [
            [
                numbers[each.time, each.label],
                each.value,
                f"{speedup_figure(each.value)}×",
                each.step,
            ]
            for each in line
            if (each.time, each.label) in numbers
        ]
        for name, line in lines.items()
    }
    return {"runs": list(run_names(runs).values()), "lines": list(points.items())}


def setting_data(rows: list[TableRow], summary: list[Summary]) -> dict[str, Any]:
    lines, references, last = defaultdict(list), {}, rows[-1]
    for row in rows:
        name = series_name(row["backend"], row["variant"], row["env"])
        lines[name].append(point_of(row, "shared_geomean"))
        references[name] = "" if row["paired"] == "true" else row["reference"]
    setting, models = (last["mode"], last["precision"]), int(last["shared_models"])
    now = max((row.models for row in summary if (row.mode, row.precision) == setting), default=0)
    which = f"the {models} of this run's {now} models that most runs have"
    return {
        **line_data(lines),
        "mode": last["mode"],
        "precision": last["precision"],
        "over": which if models < now else count(models, "model"),
        "references": list(references.items()),
    }


def geomean_lines(history: Path, results: list[Result], summary: list[Summary]) -> list[dict[str, Any]]:
    """For each mode and precision of this run, on its hardware."""
    own = {(row.suite, row.device, row.mode, row.precision) for row in summary}
    hardware = {result.record.hardware for result in results}
    settings = defaultdict(list)
    for row in rows_of(history / "trends.csv"):
        setting = row["suite"], row["device"], row["mode"], row["precision"]
        if setting in own and row["hardware"] in hardware and row.get("shared_geomean"):
            settings[setting, row["hardware"], row["source"]].append(row)
    charts = [setting_data(rows, summary) for rows in settings.values()]
    return [each for each in charts if len(each["runs"]) >= FEWEST_RUNS]


def movers(lines: CellLines, results: list[Result]) -> list[dict[str, Any]]:
    """Of the cells that took turns with a control, if there are any: the others also move with the host."""
    any_is_paired, ranked = any(result.speedup_is_paired for result in results), []
    for number, result in enumerate(results):
        line = lines.get((result.cell, result.record.hardware))
        if line and result.speedup_is_paired == any_is_paired:
            moved = movement([each.value for each in line], any(each.step for each in line))
            ranked += [(moved, number, line)] if moved > (False, LEAST_MOVEMENT) else []
    ranked.sort(key=lambda each: each[0], reverse=True)
    return [{"cell": number, **line_data({"": line})} for _, number, line in ranked[:MOST_MOVERS]]
