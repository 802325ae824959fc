"""What lets two versions of a model be compared, even where the same seed gives them other weights."""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Iterator

import numpy as np
import torch

from benchgrid.core.reference import BY_NAME, Terms
from benchgrid.core.text import digest
from benchgrid.worker.checks.unseen import is_continuous
from benchgrid.worker.models.initial_values import SHARE, is_norm, weights_of
from benchgrid.worker.tensors import bytes_of, is_plain, overwrite
from benchgrid.worker.workloads.base import Workload

# A longer tensor repeats so many values. The number is a prime, so that its rows differ.
MOST_DRAWN = 65_537
# The weights are held twice meanwhile.
MOST_WEIGHTS = 100_000_000


def weights_and_statistics(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Other buffers, such as masks and tables, count as the model's code."""
    found = dict(module.named_parameters())
    for path, layer in module.named_modules():
        statistics = {name: each for name, each in weights_of(layer).items() if name.startswith("running_")}
        found |= {f"{path}.{name}": each for name, each in statistics.items() if is_norm(layer)}
    return {name: each for name, each in found.items() if is_plain(each) and each.is_floating_point()}


def crc_of(tensor: torch.Tensor) -> int:
    return zlib.crc32(bytes_of(tensor).data)


def replaced_inputs(workload: Workload) -> list[torch.Tensor]:
    return [
        each
        for each in workload.inputs
        if not workload.input_range and is_plain(each) and each.numel() and is_continuous(each)
    ]


def terms_of(workload: Workload) -> Terms:
    weights, replaced = weights_and_statistics(workload.module), set(map(id, replaced_inputs(workload)))
    shapes = {name: list(each.shape) for name, each in weights.items()}
    values = {name: crc_of(each) for name, each in weights.items()}
    inputs = [(list(each.shape), crc_of(each)) for each in workload.inputs]
    kept = [
        (shape, bool(each.min() < 0) if id(each) in replaced else crc)
        for each, (shape, crc) in zip(workload.inputs, inputs)
    ]
    return Terms(*map(digest, (shapes, [*shapes.values()], values, [*values.values()], inputs, kept)))


def noise(key: object, shape: torch.Size) -> torch.Tensor:
    """From -1 to 1. RandomState's stream is frozen across numpy versions."""
    size = math.prod(shape)
    drawn = np.random.RandomState(zlib.crc32(str(key).encode())).uniform(-1, 1, min(size, MOST_DRAWN))
    return torch.from_numpy(np.resize(drawn.astype(np.float32), size)).view(shape)


def weight_for(key: object, like: torch.Tensor) -> torch.Tensor:
    """A matrix keeps a signal's size. A vector is near 1, which suits a gain, a variance and a bias alike."""
    if like.dim() > 1:
        return noise(key, like.shape) * math.sqrt(3 / max(like[:1].numel(), 1))
    return 1 + SHARE * noise(key, like.shape)


@contextlib.contextmanager
def on_common_terms(workload: Workload, trial: str) -> Iterator[None]:
    """`trial` is BY_NAME or BY_PLACE."""
    weights, inputs = weights_and_statistics(workload.module), replaced_inputs(workload)
    saved = [(each, each.detach().clone()) for each in (*weights.values(), *inputs)]
    try:
        for place, (name, weight) in enumerate(weights.items()):
            overwrite(weight, weight_for(name if trial == BY_NAME else place, weight))
        for place, tensor in enumerate(inputs):
            values = noise(f"input {place}", tensor.shape)
            overwrite(tensor, values if tensor.min() < 0 else values.abs())
        yield
    finally:
        for tensor, values in saved:
            overwrite(tensor, values)
