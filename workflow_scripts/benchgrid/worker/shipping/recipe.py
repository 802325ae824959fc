"""Pickles a model at its precision, for a folder that runs it in eager or under torch.compile."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import mmap
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from benchgrid.core.redaction import inherited_credentials
from benchgrid.core.secrets import KNOWN
from benchgrid.worker.models.inputs import map_inputs
from benchgrid.worker.models.placement import EntryPoint, compile_entry_points
from benchgrid.worker.models.traffic import Tensors, flat
from benchgrid.worker.workloads.base import Workload

FILE = "model.pt"


class NotShippedError(Exception):
    pass


def prepared(
    module: torch.nn.Module,
    step: Callable[..., Any] | None,
    entry_points: list[EntryPoint],
    call: tuple[Any, tuple[Any, ...], dict[str, Any]],
    autocast: tuple[str, torch.dtype] | None,
    compiled: Callable[[Any], Any] | None,
) -> Callable[[Tensors], Tensors]:
    """`call` has each tensor's place among the inputs in its stead. load.py gives the last argument."""
    if step and compiled:
        compile_entry_points(module, entry_points, compiled)
    forward = compiled(module) if compiled and not step else module

    def run(tensors: Tensors) -> Tensors:
        inputs, args, kwargs = map_inputs(lambda place: tensors[int(place)], call)
        with torch.autocast(*autocast) if autocast else contextlib.nullcontext():
            return flat(step(module, inputs) if step else forward(*args, **kwargs))

    return run


def modules_that_are_not_installed() -> Iterator[ModuleType]:
    """Ours and the user's. Whoever loads the folder has only the libraries."""
    libraries = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        is_installed = (
            not file or not os.path.isabs(file) or file.startswith(libraries) or "-packages/" in file
        )
        if (name == "benchgrid" or not is_installed) and module.__name__ == name:
            yield module


def refuse_secrets_in(path: Path) -> None:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        secrets = (*inherited_credentials(), *KNOWN.values())
        held = [name for name, value in secrets if len(value) >= 6 and content.find(os.fsencode(value)) >= 0]
    if held:
        raise NotShippedError(f"the model holds the value of {held[0]}, which may be a secret")


def write_recipe(workload: Workload, path: Path) -> None:
    """Before a compiler has touched the module."""
    if not importlib.util.find_spec("cloudpickle"):
        raise NotShippedError("its env lacks cloudpickle")
    import cloudpickle

    batch, precision = workload.batches[0], workload.spec.precision_row
    places = {id(tensor): place for place, tensor in enumerate(flat((batch.args, batch.kwargs)))}
    call = map_inputs(lambda each: torch.tensor(places[id(each)]), (batch.inputs, batch.args, batch.kwargs))
    autocast = precision.autocast and (workload.device.handle.type, getattr(torch, precision.autocast))
    recipe = functools.partial(
        prepared, workload.module, workload.own_step, workload.entry_points, call, autocast or None
    )
    modules = list(modules_that_are_not_installed())
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        torch.save(recipe, path, pickle_module=cloudpickle)
        refuse_secrets_in(path)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
