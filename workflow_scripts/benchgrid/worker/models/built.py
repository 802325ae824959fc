"""A model as its source gives it, before any cast or move."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from benchgrid.core.pickles import objects_behind
from benchgrid.worker.models.counterparts import Counterparts


class Built(NamedTuple):
    module: torch.nn.Module
    inputs: Any
    """A tensor, a tuple or a dict of keyword arguments; or a list of those, which a step cycles through."""
    labels: Any = None
    """For the loss. For a list of inputs, a list."""
    step: Callable[[torch.nn.Module, Any], Any] | None = None
    """Takes the place of calling the module."""
    loss: Callable[..., torch.Tensor] | None = None
    owner: Any = None
    """TorchBench's object for the model, which holds its train step."""
    needs_grad: bool = False
    only_rounded: bool = False
    """Whether quantised weights stay floats, as in a reference, so that no kernel under test runs."""
    moved: int = 0
    """How many of its tensors were moved from a constant initial value."""
    counterparts: Counterparts | None = None
    rewrite_s: float = 0
    """These two are of a module that a rewrite has put in the model's place."""
    traffic: Any = None
    """The entry's `Traffic`."""
    edges: list[int] | None = None
    """The lengths to which the cell's checked process padded its requests."""


def classifier(module: torch.nn.Module, shape: list[int], classes: int, batch_size: int) -> Built:
    images = torch.randn(batch_size, *shape)
    return Built(module, images, torch.randint(classes, (batch_size,)) if classes else None)


class Function(torch.nn.Module):
    """A plain function as a module. It holds the modules that the function uses, so that they are cast."""

    def __init__(self, function: Callable[..., Any], original: torch.nn.Module | None) -> None:
        super().__init__()
        self.function, self.original = function, original
        used = {id(each): each for each in objects_behind(function) if isinstance(each, torch.nn.Module)}
        self.used = torch.nn.ModuleList(used.values())
        self.training = not used or any(each.training for each in used.values())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def as_module(model: Callable[..., Any], original: torch.nn.Module | None = None) -> torch.nn.Module:
    return model if isinstance(model, torch.nn.Module) else Function(model, original)
