"""Walks the nests that models take and give: tuples, lists, dicts, dataclasses and caches."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

DEEPEST = 12


def is_instance_of_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def map_tensors(convert: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return convert(value)
    if isinstance(value, (tuple, list)):
        items = [map_tensors(convert, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping):
        return {key: map_tensors(convert, item) for key, item in value.items()}
    if is_instance_of_dataclass(value):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, map_tensors(convert, getattr(value, field.name)))
    return value


def named_leaves(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Every tensor, array, number and string, under a name such as `output.logits[0]`."""
    if isinstance(value, (torch.Tensor, np.ndarray, np.generic, int, float, complex, str)):
        yield name, value
        return
    children: list[tuple[str, Any]] = []
    if isinstance(value, (tuple, list)):
        children = [(f"[{index}]", item) for index, item in enumerate(value)]
    elif isinstance(value, Mapping):
        children = [(f".{key}", item) for key, item in value.items()]
    elif is_instance_of_dataclass(value):
        children = [(f".{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif hasattr(value, "__dict__") and not callable(value):
        children = [(f".{key}", item) for key, item in vars(value).items() if not key.startswith("_")]
    for suffix, child in children if depth < DEEPEST else []:
        yield from named_leaves(child, name + suffix, depth + 1)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in named_leaves(value, "") if isinstance(leaf, torch.Tensor)]
