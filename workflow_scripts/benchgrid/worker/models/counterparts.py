"""Matches the weights and buffers of a rewritten module with the original's, by their values."""

from __future__ import annotations

import zlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from benchgrid.worker.tensors import bytes_of


class Held(NamedTuple):
    """A weight or buffer, as it was at one moment."""

    address: int
    values: tuple[torch.Size, int]
    is_trained: bool


def held_by(module: torch.nn.Module) -> dict[str, Held]:
    return {
        name: Held(id(tensor), (tensor.shape, zlib.crc32(bytes_of(tensor).data)), tensor.requires_grad)
        for name, tensor in (*module.named_parameters(), *module.named_buffers())
        if not torch.nn.parameter.is_lazy(tensor)
    }


def matched(originals: dict[str, Held], others: dict[str, Held]) -> dict[str, str]:
    """For each of `others` that has an original's values, that one's name, in the originals' order.

    Copied layers and fresh buffers have equal values. The same object is then preferred, and next its name.
    """
    alike: dict[Any, list[str]] = defaultdict(list)
    for name, held in others.items():
        alike[held.values].append(name)
    found: dict[str, str] = {}
    for is_match in (
        lambda original, other: originals[original].address == others[other].address,
        lambda original, other: f".{other}".endswith(f".{original}"),
        lambda original, other: True,
    ):
        for name, held in originals.items():
            if name not in found and (fits := [each for each in alike[held.values] if is_match(name, each)]):
                found[name] = name if name in fits else fits[0]
                alike[held.values].remove(found[name])
    return {found[name]: name for name in originals if name in found}


@dataclass
class Counterparts:
    names: dict[str, str]
    """For each tensor that the rewrite has left as it was, its name in the original."""
    trained: set[str]
    """The original's trainable weights."""
    has_new_weights: bool
    """Whether the rewrite trains a weight that the original lacks, as when it folds two into one."""

    @classmethod
    def between(cls, originals: dict[str, Held], rewritten: dict[str, Held]) -> Counterparts:
        names = matched(originals, rewritten)
        return cls(
            names,
            {name for name, held in originals.items() if held.is_trained},
            any(held.is_trained and name not in names for name, held in rewritten.items()),
        )

    def renamed(self, tensors: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        """Those that have a counterpart, under its name."""
        pairs = ((prefix + own, prefix + original) for own, original in self.names.items())
        return {original: tensors[own] for own, original in pairs if own in tensors}

    def leave_out_replaced(self, module: torch.nn.Module) -> None:
        """After a train step. Beside new weights, one with no gradient was only left lying in the module."""
        for name, weight in module.named_parameters() if self.has_new_weights else ():
            if weight.grad is None:
                self.names.pop(name, None)
