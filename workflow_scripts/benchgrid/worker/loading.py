"""Imports a user's code by the name that their config or suite gives it."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import itertools
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.pickles import is_pickled
from benchgrid.worker.gc_pause import gc_paused


@functools.cache
def import_file(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))  # it may import its neighbours
    names = itertools.chain([path.stem], (f"benchgrid_models_{number}" for number in itertools.count()))
    name = next(each for each in names if each.isidentifier() and each not in sys.modules)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From source: cached bytecode misses an edit that keeps the file's size and second.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def import_source(source: str, folder: str | None = None) -> Any:
    """The module named by `file.py` or `package.module`."""
    if folder and folder not in sys.path:
        sys.path.insert(0, folder)
    if source in sys.modules:
        return importlib.import_module(source)
    with gc_paused():
        if source.endswith(".py"):
            return import_file(Path(folder or "", Path(source).expanduser()).absolute())
        return importlib.import_module(source)


def resolve(target: str, folder: str | None = None) -> Any:
    """The object named by `file.py:name`, `package.module:name` or `file.pickle:name`."""
    source, _, name = target.rpartition(":")
    if is_pickled(target):  # anew each time, since a model is cast in place
        return torch.load(Path(folder or "", source), map_location="cpu", weights_only=False)[name]
    return functools.reduce(getattr, name.split("."), import_source(source, folder))


def own_class(code: str) -> Any:
    """That which a row of core/ names, as `module:name` within worker/."""
    module, _, name = code.partition(":")
    return getattr(importlib.import_module(f"benchgrid.worker.{module}"), name)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    if not inspect.isroutine(function) and hasattr(function, "forward"):
        function = function.forward
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}
