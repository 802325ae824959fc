"""Makes AOTInductor's packages keep their state in the model's own buffers.

Each would write to a copy of its own, which could be neither put back nor compared.
"""

from __future__ import annotations

from typing import Any

import torch

from benchgrid.worker.backends.export import Traced
from benchgrid.worker.tensors import overwrite


def first_answers(package: Any, traced: Traced) -> list[torch.Tensor]:
    with torch.random.fork_rng(devices=[]):
        return [each.clone() for each in package([each.clone() for each in traced.inputs.values()])]


def are_close(one: list[torch.Tensor], other: list[torch.Tensor]) -> bool:
    """Threads may add in another order."""
    try:
        torch.testing.assert_close(one, other, equal_nan=True)
    except AssertionError:
        return False
    return True


class PackageState:
    def __init__(self) -> None:
        self._packages: list[tuple[Any, Traced]] = []
        self._tensors: dict[int, torch.Tensor] = {}
        self.is_inlined = False
        """Whether a package lacks a tensor that it should write."""
        self.starts_elsewhere = False
        """Whether the copy that a package ships with is wrong, which no later check would see."""

    def names_in(self, traced: Traced) -> list[str]:
        return [name for name, tensor in traced.held.items() if id(tensor) in self._tensors]

    def _bind(self, package: Any, traced: Traced) -> None:
        names = set(package.get_constant_fqns()).intersection(self.names_in(traced))
        state = {name: traced.held[name] for name in names}
        self.is_inlined |= not {id(traced.held[name]) for name in traced.written} <= set(
            map(id, state.values())
        )
        package.load_constants(state, check_full_update=False, user_managed=True)

    def share_with(self, package: Any, traced: Traced) -> None:
        self._packages.append((package, traced))
        self._tensors.update({id(traced.held[name]): traced.held[name] for name in traced.written})
        if not self._tensors:
            return
        as_shipped, saved = first_answers(package, traced), [each.clone() for each in self._tensors.values()]
        for each in self._packages:  # an earlier one may read what this one writes
            self._bind(*each)
        self.starts_elsewhere |= not are_close(as_shipped, first_answers(package, traced))
        for tensor, values in zip(self._tensors.values(), saved):
            overwrite(tensor, values)
