"""Finds which dropout a step applies, and takes it away for checks that need the same answer twice."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from benchgrid.worker.seeding import seed_everything

# Above zero, so that the kernels are those of real dropout; so small that nothing is dropped.
NEGLIGIBLE_RATE = 1e-30
RATE_NAME = re.compile(r"dropout|drop_?(prob|rate|path)|pdrop|layerdrop")
# A function's kind of dropout, and its rate's position and name among the arguments.
FUNCTIONS = {
    "dropout": ("dropout", 1, "p"),
    "dropout_": ("in-place dropout", 1, "p"),
    **{f"dropout{rank}d": ("channel dropout", 1, "p") for rank in (1, 2, 3)},
    **dict.fromkeys(("alpha_dropout", "feature_alpha_dropout"), ("alpha dropout", 1, "p")),
    "scaled_dot_product_attention": ("attention dropout", 4, "dropout_p"),
    "multi_head_attention_forward": ("attention dropout", 10, "dropout_p"),
    "bernoulli_": ("a Bernoulli mask", 1, "p"),
}


class DropoutCalls(TorchFunctionMode):
    """Notes each kind and rate, with the number of elements that it was given. For eager only."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[tuple[str, float], int] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if known := FUNCTIONS.get(getattr(function, "__name__", "")):
            kind, position, name = known
            rate = args[position] if len(args) > position else kwargs.get(name)
            active = kwargs.get(
                "training", kwargs.get("train", args[2:3] != (False,) if position == 1 else True)
            )
            if kind == "dropout" and kwargs.get("inplace"):
                kind = "in-place dropout"
            if active and args and isinstance(rate, float) and 0 < rate < 1:
                key = kind, 1 - rate if "Bernoulli" in kind else rate
                self.seen[key] = self.seen.get(key, 0) + args[0].numel()
        return function(*args, **kwargs)


class MasksOfSeed(TorchFunctionMode):
    """Makes dropout follow this seed, even in a model that sets its own during the step. For eager only."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed

    def __enter__(self) -> Any:
        seed_everything(self.seed)
        return super().__enter__()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in FUNCTIONS and torch.initial_seed() != self.seed:
            seed_everything(self.seed)
        return function(*args, **(kwargs or {}))


def rates_in(module: torch.nn.Module) -> list[tuple[torch.nn.Module, str, float]]:
    return [
        (layer, name, value)
        for layer in module.modules()
        for name, value in vars(layer).items()
        if RATE_NAME.search(name) or (name == "p" and re.search("Drop|Depth", type(layer).__name__))
        if layer.training and type(value) is float and 0 < value < 1
    ]


@contextlib.contextmanager
def dropout_at(rate: float, module: torch.nn.Module) -> Iterator[None]:
    rates, real = rates_in(module), torch.nn.functional.dropout

    def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        return real(input, min(p, rate), training, inplace)

    for layer, name, _ in rates:
        setattr(layer, name, rate)
    torch.nn.functional.dropout = dropout
    try:
        yield
    finally:
        torch.nn.functional.dropout = real
        for layer, name, value in rates:
            setattr(layer, name, value)
