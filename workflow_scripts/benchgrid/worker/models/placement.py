"""Puts a module at its precision and on its device."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import torch

from benchgrid.core.errors import suggest
from benchgrid.worker.trees import map_tensors


def move_keeping_ties(module: torch.nn.Module, device: torch.device) -> None:
    """Moving to XLA makes new parameters, which unties shared weights and so changes the model."""
    places: dict[int, list[tuple[torch.nn.Module, str]]] = {}
    for layer in module.modules():
        for name, parameter in layer.named_parameters(recurse=False, remove_duplicate=False):
            places.setdefault(id(parameter), []).append((layer, name))
    module.to(device)
    for first, *others in places.values():
        for layer, name in others:
            setattr(layer, name, getattr(*first))


def layers_matching(
    module: torch.nn.Module, patterns: list[str], key: str = "keep_fp32"
) -> list[torch.nn.Module]:
    """By name, as in `named_modules`, or by class. Of nested matches, only the outer one."""
    if not patterns:
        return []
    named = {name: (name, type(layer).__name__) for name, layer in module.named_modules() if name}
    chosen: set[str] = set()
    for pattern in patterns:
        found = {name for name, words in named.items() if any(fnmatchcase(word, pattern) for word in words)}
        if not found:
            hint = suggest(pattern, [word for words in named.values() for word in words])
            raise ValueError(f"{key}: no module's name or class matches '{pattern}'. {hint}")
        chosen |= found
    # A layer that shares a weight with one of these has it in fp32 too.
    weights = {
        id(weight)
        for name in chosen
        if key == "keep_fp32"
        for weight in module.get_submodule(name).parameters()
    }
    chosen |= {name for name in named if weights & set(map(id, module.get_submodule(name).parameters(False)))}
    outer = [name for name in chosen if not any(name.startswith(f"{other}.") for other in chosen)]
    return [module.get_submodule(name) for name in sorted(outer)]


def floats_as(dtype: torch.dtype, value: Any) -> Any:
    return map_tensors(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, value)


def run_in_fp32(layer: torch.nn.Module, outside: torch.dtype, device_type: str) -> None:
    forward = layer.forward

    @functools.wraps(forward)
    def in_fp32(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(device_type, enabled=False):
            output = forward(*floats_as(torch.float32, args), **floats_as(torch.float32, kwargs))
        return floats_as(outside, output)

    layer.forward = in_fp32


def compile_in_place(module: torch.nn.Module, compiled: Callable[[Any], Any]) -> None:
    """So that a method such as generate() reaches it. As a bound method, so that a deep copy runs itself."""
    if "forward" in vars(module):
        module.forward = compiled(module.forward)
    else:
        module.forward = types.MethodType(compiled(type(module).forward), module)


def cast_module(
    module: torch.nn.Module, cast: Callable[[torch.Tensor], torch.Tensor], kept: list[torch.nn.Module]
) -> None:
    spared = {id(tensor) for layer in kept for tensor in (*layer.parameters(), *layer.buffers())}
    module._apply(lambda tensor: floats_as(torch.float32, tensor) if id(tensor) in spared else cast(tensor))
