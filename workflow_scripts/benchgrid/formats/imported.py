"""A run as another tool's file gives it."""

import math
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from benchgrid.core.cell import Cell
from benchgrid.core.record import Record

# A failed row often gives no batch size.
UNKNOWN_SIZE = 0


def is_figure(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value) and value > 0


@dataclass
class Imported:
    tool: str
    time: datetime
    hardware: str
    speedup_over: str
    cells: dict[Cell, Record] = field(default_factory=dict)
    repeats: int = 0

    def add(self, cell: Cell, record: Record) -> None:
        """A pass that timed a cell and one that checked it make one record. Of two alike, the last counts."""
        earlier = self.cells.get(cell)
        if earlier is None:
            self.cells[cell] = record
        elif earlier["pass"] == record["pass"]:
            self.cells[cell] = record
            self.repeats += 1
        else:
            timing, checking = (earlier, record) if record["pass"] == "accuracy" else (record, earlier)
            merged = {
                **checking,
                **timing,
                "metrics": checking.get("metrics", {}) | timing.get("metrics", {}),
            }
            failure = next((each for each in (checking, timing) if each["status"] != "ok"), None)
            self.cells[cell] = failure or merged

    def settle_sizes(self) -> None:
        """A row with no batch size is about the size that the model has in other rows."""
        sizes = {(cell.model, cell.mode): cell.batch_size for cell in self.cells if cell.batch_size}
        cells, self.cells = self.cells, {}
        for cell, record in cells.items():
            size = cell.batch_size or sizes.get((cell.model, cell.mode), UNKNOWN_SIZE)
            self.add(cell._replace(batch_size=size), record)
