"""Shrinks a tensor of any size to a vector that keeps distances.

Each element is added, with a random sign, to one of SIZE sums (a count sketch). The distance between two
sketches is that between their tensors, to within a few percent. Unlike a sample, it misses no element.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch

from benchgrid.core.text import digest
from benchgrid.worker.models import dense
from benchgrid.worker.trees import named_leaves

SIZE = 1024
CHUNK = 256 * SIZE
# Masks use the type's lowest value, whose square would overflow.
LARGEST = 1e30
# The mildest mask in use is -10000, which bf16 rounds to -9984.
MASK_BELOW = -9000


class Sketch(NamedTuple):
    shape: tuple[int, ...]
    values: np.ndarray
    exact: bool = False
    """Integers and text have no rounding error to allow for."""


@functools.cache
def signs(dtype: torch.dtype) -> torch.Tensor:
    # RandomState's stream is frozen across numpy versions.
    return torch.from_numpy(np.random.RandomState(0).randint(2, size=2 * CHUNK) * 2.0 - 1).to(dtype)


def fold(flat: torch.Tensor) -> np.ndarray:
    if len(flat) <= SIZE:
        return flat.double().clamp(-LARGEST, LARGEST).numpy()
    sums, offsets = torch.zeros(SIZE, dtype=torch.float64), np.random.RandomState(1)
    # A change of sign is exact in any type, so only the sums need fp64.
    dtype = torch.float32 if flat.is_floating_point() and flat.element_size() <= 4 else torch.float64
    for chunk in flat.split(CHUNK):
        offset = offsets.randint(CHUNK)
        signed = (chunk.to(dtype) * signs(dtype)[offset : offset + len(chunk)]).clamp_(-LARGEST, LARGEST)
        if len(chunk) % SIZE:
            signed = torch.nn.functional.pad(signed, (0, -len(chunk) % SIZE))
        sums += signed.view(-1, SIZE).sum(0, dtype=torch.float64)
    return sums.numpy()


def as_tensor(leaf: Any) -> torch.Tensor:
    if isinstance(leaf, str):
        return torch.tensor(list(bytes.fromhex(digest(leaf))))
    tensor = dense(leaf if isinstance(leaf, torch.Tensor) else torch.from_numpy(np.array(leaf)))
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def masked_elements(flat: torch.Tensor) -> torch.Tensor:
    """Infinities, and the large negative numbers that models write for them, if the rest is far smaller."""
    lowest, highest = map(float, flat.aminmax()) if len(flat) else (0, 0)
    if lowest >= MASK_BELOW and highest < math.inf:
        return torch.tensor(False)  # nearly every tensor, after one pass in place of six
    infinite = flat.isinf()
    masked = infinite | (flat < MASK_BELOW)
    if masked.any() and not masked.all() and flat[~masked].abs().max() < -MASK_BELOW / 20:
        return masked
    return infinite


def sketch_all(value: Any, name: str) -> dict[str, Sketch]:
    sketches = {}
    for path, leaf in named_leaves(value, name):
        tensor = as_tensor(leaf)
        flat, shape = tensor.reshape(-1), tuple(tensor.shape)
        if flat.is_floating_point() and (masked := masked_elements(flat)).any():
            # These would drown every error in the rest. Their places must match, and the rest be close.
            sketches[f"infinities in {path}"] = Sketch(shape, fold(flat.sign() * masked), exact=True)
            flat = flat.masked_fill(masked, 0)
        sketches[path] = Sketch(shape, fold(flat), exact=not flat.is_floating_point())
    return sketches
