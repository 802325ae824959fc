"""The files in which one stage hands its findings to the next."""

import json
from pathlib import Path
from typing import Any

from benchgrid.analysis.aggregate import Aggregate
from benchgrid.analysis.diff import Diff
from benchgrid.analysis.result import Result
from benchgrid.core.cell import Cell
from benchgrid.core.checksums import note_written
from benchgrid.core.files import write_atomically, written_atomically
from benchgrid.core.run import Run
from benchgrid.core.typed_json import dumped, loaded, parsed
from benchgrid.pipeline.outputs import AGGREGATE, JUDGED


def line_of(kind: type, value: Any) -> bytes:
    return json.dumps(dumped(kind, value), default=str).encode() + b"\n"


def write_aggregate(root: Path, aggregate: Aggregate) -> None:
    """A line for each result, and a last one with all else."""
    with written_atomically(root / AGGREGATE) as file:
        file.writelines(line_of(Result, result) for result in aggregate.results)
        file.write(line_of(Aggregate, aggregate))
    note_written(root, [AGGREGATE])


def read_aggregate(run: Run) -> Aggregate:
    planned, results = {each.cell: each for each in run.plan.cells}, dict[Cell, Result]()
    with open(run.root / AGGREGATE, "rb") as file:
        for cell in planned:
            results[cell] = parsed(Result, loaded(next(file)), planned)
        return parsed(Aggregate, loaded(next(file)), results)


def write_judged(root: Path, diff: Diff) -> None:
    write_atomically(root / JUDGED, line_of(Diff, diff))
    note_written(root, [JUDGED])


def read_judged(run: Run) -> Diff:
    results = {result.cell: result for result in read_aggregate(run).results}
    return parsed(Diff, loaded((run.root / JUDGED).read_bytes()), results)
