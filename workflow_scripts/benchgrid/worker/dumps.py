"""Writes the graphs and outputs that `dump` asks for."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import torch

from benchgrid.worker.backends.compiler import Compiler
from benchgrid.worker.tensors import dense
from benchgrid.worker.trees import named_leaves


def dump(kinds: list[str], compiler: Compiler, result: Any, folder: Path) -> None:
    """Writes the kinds that this backend has."""
    texts: dict[str, list[str]] = {}
    if "fx" in kinds:
        texts |= {"fx_captured_{}.py": compiler.captured, "fx_lowered_{}.txt": compiler.lowered}
    if "hlo" in kinds:
        texts["hlo_{}.txt"] = [path.read_text() for path in compiler.hlo_files]
    if "stablehlo" in kinds:
        texts["stablehlo_{}.mlir"] = compiler.stablehlo
    for pattern, graphs in texts.items():
        for index, text in enumerate(graphs):
            (folder / pattern.format(index)).write_text(text)
    if "inductor" in kinds:
        for index, path in enumerate(compiler.generated_files()):
            shutil.copyfile(path, folder / f"inductor_{index}.py")
    if "outputs" in kinds:
        leaves = named_leaves(result, "output")
        outputs = {name: dense(leaf) if isinstance(leaf, torch.Tensor) else leaf for name, leaf in leaves}
        torch.save(outputs, folder / "outputs.pt")
