"""What Dynamo does with our own functions when a model calls them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def run_while_tracing(function: Callable[..., None]) -> Callable[..., None]:
    """As `torch.compiler.assume_constant_result`, which would import Dynamo into every process."""
    marked: Any = function
    marked._dynamo_marked_constant = True
    return function
