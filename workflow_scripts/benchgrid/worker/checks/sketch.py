"""Shrinks a tensor of any size to a vector that keeps distances.

Each element is added, with a random sign, to one of SIZE sums (a count sketch). The distance between two
sketches is that between their tensors, to within a few percent. Unlike a sample, it misses no element.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

from benchgrid.core.text import digest
from benchgrid.worker.tensors import dense
from benchgrid.worker.trees import named_leaves

SIZE = 1024
CHUNK, CHUNKS_PER_TASK = 256 * SIZE, 32
# Masks use the type's lowest value, whose square would overflow.
LARGEST = 1e30
# The mildest mask in use is -10000, which bf16 rounds to -9984.
MASK_BELOW = -9000
MOST_ELEMENTS_KEPT = 2**24


class Sketch(NamedTuple):
    shape: tuple[int, ...]
    values: np.ndarray
    exact: bool = False
    """Integers and text have no rounding error to allow for."""
    constant: bool = False
    elements: np.ndarray | None = None
    """Of an integer or boolean tensor, all of them."""
    ties: np.ndarray | None = None
    """In a reference, the least and the most that rounding can make of each of those."""


@functools.cache
def signs() -> np.ndarray:
    # RandomState's stream is frozen across numpy versions.
    return (np.random.RandomState(0).randint(2, size=2 * CHUNK) * 2 - 1).astype(np.float32)


def fold_chunks(chunks: list[tuple[np.ndarray, int]]) -> list[np.ndarray]:
    """Each comes with the place in `signs` at which its own begin."""
    sums = []
    for chunk, offset in chunks:
        # A change of sign is exact in any type, so only the sums need fp64.
        signed = chunk * signs()[offset : offset + len(chunk)]
        if len(chunk) % SIZE:
            signed = np.pad(signed, (0, -len(chunk) % SIZE))
        sums.append(signed.reshape(-1, SIZE).sum(0, dtype=np.float64))
    return sums


def fold(flat: np.ndarray, in_bounds: bool = False) -> np.ndarray:
    """In numpy: beside another cell, torch's threads would spend most of their time spinning."""
    if not in_bounds:
        flat = np.clip(flat, -LARGEST, LARGEST)
    if len(flat) <= SIZE:
        return flat.astype(np.float64)
    offsets = np.random.RandomState(1)
    chunks = [(flat[start : start + CHUNK], offsets.randint(CHUNK)) for start in range(0, len(flat), CHUNK)]
    if len(chunks) <= CHUNKS_PER_TASK:
        return sum(fold_chunks(chunks), np.zeros(SIZE))
    tasks = (chunks[start : start + CHUNKS_PER_TASK] for start in range(0, len(chunks), CHUNKS_PER_TASK))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return sum(itertools.chain.from_iterable(pool.map(fold_chunks, tasks)), np.zeros(SIZE))


def extremes(flat: np.ndarray) -> tuple[float, float]:
    if len(flat) <= CHUNKS_PER_TASK * CHUNK:
        return (flat.min(), flat.max()) if len(flat) else (0, 1)
    least, most = torch.from_numpy(flat).aminmax()  # in one pass
    return least.item(), most.item()


def as_tensor(leaf: Any) -> torch.Tensor:
    if isinstance(leaf, str):
        return torch.tensor(list(bytes.fromhex(digest(leaf))))
    tensor = dense(leaf if isinstance(leaf, torch.Tensor) else torch.from_numpy(np.array(leaf)))
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def as_floats(tensor: torch.Tensor) -> np.ndarray:
    narrow = tensor.is_floating_point() and tensor.element_size() <= 4
    return tensor.reshape(-1).to(torch.float32 if narrow else torch.float64).resolve_neg().numpy()


def masked_elements(flat: np.ndarray) -> np.ndarray:
    """Infinities, and the large negative numbers that models write for them, if the rest is far smaller."""
    infinite = np.isinf(flat)
    masked = infinite | (flat < MASK_BELOW)
    if masked.any() and not masked.all() and np.abs(flat[~masked]).max() < -MASK_BELOW / 20:
        return masked
    return infinite


def sketch_all(value: Any, name: str) -> dict[str, Sketch]:
    return sketch_leaves(named_leaves(value, name))


def sketch_leaves(leaves: Iterable[tuple[str, Any]]) -> dict[str, Sketch]:
    sketches = {}
    for path, leaf in leaves:
        tensor = as_tensor(leaf)
        flat, shape, exact = as_floats(tensor), tuple(tensor.shape), not tensor.is_floating_point()
        # Nearly every tensor is, which saves five passes over it.
        least, most = extremes(flat)
        ordinary = exact or MASK_BELOW <= least <= most <= LARGEST
        if not ordinary and (masked := masked_elements(flat)).any():
            # These would drown every error in the rest. Their places must match, and the rest be close.
            places = np.where(masked, np.sign(flat), 0)
            sketches[f"infinities in {path}"] = Sketch(shape, fold(places), exact=True)
            flat = np.where(masked, 0, flat)
        constant = bool(least == most and (len(flat) > 1 or not most))
        whole = exact and isinstance(leaf, (torch.Tensor, np.ndarray)) and len(flat) <= MOST_ELEMENTS_KEPT
        elements = tensor.reshape(-1).numpy().copy() if whole else None
        sketches[path] = Sketch(shape, fold(flat, ordinary), exact, constant, elements)
    return sketches
