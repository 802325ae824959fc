"""Moves the weights and statistics that are still at a constant initial value.

A gain of 1 and a bias of 0 do nothing, so a backend that never read them would give the right answer.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from benchgrid.worker.tensors import is_plain

# A constant moves by up to this share of itself, and a zero by this share of what its layer gives.
SHARE = 0.2
# As a layer scale of 1e-6 is, which hides its whole branch.
NEARLY_ZERO = 0.01
OF_A_NORM = ("weight", "bias", "running_mean", "running_var")
# By a layer's class: about the mean square that it leaves of a signal of size 1. A gate halves a SiLU's.
MEAN_SQUARES = {"ReLU|GELU|Mish|[Ss]wish": 0.5, "SiLU": 0.35, "[Ss]igmoid": 0.175}


@contextlib.contextmanager
def noting_loaded_modules() -> Iterator[list[torch.nn.Module]]:
    """Those that are given a state dict meanwhile."""
    loaded: list[torch.nn.Module] = []
    load = torch.nn.Module.load_state_dict

    @functools.wraps(load)
    def noted(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        loaded.append(module)
        return load(module, *args, **kwargs)

    torch.nn.Module.load_state_dict = noted
    try:
        yield loaded
    finally:
        torch.nn.Module.load_state_dict = load


def is_norm(layer: torch.nn.Module) -> bool:
    has_statistics = "running_var" in dict(layer.named_buffers(recurse=False))
    return has_statistics or ("Norm" in type(layer).__name__ and not any(True for _ in layer.children()))


def weights_of(layer: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Not its other buffers or what is frozen, which may be masks, caches or real constants."""
    found = {name: each for name, each in layer.named_parameters(recurse=False) if each.requires_grad}
    if is_norm(layer):
        held = [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]
        found |= {name: each for name, each in held if name in OF_A_NORM}
    return {
        name: t.detach() for name, t in found.items() if is_plain(t) and t.is_floating_point() and t.numel()
    }


def constant_of(tensor: torch.Tensor) -> float | None:
    flat = tensor.reshape(-1)
    first = flat[0].item()
    if len(flat) == 1:
        return first if first in (0, 1) else None
    return first if math.isfinite(first) and (flat[:64] == first).all() and (flat == first).all() else None


def output_size(layer: torch.nn.Module | None, outputs: int) -> float | None:
    """Of a product or convolution with so many outputs, for inputs of size 1.

    It is rounded to about a twentieth, so that no order of summation makes two processes differ.
    """
    weight = dict(layer.named_parameters(recurse=False)).get("weight") if layer is not None else None
    if weight is None or not (is_plain(weight) and weight.is_floating_point()):
        return None
    if weight.dim() < 2 or outputs not in weight.shape[:2]:
        return None
    size = torch.linalg.vector_norm(weight.detach().reshape(-1)[: 2**16], dtype=torch.float64).item()
    size *= math.sqrt(weight.numel() / min(weight.numel(), 2**16) / outputs)
    return 2 ** (round(16 * math.log2(size)) / 16) if 0 < size < math.inf else None


class Before(NamedTuple):
    """The last layer with weights that was registered so far."""

    layer: torch.nn.Module | None = None
    mean_square: float = 1
    """Of its input. An activation that is no layer is not seen, so the signal may shrink, but not grow."""


def centre_and_width(
    name: str, tensor: torch.Tensor, value: float, layer: torch.nn.Module, before: Before
) -> tuple[float, float]:
    if name.startswith("running_") and (size := output_size(before.layer, tensor.numel())):
        # About as training would leave them. With a variance of 1, the signal fades in many fresh
        # networks to a billionth, and the moved biases would then be all of the answer.
        variance = size**2 * before.mean_square
        return (variance, SHARE * variance) if name == "running_var" else (value, SHARE * math.sqrt(variance))
    if abs(value) >= NEARLY_ZERO:
        return value, SHARE * value
    if tensor.dim() > 1:
        inputs = tensor[0].numel() if name.endswith("weight") else tensor.shape[-1]
        width = SHARE / math.sqrt(inputs)
    else:
        width = SHARE * (output_size(layer, tensor.numel()) or 1)
    # One that had a sign keeps it, and a single number gets one, in case its root is taken.
    return (math.copysign(width, value), SHARE * width) if value or tensor.numel() == 1 else (0, width)


def move_initial_values(module: torch.nn.Module, loaded: list[torch.nn.Module]) -> int:
    """Returns how many tensors it moved. It leaves what was loaded, and all of a model that was trained."""
    spared = {id(layer) for each in loaded for layer in each.modules()}
    layers = [(path, layer, weights_of(layer)) for path, layer in module.named_modules()]
    of_norms = [each for _, layer, held in layers if is_norm(layer) for each in held.values()]
    if of_norms and all(constant_of(each) is None for each in of_norms):
        return 0
    moved, before, mean_square = 0, Before(), 1.0
    for path, layer, held in layers:
        for name, tensor in held.items() if id(layer) not in spared else ():
            if (value := constant_of(tensor)) is not None:
                centre, width = centre_and_width(name, tensor, value, layer, before)
                # RandomState's stream is frozen across numpy versions, and takes nothing from the model's.
                noise = np.random.RandomState(zlib.crc32(f"{path}.{name}".encode())).uniform(
                    -1, 1, tensor.numel()
                )
                tensor.copy_(torch.from_numpy(centre + width * noise).view(tensor.shape))
                moved += 1
        if any(True for _ in layer.parameters(recurse=False)):
            before, mean_square = Before(layer, mean_square), 1
        elif not any(True for _ in layer.children()):
            kind = type(layer).__name__
            mean_square = next(
                (left for kinds, left in MEAN_SQUARES.items() if re.search(kinds, kind)), mean_square
            )
    return moved
