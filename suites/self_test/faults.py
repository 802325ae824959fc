"""Backends of torch.compile with one fault each, which `benchgrid doctor --prove` must catch."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

Compiled = Callable[..., Any]


def wrong(graph: GraphModule, examples: list[Tensor]) -> Compiled:
    return lambda *inputs: [each * 1.1 for each in graph(*inputs)]


def stale(graph: GraphModule, examples: list[Tensor]) -> Compiled:
    """It gives its first answer for ever."""
    first: list[Tensor] = []

    def run(*inputs: Tensor) -> list[Tensor]:
        first[:] = first or graph(*inputs)
        return [each.clone() for each in first]

    return run


def in_bf16(graph: GraphModule, examples: list[Tensor]) -> Compiled:
    return lambda *inputs: [each.float() for each in graph(*(each.to(torch.bfloat16) for each in inputs))]


def slow(graph: GraphModule, examples: list[Tensor]) -> Compiled:
    def run(*inputs: Tensor) -> Any:
        time.sleep(0.02)
        return graph(*inputs)

    return run
