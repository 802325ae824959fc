"""What a run's table held before this call, for the cells that are about to be measured again."""

import csv
from contextlib import suppress
from pathlib import Path

from benchgrid.core.cell import Cell
from benchgrid.core.errors import UsageError
from benchgrid.core.files import unguard
from benchgrid.core.run import Run
from benchgrid.core.typed_json import Json
from benchgrid.report.reruns import FIGURES, WORDS


def earlier_figures(root: Path) -> dict[Cell, Json]:
    """With the folder of each one's reference."""
    found: dict[Cell, Json] = {}
    with suppress(OSError, ValueError, KeyError, TypeError, csv.Error, UsageError):
        specs = {each.cell: each.spec for each in Run.open(root).plan.cells}
        with open(root / "results.csv", newline="", encoding="utf-8") as file:
            for stored in csv.DictReader(file):
                row = {name: unguard(text) for name, text in stored.items()}
                cell = Cell.of({**row, "batch_size": int(row["batch_size"] or 0)})
                if (spec := specs.get(cell)) and row["status"] != "missing":
                    found[cell] = {name: row[name] for name in WORDS if row[name]} | {
                        "reference": spec.reference
                    }
                    found[cell] |= {name: float(row[name]) for name in FIGURES if row[name]}
    return found
