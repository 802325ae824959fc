"""Each cell's line through a history, for the page."""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchgrid.core.cell import Cell
from benchgrid.core.files import unguard

MOST_POINTS = 120
Point = dict[str, Any]


def lines_of(history: Path | None) -> dict[tuple[Cell, str], list[Point]]:
    """By cell and hardware: the last points, the oldest first."""
    lines: dict[tuple[Cell, str], list[Point]] = defaultdict(list)
    if not history or not (table := history / "model_trends.csv").exists():
        return lines
    with open(table, newline="", encoding="utf-8") as file:
        for stored in csv.DictReader(file):
            row = {name: unguard(text) for name, text in stored.items()}
            point: Point = {
                "when": f"{row['time'][:10]} {row['label']}".strip(),
                "speedup": float(row["speedup"]),
            }
            if row["step_change"]:
                point |= {"step": float(row["step_change"]), "why": row["what_changed"]}
            line = lines[Cell.of({**row, "batch_size": int(row["batch_size"])}), row["hardware"]]
            line[:] = [*line[1 - MOST_POINTS :], point]
    return lines
