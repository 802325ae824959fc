"""Finds the original's module for each module of a rewrite or of another revision."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch

from benchgrid.worker.models.counterparts import Held, held_by, matched

# Under these names `Function` and `torch.compile` hold the module that they wrap.
WRAPPED = ("original", "_orig_mod")


class Layout(NamedTuple):
    classes: dict[str, str]
    """Of all modules, by the names that `named_modules` gives."""
    weights: dict[str, Held]

    @classmethod
    def of(cls, module: torch.nn.Module) -> Layout:
        weights = dict(module.named_parameters())
        return cls(
            {name: type(layer).__name__ for name, layer in module.named_modules()},
            {name: held for name, held in held_by(module).items() if name in weights},
        )


def parent_of(name: str) -> str:
    return name.rpartition(".")[0]


def last_part(name: str) -> str:
    return name.rpartition(".")[2]


def with_ancestors(name: str) -> Iterator[str]:
    """The model itself comes last."""
    while name:
        yield name
        name = parent_of(name)
    yield ""


def weight_pairs(ours: Layout, original: Layout) -> dict[str, str]:
    """By value alone, since an address means nothing in another process."""
    return matched(original.weights, {name: held._replace(address=0) for name, held in ours.weights.items()})


def by_weights(weights: dict[str, str]) -> dict[str, str]:
    """If `mixer.q.weight` is `attention.q.weight`, `mixer.q` is `attention.q`, and `mixer` `attention`."""
    votes: dict[str, set[str]] = defaultdict(set)
    for own, original in weights.items():
        own, original = parent_of(own), parent_of(original)
        votes[own].add(original)
        while own and original and last_part(own) == last_part(original):
            own, original = parent_of(own), parent_of(original)
            votes[own].add(original)
    return {own: min(originals) for own, originals in votes.items() if own and len(originals) == 1}


def translated(name: str, known: dict[str, str], original: Layout) -> str:
    """By way of its nearest ancestor that is known."""
    ancestor = next(each for each in with_ancestors(name) if each in known or not each)
    parts = [known.get(ancestor, ""), *name[len(ancestor) :].split(".")]
    whole = ".".join(filter(None, parts))
    return whole if whole in original.classes else ".".join(p for p in parts if p and p not in WRAPPED)


def module_pairs(ours: Layout, original: Layout, called: set[str]) -> dict[str, str]:
    """For each of our `called` modules that has one, the original's name. No two get the same."""
    known = by_weights(weight_pairs(ours, original))
    children = [Counter(parent_of(name) for name in each.classes if name) for each in (ours, original)]
    holders = {target: own for own, target in known.items() if own in called}
    found = {"": ""}
    # Outer modules come first, so a wrapper stands for the module whose place it has taken.
    for own in filter(called.__contains__, ours.classes):
        target = translated(own, known, original)
        if target in found or target not in original.classes:
            continue
        if own not in known:
            is_elsewhere = own not in with_ancestors(holders.get(target, own))
            # A number names another layer once one before it has come or gone.
            has_moved = (
                last_part(own).isdigit() and children[0][parent_of(own)] != children[1][parent_of(target)]
            )
            if is_elsewhere or has_moved:
                continue
        found[target] = own
    return {own: target for target, own in found.items()}
