"""Flat dataclasses to and from JSON objects. Each has a field `unknown`, so that rewriting loses no key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]


def from_fields(cls: type[T], data: Mapping[str, Any]) -> T:
    """Raises TypeError if a field without a default is absent."""
    if "unknown" not in data:
        try:
            return cls(**data)  # the usual case, a dozen times for each record
        except TypeError:
            pass
    names = vars(cls)["__dataclass_fields__"]
    known = {name: value for name, value in data.items() if name in names and name != "unknown"}
    known["unknown"] = {name: value for name, value in data.items() if name not in known}
    return cls(**known)


def to_fields(instance: Any) -> Json:
    known = dict(vars(instance))
    unknown = known.pop("unknown")
    return {**known, **unknown}


def without_none(data: Json) -> Json:
    return {name: value for name, value in data.items() if value is not None}
