"""What lets two versions of a model be compared, even where the same seed gives them other weights."""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from benchgrid.core.reference import BY_NAME, Terms
from benchgrid.core.text import digest
from benchgrid.worker.checks.unseen import is_continuous
from benchgrid.worker.models.build import build_model
from benchgrid.worker.models.initial_values import SHARE, is_norm, weights_of
from benchgrid.worker.tensors import bytes_of, is_plain, overwrite
from benchgrid.worker.trees import tensors_in
from benchgrid.worker.workloads.base import Workload

# A longer tensor repeats so many values. The number is a prime, so that its rows differ.
MOST_DRAWN = 65_537
# The weights are held twice meanwhile.
MOST_WEIGHTS = 100_000_000
INPUT = "input "


def weights_and_statistics(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Other buffers, such as masks and tables, count as the model's code."""
    found = dict(module.named_parameters())
    for path, layer in module.named_modules():
        statistics = {name: each for name, each in weights_of(layer).items() if name.startswith("running_")}
        found |= {f"{path}.{name}": each for name, each in statistics.items() if is_norm(layer)}
    return {name: each for name, each in found.items() if is_plain(each) and each.is_floating_point()}


def crc_of(tensor: torch.Tensor) -> int:
    return zlib.crc32(bytes_of(tensor).data)


def replaceable(workload: Workload) -> dict[str, torch.Tensor]:
    """The weights, and the inputs that may take any value."""
    inputs = {
        f"{INPUT}{place}": each
        for place, each in enumerate(workload.inputs)
        if not workload.input_range and is_plain(each) and each.numel() and is_continuous(each)
    }
    return {**weights_and_statistics(workload.module), **inputs}


def seeded_in(workload: Workload) -> list[str] | None:
    """What we have moved, or another seed draws otherwise. A table or a checkpoint is the model's own."""
    spec = workload.spec
    if sum(each.numel() for each in workload.module.parameters()) > MOST_WEIGHTS:
        return None
    other = build_model(replace(spec, seed=spec.seed + 1, model={**spec.model, "pretrained": True}))
    tensors = [*weights_and_statistics(other.module).values(), *tensors_in((other.inputs, other.labels))]
    fixed = {crc_of(each.float()) for each in tensors if is_plain(each) and each.is_floating_point()}
    return [name for name, each in replaceable(workload).items() if crc_of(each.float()) not in fixed]


def terms_of(workload: Workload) -> Terms:
    weights, free = weights_and_statistics(workload.module), set(map(id, replaceable(workload).values()))
    shapes = {name: list(each.shape) for name, each in weights.items()}
    values = {name: crc_of(each) for name, each in weights.items()}
    inputs = [(list(each.shape), crc_of(each)) for each in workload.inputs]
    kept = [
        (shape, bool(each.min() < 0) if id(each) in free else crc)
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
def on_common_terms(workload: Workload, trial: str, seeded: list[str]) -> Iterator[None]:
    """`trial` is BY_NAME or BY_PLACE."""
    tensors, chosen = replaceable(workload), set(seeded)
    saved = [(each, each.detach().clone()) for each in tensors.values()]
    try:
        for place, (name, tensor) in enumerate(tensors.items()):
            if name in chosen and name.startswith(INPUT):
                values = noise(name, tensor.shape)
                overwrite(tensor, values if tensor.min() < 0 else values.abs())
            elif name in chosen:
                overwrite(tensor, weight_for(name if trial == BY_NAME else place, tensor))
        yield
    finally:
        for tensor, values in saved:
            overwrite(tensor, values)
