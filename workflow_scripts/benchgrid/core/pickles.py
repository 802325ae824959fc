"""The files in which `benchgrid.measure` hands Python objects to the cells."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

SUFFIX = ".pickle"
# Of functions that call functions.
DEEPEST = 2


def is_pickled(target: str) -> bool:
    """Whether a function is named as `file.pickle:name`, and not by its source."""
    return target.rpartition(":")[0].endswith(SUFFIX)


def globals_of(module: str) -> dict[str, Any]:
    """For a notebook's or script's functions. Dynamo looks their globals up in the module that they name."""
    return vars(sys.modules.setdefault(module, types.ModuleType(module)))


def import_also_from(folders: list[str]) -> None:
    sys.path[:0] = [each for each in folders if each not in sys.path]


def objects_behind(function: Any, depth: int = 0) -> Iterator[Any]:
    """What a function may reach by name: a method's object, its closure, its defaults and its globals."""
    found: list[Any] = []
    if isinstance(function, types.MethodType):
        found = [function.__self__]
    elif isinstance(function, functools.partial):
        found = [function.func, *function.args, *function.keywords.values()]
    elif isinstance(function, types.FunctionType):
        with contextlib.suppress(ValueError):  # a cell of its closure is empty
            named = inspect.getclosurevars(function)
            found = [*named.nonlocals.values(), *named.globals.values(), *(function.__defaults__ or ())]
    yield from found
    for each in found if depth < DEEPEST else ():
        yield from objects_behind(each, depth + 1)
