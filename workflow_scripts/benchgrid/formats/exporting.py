"""`benchgrid export`: a run in the formats that existing dashboards and checkers read."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from benchgrid.analysis.result import Result
from benchgrid.core.backends import BACKENDS
from benchgrid.core.cell import BASE_VARIANT, CURRENT_ENV, Cell
from benchgrid.core.errors import UsageError
from benchgrid.core.files import write_atomically, write_csv, write_json
from benchgrid.core.text import count, slug
from benchgrid.formats.pytorch_runner import ACCURACY, PERFORMANCE, database_entries, file_stem, runner_row
from benchgrid.formats.xla_runner import xla_row


def grouped(results: list[Result], name: Callable[[Cell], str]) -> dict[str, list[Result]]:
    """Neither format has a column for all of our axes, so those go into the files' names."""
    groups = defaultdict(list)
    for result in results:
        groups[name(result.cell)].append(result)
    return groups


def plain(name: str) -> str:
    return "_".join(map(slug, name.split("_"))) if name.strip("_") == name else slug(name)


def export_xla(results: list[Result], folder: Path, hardware: str | None) -> Iterator[str]:
    def name(cell: Cell) -> str:
        rest = [word for word in (cell.variant, cell.env) if word not in (BASE_VARIANT, CURRENT_ENV)]
        return "_".join(["results", cell.precision, *rest])

    ended = max(result.record.origin.ended for result in results if result.record.origin.ended)
    usual = statistics.mode([each.row.hardware for each in results if each.row.hardware] or [""])
    timestamp = datetime.fromisoformat(ended).timestamp()
    for stem, some in grouped([each for each in results if each.cell.backend in BACKENDS], name).items():
        rows = (xla_row(each, timestamp, hardware or each.row.hardware or usual) for each in some)
        path = folder / f"{plain(stem)}.jsonl"
        write_atomically(path, "".join(json.dumps(row) + "\n" for row in rows))
        yield str(path)
    if others := sorted({each.cell.backend for each in results} - set(BACKENDS)):
        yield f"Note: pytorch/xla's format has no place for {', '.join(others)}."


def eager_twin(cell: Cell, by_cell: dict[Cell, Result]) -> Result | None:
    twin = cell._replace(backend="eager")
    return by_cell.get(twin) or by_cell.get(twin.in_variant(BASE_VARIANT))


def export(results: list[Result], formats: Sequence[str], folder: Path, hardware: str | None) -> list[str]:
    """Returns the files' paths, and notices."""
    results = [result for result in results if result.planned.spec]
    if not any(result.record.origin.ended for result in results):
        raise UsageError("this run has no record to export. Measure it first.")
    by_cell = {result.cell: result for result in results}
    rows = {cell: runner_row(each, eager_twin(cell, by_cell)) for cell, each in by_cell.items()}
    lines = list(export_xla(results, folder, hardware)) if "xla" in formats else []
    if "pytorch" in formats:
        # Its checkers look a model up by name, so a file may hold it once.
        several = max(Counter(cell[:-1] for cell in by_cell).values()) > 1
        for stem, some in grouped(
            results, lambda cell: file_stem(cell) + (f"_b{cell.batch_size}" if several else "")
        ).items():
            # A row of zeros means a failure, so a cell that ran and has no speed-up has no row there.
            timed = [
                each for each in some if rows[each.cell]["speedup"] or not (each.sound or each.replicates)
            ]
            tables = {"accuracy": (ACCURACY, some), "performance": (PERFORMANCE, timed)}
            for kind, (columns, cells) in tables.items():
                if kind == "accuracy" or any(rows[each.cell]["speedup"] for each in cells):
                    path = folder / f"{plain(stem)}_{kind}.csv"
                    write_csv(path, columns, (rows[each.cell] for each in cells))
                    lines.append(str(path))
        if left_out := sum(bool(each.replicates and not rows[each.cell]["speedup"]) for each in results):
            lines.append(
                f"Note: no performance row for {count(left_out, 'cell')} with no eager time beside it."
            )
    if "database" in formats:
        entries = [entry for cell, each in by_cell.items() for entry in database_entries(each, rows[cell])]
        write_json(folder / "benchmark_database.json", entries)
        lines.append(str(folder / "benchmark_database.json"))
    return lines
