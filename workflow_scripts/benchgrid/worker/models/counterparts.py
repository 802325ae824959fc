"""Matches the weights and buffers of a rewritten module with the original's, by their values."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from benchgrid.worker.tensors import bytes_of
from benchgrid.worker.trees import tensors_in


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


class TensorsRead(torch.overrides.TorchFunctionMode):
    """Notes those from which another tensor is computed. Asking for a shape does not count."""

    def __init__(self) -> None:
        super().__init__()
        self.addresses: set[int] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if tensors_in(result):
            self.addresses.update(map(id, tensors_in((args, kwargs))))
        return result


@dataclass
class Counterparts:
    names: dict[str, str]
    """For each tensor that the rewrite has left as it was, its name in the original."""
    trained: dict[str, torch.Size]
    """The shapes of the original's trainable weights."""
    has_new_weights: bool
    """Whether the rewrite trains a weight that the original lacks, as when it folds two into one."""

    @classmethod
    def between(cls, originals: dict[str, Held], rewritten: dict[str, Held]) -> Counterparts:
        names = matched(originals, rewritten)
        return cls(
            names,
            {name: held.values[0] for name, held in originals.items() if held.is_trained},
            any(held.is_trained and name not in names for name, held in rewritten.items()),
        )

    def renamed(self, tensors: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        """Those that have a counterpart, under its name."""
        pairs = ((prefix + own, prefix + original) for own, original in self.names.items())
        return {original: tensors[own] for own, original in pairs if own in tensors}

    def as_the_originals(self, weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Of the rewrite's trainable weights. One that it has dropped for no new one has no gradient."""
        kept = self.renamed(weights)
        if self.has_new_weights:
            return kept
        return {
            name: kept[name] if name in kept else torch.zeros(shape) for name, shape in self.trained.items()
        }

    def leave_out_replaced(self, module: torch.nn.Module, forward: Callable[[], Any]) -> None:
        """After a train step. Beside new weights, one that is never read was only left in the module."""
        idle = {name: weight for name, weight in module.named_parameters() if weight.grad is None}
        if self.has_new_weights and idle.keys() & self.names.keys():
            with TensorsRead() as read:
                forward()
            for name in (name for name, weight in idle.items() if id(weight) not in read.addresses):
                self.names.pop(name, None)
