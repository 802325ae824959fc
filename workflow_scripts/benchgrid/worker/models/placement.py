"""Puts a module at its precision and on its device."""

from __future__ import annotations

import functools
import re
import types
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch

from benchgrid.core.errors import suggest
from benchgrid.core.precisions import Precision
from benchgrid.core.spec import Spec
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
    module: torch.nn.Module, patterns: list[str], key: str = "keep_fp32", is_rewritten: bool = False
) -> list[torch.nn.Module]:
    """By name, as in `named_modules`, or by class. Of nested matches, only the outer one."""
    if not patterns:
        return []
    named = {
        name: (name.removeprefix("original.") if is_rewritten else name, type(layer).__name__)
        for name, layer in module.named_modules()
        if name
    }
    chosen: set[str] = set()
    for pattern in patterns:
        found = {name for name, words in named.items() if any(fnmatchcase(word, pattern) for word in words)}
        if not (found or is_rewritten):  # a rewrite may have replaced them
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


def layers_kept_in_fp32(module: torch.nn.Module, spec: Spec, precision: Precision) -> list[torch.nn.Module]:
    kept = layers_matching(module, spec.model.get("keep_fp32", []), is_rewritten=bool(spec.variant.rewrite))
    return kept if precision.autocast or precision.dtype in ("bfloat16", "float16") else []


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


class EntryPoint(NamedTuple):
    """A method that a step calls, of the model or of one of its layers."""

    layer: torch.nn.Module
    name: str


def compile_in_place(module: torch.nn.Module, compiled: Callable[[Any], Any]) -> None:
    """So that a method such as generate() reaches it. As a bound method, so that a deep copy runs itself."""
    if "forward" in vars(module):
        module.forward = compiled(module.forward)
    else:
        module.forward = types.MethodType(compiled(type(module).forward), module)


def renamed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Dynamo counts recompiles by a function's code, which all layers of a class would share."""

    @functools.wraps(function, assigned=(), updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__name__ = re.sub(r"\W", "_", name)
    call.__code__ = call.__code__.replace(co_name=call.__name__)  # type: ignore[attr-defined]
    return call


def compile_entry_points(
    module: torch.nn.Module, entry_points: list[EntryPoint], compiled: Callable[[Any], Any]
) -> None:
    """And the module's own forward."""
    paths = {layer: path for path, layer in module.named_modules(prefix="model")}
    compile_in_place(module, compiled)
    for layer, name in entry_points:
        if (layer, name) != (module, "forward"):
            is_own = name in vars(layer)
            function = compiled(
                renamed(getattr(layer if is_own else type(layer), name), f"{paths[layer]}.{name}")
            )
            # Another compiled method may call this one, and Dynamo would then lose a bound method's `self`.
            setattr(layer, name, function if is_own else functools.partial(function, layer))


def cast_module(
    module: torch.nn.Module, cast: Callable[[torch.Tensor], torch.Tensor], kept: list[torch.nn.Module]
) -> None:
    spared = {id(tensor) for layer in kept for tensor in (*layer.parameters(), *layer.buffers())}
    module._apply(lambda tensor: floats_as(torch.float32, tensor) if id(tensor) in spared else cast(tensor))
