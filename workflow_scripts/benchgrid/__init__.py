"""Proven benchmarks of PyTorch models across backends, precisions and devices."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Mapping

    import pandas as pd

    from benchgrid.api.answer import Answer

# A cell's process imports this file too, and may have none of our dependencies.


def measure(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    rewrites: Mapping[str, Any] | None = None,
    **keys: Any,
) -> Answer:
    """Checks and times a model, by default in eager and on Inductor, in processes of their own.

    `inputs` is a tensor, a tuple of arguments or a dict of keyword arguments. `labels` are for the loss in
    train. Each of `rewrites` is a function that is given a copy of the model and returns a faster one, or a
    ready module. The other keywords are the config's keys, such as `backends` and `precisions`.
    """
    from benchgrid.api.call import measure

    return measure(model, inputs, labels, {} if rewrites is None else rewrites, keys)


def load(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A run as the rows of its results.csv; or a history, with `time`, `label`, `commit` and `reused` too."""
    from benchgrid.analysis.frames import load_frame

    return load_frame(Path(path).expanduser())


def snakefile() -> str:
    """For another workflow's `module` statement."""
    from benchgrid.core.packaged import WORKFLOW

    return str(WORKFLOW / "Snakefile")
