"""Writes the graphs and outputs that `dump` asks for."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from benchgrid.worker.backends.base import Backend
from benchgrid.worker.tensors import dense
from benchgrid.worker.trees import named_leaves


def dump_graphs(backend: Backend, kinds: list[str], folder: Path) -> None:
    """Writes the kinds that this backend has."""
    for kind in kinds:
        for pattern, graphs in backend.dumps(kind).items():
            for index, text in enumerate(graphs):
                (folder / pattern.format(index)).write_text(text)


def dump_outputs(result: Any, folder: Path) -> None:
    leaves = named_leaves(result, "output")
    outputs = {name: dense(leaf) if isinstance(leaf, torch.Tensor) else leaf for name, leaf in leaves}
    torch.save(outputs, folder / "outputs.pt")
