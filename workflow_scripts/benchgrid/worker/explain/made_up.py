"""Inputs like a graph's real ones, as expressions that a script can hold."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import torch

from benchgrid.core.findings import NORMAL
from benchgrid.worker.checks.sketch import MASK_BELOW
from benchgrid.worker.explain.graph import Graph, in_the_role_of, span_of
from benchgrid.worker.tensors import dense

SMALL = 4
# Sizes up to this are mostly those of a convolution's kernel, or equal to some other argument by chance.
LARGEST_KEPT = 7


def sizes_to_shrink(graph: Graph) -> list[int]:
    return sorted({size for each in graph.inputs for size in each.shape if size > LARGEST_KEPT}, reverse=True)


def strides_in_the_same_order(tensor: torch.Tensor, shape: list[int]) -> list[int]:
    strides, span = [0] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: (tensor.stride(axis), -axis)):
        if tensor.stride(axis):
            strides[axis], span = span, span * shape[axis]
    return strides


def distribution(tensor: torch.Tensor, shape: list[int], values: str, shrunk: bool) -> str:
    if not tensor.numel():
        return f"torch.zeros({shape})"
    real = dense(tensor).real.double() if tensor.is_complex() else dense(tensor).double()
    least, most = real.min().item(), real.max().item()
    if tensor.dtype == torch.bool:
        return f"(torch.rand({shape}) < {real.mean().item():.3g})"
    if not tensor.is_floating_point():  # it may hold indices into a size that was shrunk
        most = min(most, SMALL - 1) if shrunk else most
        return f"torch.randint({int(min(least, most))}, {int(most) + 1}, {shape})"
    if least < MASK_BELOW:
        share = (real < MASK_BELOW).double().mean().item()
        return f"torch.where(torch.rand({shape}) < {share:.3g}, float('{least}'), 0.0)"
    if values == NORMAL and least < 0 < most:
        return f"torch.normal({real.mean().item():.3g}, {real.std().item():.3g}, {shape})"
    return f"torch.empty({shape}).uniform_({least:.3g}, {most:.3g})"


def expression_for(tensor: torch.Tensor, values: str, shrunk: Collection[int]) -> str:
    shape = [SMALL if size in shrunk else size for size in tensor.shape]
    strides = (
        list(tensor.stride()) if shape == list(tensor.shape) else strides_in_the_same_order(tensor, shape)
    )
    stored = shape if tensor.is_contiguous() else [span_of(shape, strides)]
    text = distribution(tensor, stored, values, bool(shrunk))
    if tensor.dtype not in (torch.float32, torch.int64, torch.bool):
        text += f".to({tensor.dtype})"
    if tensor.device.type != "cpu":
        text += f".to('{tensor.device.type}')"
    return text if tensor.is_contiguous() else f"{text}.as_strided({shape}, {strides})"


def with_made_up_inputs(graph: Graph, values: str, shrunk: Collection[int]) -> tuple[Graph, list[str]]:
    """The graph on the values that those expressions give after `torch.manual_seed(0)`."""
    expressions = [expression_for(each, values, shrunk) for each in graph.inputs]
    torch.random.manual_seed(0)
    inputs = [
        in_the_role_of(real, eval(text, {"torch": torch})) for real, text in zip(graph.inputs, expressions)
    ]
    small = graph.with_constants(lambda value: SMALL if type(value) is int and value in shrunk else value)
    return replace(small, inputs=inputs), expressions
