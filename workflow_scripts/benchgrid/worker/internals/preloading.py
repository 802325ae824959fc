"""Imports ahead of time what a worker would import while it builds its model or starts its toolchain."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable

from benchgrid.worker.internals import xla

MODULES = {
    "dynamo": ["torch._dynamo"],
    "inductor": ["torch._inductor.compile_fx", "torch._inductor.codegen.cpp"],
    "inductor's libraries": ["sympy.physics.units", "sympy.tensor.tensor", "torch.utils.cpp_extension"],
    "torchvision": ["torchvision"],
    "timm": ["timm"],
    "transformers": ["transformers.modeling_utils"],
}


# What a process that preloads nothing spends in starting its toolchain, and so a part of `startup_s`.
toolchain_seconds: list[float] = []


def preload(name: str, clock: Callable[[], float]) -> None:
    start = clock()
    if name == "torch_xla":
        xla.load()
    for module in MODULES.get(name, ()):
        with contextlib.suppress(Exception):  # if the worker needs it, it fails there again
            importlib.import_module(module)
    if name.startswith("inductor"):
        toolchain_seconds.append(clock() - start)
