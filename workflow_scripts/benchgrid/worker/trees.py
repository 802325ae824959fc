"""Walks the nests that models take and give: tuples, lists, dicts, and objects of any class."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

DEEPEST = 12
SCALARS = (np.generic, int, float, complex, str)
# What these hold is code or the model itself, and no value that a step takes or gives.
OPAQUE = (
    torch.nn.Module,
    torch.optim.Optimizer,
    type,
    types.ModuleType,
    types.FunctionType,
    types.MethodType,
)


def is_instance_of_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def map_tensors(convert: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return convert(value)
    if isinstance(value, (tuple, list)):
        items = [map_tensors(convert, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping):
        mapped = {key: map_tensors(convert, item) for key, item in value.items()}
        # Such as transformers' outputs, whose items are read as attributes too.
        return type(value)(**mapped) if is_instance_of_dataclass(value) else mapped
    if is_instance_of_dataclass(value):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, map_tensors(convert, getattr(value, field.name)))
    return value


def attributes_of(value: Any) -> dict[str, Any]:
    """Private ones and slots too. No `__getattr__` of the object's own is run."""
    found = {}
    for base in type(value).__mro__:
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(member, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[name] = member.__get__(value)
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    return found


def children_of(value: Any) -> list[tuple[str, Any]]:
    """Each under the suffix that reaches it, such as `[0]` or `.logits`."""
    if isinstance(value, (tuple, list, deque)):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, Mapping):
        return [(f".{key}", item) for key, item in value.items()]
    if value is None or isinstance(value, OPAQUE):
        return []
    fields = dataclasses.fields(value) if is_instance_of_dataclass(value) else ()
    attributes = {
        **{field.name: getattr(value, field.name, None) for field in fields},
        **attributes_of(value),
    }
    return [(f".{name}", item) for name, item in attributes.items()]


def named_leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Every tensor, array, number and string, under a name such as `output.logits[0]`.

    Numbers and strings in private attributes are left out: they are bookkeeping, such as ids and times.
    """
    seen_in_private: dict[int, Any] = {}

    def walk(value: Any, name: str, depth: int, private: bool) -> Iterator[tuple[str, Any]]:
        if isinstance(value, (torch.Tensor, np.ndarray, *SCALARS)):
            if not (private and isinstance(value, SCALARS)):
                yield name, value
        elif depth < DEEPEST and not (private and id(value) in seen_in_private):
            if private:  # such attributes often lead back to their owner
                seen_in_private[id(value)] = value
            hides = not isinstance(value, Mapping)
            for suffix, child in children_of(value):
                yield from walk(child, name + suffix, depth + 1, private or (hides and suffix[:2] == "._"))

    return walk(value, name, 0, False)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in named_leaves(value, "") if isinstance(leaf, torch.Tensor)]
