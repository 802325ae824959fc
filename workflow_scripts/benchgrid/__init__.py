"""Proven benchmarks of PyTorch models across backends, precisions and devices."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# A cell's process imports this file too, and may have none of our dependencies.


def load(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A run as the rows of its results.csv; or a history, with `time`, `label`, `commit` and `reused` too."""
    from benchgrid.analysis.frames import load_frame

    return load_frame(Path(path).expanduser())


def snakefile() -> str:
    """For another workflow's `module` statement."""
    from benchgrid.core.packaged import WORKFLOW

    return str(WORKFLOW / "Snakefile")
