"""Keeps bytecode on the host for an env that has none and can get none, as in many containers."""

from __future__ import annotations

import importlib.util
import os
import sys
from pathlib import Path

from benchgrid.core.host import host_folder


def compiles_at_every_import(package: str) -> bool:
    spec = importlib.util.find_spec(package)
    if not (spec and spec.origin and spec.cached) or os.path.exists(spec.cached):
        return False
    return sys.dont_write_bytecode or not os.access(sys.pycache_prefix or Path(spec.origin).parent, os.W_OK)


def keep_bytecode_for(package: str) -> None:
    if compiles_at_every_import(package):
        sys.pycache_prefix, sys.dont_write_bytecode = str(host_folder() / "bytecode"), False
        # Inductor's compile workers import torch too.
        os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
