"""Builds a suite's entry on the CPU, the same in every process."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import random
import re
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchgrid.core.spec import Spec
from benchgrid.worker.libraries import LIBRARIES, Built
from benchgrid.worker.trees import tensors_in

# Above zero, so that dropout's kernels still run and are timed; so small that nothing is dropped.
HARMLESS_RATE = 1e-30
RATE_NAME = re.compile(r"dropout|drop_?(prob|rate|path)|pdrop|layerdrop")


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@functools.cache
def import_file(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))  # it may import its neighbours
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "benchgrid_models"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From source: cached bytecode misses an edit that keeps the file's size and second.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def resolve(target: str, folder: str | None = None) -> Any:
    """The object named by `file.py:name` or `package.module:name`."""
    source, _, name = target.rpartition(":")
    if folder and folder not in sys.path:
        sys.path.insert(0, folder)
    module = import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    return functools.reduce(getattr, name.split("."), module)


def from_factory(entry: dict[str, Any], batch_size: int, seed: int) -> Built:
    seed_everything(seed)
    factory = resolve(entry["factory"], entry["folder"])
    seed_everything(seed)  # again, since the import draws its numbers the first time only
    made = factory(batch_size, **entry["args"])
    if not (isinstance(made, (tuple, list)) and len(made) == 2 and isinstance(made[0], torch.nn.Module)):
        raise TypeError(f"the factory must return (module, inputs), and it returned {type(made).__name__}")
    if isinstance(made[1], list):
        raise TypeError("the factory's inputs must be a tensor, a tuple or a dict, not a list")
    return Built(*made)


def disarm_dropout(module: torch.nn.Module) -> None:
    """Backends draw different random numbers, so a step that drops anything could not be checked."""
    for layer in module.modules():
        for name, value in list(vars(layer).items()):
            is_rate = RATE_NAME.search(name) or (
                name == "p" and re.search("Drop|Depth", type(layer).__name__)
            )
            if is_rate and type(value) is float and 0 < value < 1:
                setattr(layer, name, HARMLESS_RATE)
    dropout = torch.nn.functional.dropout
    if dropout.__module__ != __name__:

        def harmless(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
            return dropout(input, min(p, HARMLESS_RATE), training, inplace)

        torch.nn.functional.dropout = harmless


def build_model(spec: Spec) -> Built:
    entry, cell = spec.model, spec.cell
    if entry.get("factory"):
        built = from_factory(entry, cell.batch_size, spec.seed)
    else:
        library = next(name for name in LIBRARIES if entry.get(name))
        importlib.import_module(library)
        seed_everything(spec.seed)
        built = LIBRARIES[library](entry, cell.batch_size, cell.mode)
    built.module.train(cell.mode == "train")
    if cell.mode == "train":
        disarm_dropout(built.module)
    return built


def checksum(built: Built) -> str:
    """Of weights and inputs before any cast. Equal terms means equal checksums."""
    value = 0
    for tensor in [*built.module.parameters(), *built.module.buffers(), *tensors_in(built[1:])]:
        if not torch.nn.parameter.is_lazy(tensor):
            value = zlib.crc32(dense(tensor).reshape(-1).view(torch.uint8).numpy(), value)
    return f"{value:08x}"


def dense(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu()
    if tensor.is_nested:
        return tensor.to_padded_tensor(0.0)
    plain = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return plain.resolve_conj().clone(memory_format=torch.contiguous_format)
