"""Builds a model of a TorchBench checkout through its own class, and writes nothing into the checkout."""

from __future__ import annotations

import functools
import importlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.record import OUT_OF_MEMORY
from benchgrid.core.text import one_line
from benchgrid.worker.internals.defaults import forget_default_device
from benchgrid.worker.loading import import_source
from benchgrid.worker.models.built import Built

LARGEST_COPY = 2**20
# These hold what torch keeps about an object, not what the model does.
OPAQUE = (torch.Tensor, torch.optim.Optimizer, torch.utils.data.DataLoader, torch.utils.data.Dataset, type)


class NotInstalledError(Exception):
    pass


def mirror_folder() -> Path:
    return Path(os.environ["BENCHGRID_SCRATCH"]) / "checkout"


def mirror(source: Path, target: Path, wanted: Path) -> None:
    """Real folders and small files wherever the model might write, and links to all else."""
    target.mkdir()
    for path in source.iterdir():
        on_the_way = path == wanted or path in wanted.parents or wanted in path.parents
        if path.is_dir() and (on_the_way or path.name in ("util", "data", ".data") or source.name == ".data"):
            mirror(path, target / path.name, wanted)
        elif path.is_file() and path.stat().st_size < LARGEST_COPY and source.parent.name != ".data":
            shutil.copyfile(path, target / path.name)
        elif path.name not in (".git", "__pycache__"):
            (target / path.name).symlink_to(path)


@functools.cache
def import_model(checkout: str, name: str) -> Any:
    folder = mirror_folder()
    shutil.rmtree(folder, ignore_errors=True)
    mirror(Path(checkout), folder, Path(checkout, "torchbenchmark", "models", name))
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    os.chdir(folder)
    return import_source(f"torchbenchmark.models.{name}").Model


def in_the_checkout(file: str, checkout: str) -> str:
    return file.replace(str(mirror_folder()), checkout, 1)


def construct(entry: dict[str, Any], batch_size: int, mode: str, device: str) -> Any:
    name = entry["torchbench"]
    try:
        model = import_model(entry["checkout"], name)
        size = None if getattr(model, "ALLOW_CUSTOMIZE_BSIZE", True) is False else batch_size
        # To TorchBench, fp32 means that it casts nothing.
        return model(test=mode, device=device, batch_size=size, extra_args=["--precision", "fp32"])
    except (ImportError, OSError, AssertionError) as error:
        said = one_line(in_the_checkout(str(error), entry["checkout"]), 170)
        about_files = any(word in said for word in ("exist", "find", "found", "install", "download"))
        if OUT_OF_MEMORY.search(said) or (isinstance(error, AssertionError) and not about_files):
            raise
        lacking = "a package" if isinstance(error, ImportError) else "a data set or weight file"
        fix = f"run `python install.py {name}` in the checkout, with the cell's env"
        raise NotInstalledError(f"{lacking} is missing ({said}): {fix}") from error
    finally:
        forget_default_device()


def attribute_dicts(value: Any, seen: set[int]) -> Iterator[dict[str, Any]]:
    """The attributes of the model's object, and of its modules and helper objects at any depth."""
    if id(value) in seen or isinstance(value, OPAQUE):
        return
    seen.add(id(value))
    if isinstance(value, torch.nn.Module) or type(value).__module__.startswith("torchbenchmark"):
        attributes = getattr(value, "__dict__", {})
        yield attributes
        for child in [*attributes.values(), *attributes.get("_modules", {}).values()]:
            yield from attribute_dicts(child, seen)


def trained_modules(owner: Any, main: torch.nn.Module) -> torch.nn.ModuleList:
    """With those that only the train step uses, such as a GAN's generator."""
    modules, covered = [main], set(map(id, main.modules()))
    for attributes in attribute_dicts(owner, set()):
        for value in attributes.values():
            if isinstance(value, torch.nn.Module) and covered.isdisjoint(map(id, value.modules())):
                modules.append(value)
                covered |= set(map(id, value.modules()))
    return torch.nn.ModuleList(modules)


def from_checkout(entry: dict[str, Any], batch_size: int, mode: str, device: str) -> Built:
    owner = construct(entry, batch_size, mode, device)
    metadata = owner.metadata or {}
    for switch in ("benchmark", "deterministic"):
        if f"{mode}_{switch}" in metadata:
            setattr(torch.backends.cudnn, switch, bool(metadata[f"{mode}_{switch}"]))
    module, inputs = owner.get_module()
    inputs = tuple(inputs) if isinstance(inputs, list) else inputs
    if mode == "train":
        module = trained_modules(owner, module)
    checks = importlib.import_module("torchbenchmark.util.env_check")
    needs_grad = entry["torchbench"] in getattr(checks, "USE_GRAD_IN_INFERENCE", ())
    return Built(module, inputs, owner=owner, needs_grad=needs_grad or metadata.get("eval_nograd") is False)
