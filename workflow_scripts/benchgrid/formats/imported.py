"""A run as another tool's file gives it."""

import math
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from benchgrid.core.cell import Cell
from benchgrid.core.errors import UsageError
from benchgrid.core.record import Record

# A failed row often gives no batch size.
UNKNOWN_SIZE = 0


def is_figure(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value) and value > 0


def is_a_check(record: Record) -> bool:
    return bool(record.imported and record.imported.tool_pass == "accuracy")


def joined(timing: Record | None, check: Record | None) -> Record:
    """One record of a cell's two passes. A failure of either stands for both."""
    passes = [each for each in (check, timing) if each]
    if failure := next((each for each in passes if each.status != "ok"), None):
        return failure
    if not (timing and check):
        return passes[0]
    return replace(
        timing,
        imported=timing.imported and replace(timing.imported, tool_pass="accuracy"),
        accuracy=check.accuracy or timing.accuracy,
        samples_ms=check.samples_ms or timing.samples_ms,
        notes=check.notes or timing.notes,
        metrics=check.metrics | timing.metrics,
    )


@dataclass
class Imported:
    tool: str
    time: datetime
    hardware: str
    speedup_over: str
    timings: dict[Cell, tuple[Path, Record]] = field(default_factory=dict)
    checks: dict[Cell, tuple[Path, Record]] = field(default_factory=dict)
    """Those tools time a cell in one pass, and check it in another."""
    repeats: int = 0

    def add(self, cell: Cell, record: Record, path: Path) -> None:
        """Of two rows of one file, the last counts. Two files must not speak of the same."""
        rows = self.checks if is_a_check(record) else self.timings
        if cell in rows and not rows[cell][0].samefile(path):
            fix = "Import them one at a time, each with its own --time, --backend or --precision."
            raise UsageError(f"{rows[cell][0]} and {path} both give {cell.model} on {cell.backend}. {fix}")
        self.repeats += cell in rows
        rows[cell] = path, record

    @cached_property
    def cells(self) -> dict[Cell, Record]:
        """A row with no batch size is about each size that its cell, or else its model, has in other rows."""
        sizes: dict[tuple[Any, ...], dict[int, None]] = {}
        for cell in (cell for cell in (*self.timings, *self.checks) if cell.batch_size):
            sizes.setdefault(cell[:-1], {})[cell.batch_size] = None
            sizes.setdefault(cell[:3], {cell.batch_size: None})

        def sized(rows: dict[Cell, tuple[Path, Record]]) -> dict[Cell, Record]:
            return {
                cell._replace(batch_size=size): record
                for cell, (_, record) in rows.items()
                for size in (
                    [cell.batch_size]
                    if cell.batch_size
                    else sizes.get(cell[:-1], sizes.get(cell[:3], [UNKNOWN_SIZE]))
                )
            }

        timings, checks = sized(self.timings), sized(self.checks)
        return {cell: joined(timings.get(cell), checks.get(cell)) for cell in timings | checks}
