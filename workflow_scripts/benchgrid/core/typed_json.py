"""Dataclasses to and from JSON. The worker may have no pydantic, so it only writes."""

from __future__ import annotations

import functools
import json
from typing import Any, TypeVar, cast

T = TypeVar("T")
Json = dict[str, Any]


@functools.cache
def adapter_for(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def loaded(content: bytes) -> Any:
    """As `json.loads`, but quicker, and equal short strings share their memory."""
    from pydantic_core import from_json

    try:
        return from_json(content)
    except ValueError:  # it refuses lone surrogates, as in a file's name that is not UTF-8
        return json.loads(content)


def parsed(kind: type[T], data: Any, context: Any = None) -> T:
    """Leaves out keys that it has no field for. Raises ValueError if a value is not of its field's type."""
    value: T = adapter_for(cast(Any, kind)).validate_python(data, context=context)
    return value


def dumped(kind: Any, value: Any) -> Any:
    return adapter_for(kind).dump_python(value, exclude_defaults=True)
