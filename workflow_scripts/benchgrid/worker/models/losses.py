"""What a train step minimises."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from benchgrid.worker.loading import parameters_of
from benchgrid.worker.trees import tensors_in

Loss = Callable[[Any, Any, Any], torch.Tensor]


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def loss_of(output: Any, labels: torch.Tensor | None) -> torch.Tensor:
    own = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(own, torch.Tensor):
        return own.mean()
    found = [output] if isinstance(output, torch.Tensor) else tensors_in(output)
    tensors = [tensor for tensor in found if tensor.requires_grad]
    if not tensors:
        raise ValueError("no output depends on a trainable weight, so this model cannot train")
    if labels is not None and labels.is_floating_point():
        return torch.nn.functional.mse_loss(widened(tensors[0]), widened(labels).view_as(tensors[0]))
    if labels is not None:
        return torch.nn.functional.cross_entropy(widened(tensors[0]), labels)
    if len(tensors) == 1 and tensors[0].dim() == 0:
        return tensors[0]
    # Needs no target, has bounded gradients, and unlike a mean is not constant after a norm layer.
    return functools.reduce(torch.add, [widened(tensor).square().log1p().mean() for tensor in tensors])


def as_loss(function: Callable[..., torch.Tensor] | None) -> Loss:
    """A function of the output, the inputs and the labels, from one that takes only what it needs."""
    if function is None:
        return lambda output, inputs, labels: loss_of(output, labels)
    own = function() if isinstance(function, type) else function
    if sum(each.default is each.empty for each in parameters_of(own).values()) == 1:
        return lambda output, inputs, labels: own(output)
    return lambda output, inputs, labels: own(output, inputs if labels is None else labels)
