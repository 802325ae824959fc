"""Makes an entry's optimizer, and puts its state back to before the first step."""

from __future__ import annotations

import copy
import inspect
from collections import defaultdict
from typing import Any

import torch

from benchgrid.core.errors import choose
from benchgrid.worker.loading import resolve


def make_optimizer(
    entry: dict[str, Any], module: torch.nn.Module, device_type: str, is_compiled: bool
) -> torch.optim.Optimizer:
    options = dict(entry["optimizer"])
    name = options.pop("name")
    if ":" in name:
        make = resolve(name, entry["folder"])
    else:
        known = [each for each in dir(torch.optim) if each[0].isupper()]
        make = getattr(torch.optim, choose(name, known, "optimizer"))
    if device_type == "cpu":
        options.pop("capturable", None)  # XLA's cells want it, and their reference on the CPU refuses it
    elif device_type == "xla" and is_compiled and "capturable" in inspect.signature(make).parameters:
        options.setdefault("capturable", True)  # or the count of steps is on the host, and the graph with it
    return make([weight for weight in module.parameters() if weight.requires_grad], **options)


class FirstValues(dict):
    """A weight's state, which remembers what each entry was when it was made."""

    def __init__(self) -> None:
        self.first: dict[str, Any] = {}

    def __setitem__(self, key: str, value: Any) -> None:
        self.first.setdefault(key, copy.deepcopy(value))
        super().__setitem__(key, value)


def first_state(optimizer: torch.optim.Optimizer) -> dict[torch.Tensor, dict[str, Any]]:
    """An optimizer makes its state in its first step, so a twin takes one with gradients of zero."""
    twins = {weight: weight.detach().to("cpu", copy=True) for weight in optimizer.state}
    for weight in twins.values():
        weight.grad = torch.zeros_like(weight)
    twin = copy.copy(optimizer)
    twin.state = defaultdict(FirstValues)
    twin.param_groups = [
        {**group, "params": [twins[each] for each in group["params"] if each in twins], "capturable": False}
        for group in optimizer.param_groups
    ]
    twin.step()
    return {weight: twin.state[copied].first for weight, copied in twins.items()}


def forget_steps(optimizer: torch.optim.Optimizer, in_place: bool) -> None:
    """A compiled step is bound to the state's tensors, and new ones would compile it again."""
    if isinstance(optimizer, torch.optim.Adagrad):  # it makes its state at once, and never again
        for state in optimizer.state.values():
            state["step"].zero_()
            state["sum"].fill_(optimizer.defaults["initial_accumulator_value"])
    # With dampening, SGD's first step is unlike one from a momentum of zero.
    elif not in_place or optimizer.defaults.get("dampening"):
        optimizer.state.clear()
    elif any(optimizer.state.values()):
        for weight, first in first_state(optimizer).items():
            for key, value in first.items():
                if isinstance(value, torch.Tensor):
                    optimizer.state[weight][key].copy_(value)
                else:
                    optimizer.state[weight][key] = value
