"""Every private API of torch and torch_xla that we use is called from this folder."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")
unavailable: set[str] = set()


def optional(read: Callable[..., Result]) -> Callable[..., Result | None]:
    """Another version of torch may lack the API. That costs a counter, never the cell."""

    @functools.wraps(read)
    def guarded(*args: Any, **kwargs: Any) -> Result | None:
        try:
            return read(*args, **kwargs)
        except Exception as error:
            name = f"{read.__module__.rpartition('.')[2]}.{read.__name__}"
            if name not in unavailable:
                unavailable.add(name)
                print(f"benchgrid: {name} is unavailable here: {error!r}", file=sys.stderr)
            return None

    return guarded
