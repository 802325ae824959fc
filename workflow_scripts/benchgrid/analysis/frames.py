"""A run or a history as a DataFrame."""

from pathlib import Path

import pandas as pd

from benchgrid.analysis.history import read_points
from benchgrid.analysis.results import COLUMNS, TEXT_COLUMNS, collect
from benchgrid.core.errors import UsageError
from benchgrid.core.files import guard
from benchgrid.core.run import Run


def run_frame(root: Path) -> pd.DataFrame:
    rows = [result.table_row for result in collect(Run.open(root), condensed=True)]
    rows = [
        {name: guard(value) if type(value) is bool else value for name, value in row.items()} for row in rows
    ]
    frame = pd.DataFrame(rows, columns=list(COLUMNS))
    return frame.astype({name: float for name in COLUMNS if name not in (*TEXT_COLUMNS, "batch_size")})


def load_frame(path: Path) -> pd.DataFrame:
    folder = path.parent if path.name == "results.csv" else path
    if (folder / "plan.json").exists():
        return run_frame(folder)
    frames = [
        run_frame(point.folder).assign(
            time=pd.Timestamp(point.time),
            label=point.label,
            commit=point.commit,
            reused=[row["reused"] for row in point.rows],
        )
        for point in read_points(folder)
    ]
    if not frames:
        raise UsageError(f"{path} is neither a run nor a history. Name a folder such as results/torchbench.")
    return pd.concat(frames, ignore_index=True)
