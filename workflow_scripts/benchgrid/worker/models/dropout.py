"""Makes a train step deterministic, while its dropout kernels still run."""

from __future__ import annotations

import re
from typing import Any

import torch

# Above zero, so that dropout's kernels still run and are timed; so small that nothing is dropped.
NEGLIGIBLE_RATE = 1e-30
RATE_NAME = re.compile(r"dropout|drop_?(prob|rate|path)|pdrop|layerdrop")


def make_dropout_negligible(module: torch.nn.Module) -> None:
    """Backends draw different random numbers, so a step that drops anything could not be checked."""
    for layer in module.modules():
        for name, value in list(vars(layer).items()):
            is_rate = RATE_NAME.search(name) or (
                name == "p" and re.search("Drop|Depth", type(layer).__name__)
            )
            if is_rate and type(value) is float and 0 < value < 1:
                setattr(layer, name, NEGLIGIBLE_RATE)
    dropout = torch.nn.functional.dropout
    if dropout.__module__ != __name__:

        def negligible_dropout(
            input: Any, p: float = 0.5, training: bool = True, inplace: bool = False
        ) -> Any:
            return dropout(input, min(p, NEGLIGIBLE_RATE), training, inplace)

        torch.nn.functional.dropout = negligible_dropout
