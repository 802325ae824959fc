"""Whether stored JSON has the types that the dataclass made from it declares."""

from __future__ import annotations

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable
from typing import Any

Check = Callable[[Any], bool]


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def is_time(value: Any) -> bool:
    return is_number(value) and 0 <= value < math.inf


@functools.cache
def checks_of_fields(cls: Any) -> list[tuple[str, Check]]:
    return [(name, check_for(hint)) for name, hint in typing.get_type_hints(cls).items()]


def is_instance_with_typed_fields(cls: Any, value: Any) -> bool:
    """The fields' checks are made only now, since a type may hold itself."""
    checks = checks_of_fields(cls)
    return type(value) is cls and all(check(getattr(value, name)) for name, check in checks)


@functools.cache
def check_for(hint: Any) -> Check:
    """Only the pipeline's Python calls this: a cell's may be too old to evaluate our annotations."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return lambda value: True
    if hint is float:
        return is_number
    if origin in (typing.Union, types.UnionType):
        choices = list(map(check_for, arguments))
        return lambda value: any(check(value) for check in choices)
    if origin in (list, tuple):  # JSON has only lists
        item = check_for(arguments[0])
        return lambda value: type(value) in (list, tuple) and all(map(item, value))
    if origin is dict:
        item = check_for(arguments[1])
        return lambda value: type(value) is dict and all(map(item, value.values()))
    if dataclasses.is_dataclass(hint) or hasattr(hint, "_fields"):
        return functools.partial(is_instance_with_typed_fields, hint)
    return lambda value: isinstance(value, hint) and (type(value) is not bool or hint is bool)


def is_well_typed(instance: Any) -> bool:
    return check_for(typing.cast(Any, type(instance)))(instance)


def has_types(data: dict[str, Any], **hints: Any) -> bool:
    """For a part that stays a dict. A key may be absent."""
    return all(check_for(hint)(data[name]) for name, hint in hints.items() if name in data)
