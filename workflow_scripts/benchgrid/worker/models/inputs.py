"""Copies a model's inputs with other tensors in them, and keeps all else: types, and what is given twice."""

from __future__ import annotations

import contextlib
import copy
import types
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from benchgrid.worker.trees import attributes_of, tensors_in

Convert = Callable[[torch.Tensor], torch.Tensor]


def map_inputs(convert: Convert, value: Any, as_a_whole: Callable[[Any], Any] = lambda value: None) -> Any:
    """`as_a_whole` may give what takes an object's place. Otherwise the object is rebuilt from its parts."""
    done: dict[int, tuple[Any, Any]] = {}

    def visit(value: Any) -> Any:
        if id(value) not in done:
            done[id(value)] = value, value  # for a cycle
            done[id(value)] = value, rebuilt(value)
        return done[id(value)][1]

    def rebuilt(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return convert(value)
        if (whole := as_a_whole(value)) is not None:
            return whole
        if isinstance(value, deque):
            return deque(map(visit, value), value.maxlen)
        if isinstance(value, types.MappingProxyType):
            return types.MappingProxyType(visit(dict(value)))
        if isinstance(value, (tuple, list)):
            items = list(map(visit, value))
            return type(value)(*items) if hasattr(type(value), "_fields") else type(value)(items)
        if isinstance(value, dict):
            made = copy.copy(value)
            for key, item in value.items():
                made[key] = visit(item)
        elif tensors_in(value):
            try:
                made = object.__new__(type(value))  # copy.copy can loop in a class's own __getattr__
            except TypeError:
                made = copy.copy(value)
        else:
            return value
        for name, item in attributes_of(value).items():
            object.__setattr__(made, name, visit(item))
        return made

    return visit(value)


def place_inputs(
    value: Any, place: Convert, cast: Convert, dtype: torch.dtype | None, device: torch.device
) -> Any:
    """An object with a `.to()` of its own knows best which of its parts move."""

    def other_types(held: Any) -> list[torch.dtype]:
        return [tensor.dtype for tensor in tensors_in(held) if not tensor.is_floating_point()]

    def sent(held: Any, target: Any) -> Any:
        copied = map_inputs(lambda tensor: tensor, held)  # some change themselves, and give nothing back
        result = copied.to(target)
        return copied if result is None else result

    def by_its_own_method(held: Any) -> Any:
        if not callable(getattr(type(held), "to", None)):
            return None
        tensors = tensors_in(held)
        if dtype and (not tensors or any(t.is_floating_point() and t.dtype != dtype for t in tensors)):
            # Many take only a device, and some would cast their indices too.
            with contextlib.suppress(Exception):
                if other_types(tried := sent(held, dtype)) == other_types(held):
                    held = tried
        return sent(map_inputs(cast, held), device)

    return map_inputs(place, value, by_its_own_method)
