"""The files in which `benchgrid.measure` hands Python objects to the cells."""

from __future__ import annotations

import sys
import types
from typing import Any

SUFFIX = ".pickle"


def is_pickled(target: str) -> bool:
    """Whether a function is named as `file.pickle:name`, and not by its source."""
    return target.rpartition(":")[0].endswith(SUFFIX)


def globals_of(module: str) -> dict[str, Any]:
    """For a notebook's or script's functions. Dynamo looks their globals up in the module that they name."""
    return vars(sys.modules.setdefault(module, types.ModuleType(module)))
