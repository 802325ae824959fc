"""A model from the user's own function, which returns a module and its inputs."""

from __future__ import annotations

from collections.abc import Callable
from inspect import Parameter
from typing import Any

import torch

from benchgrid.core.cell import MODE_ALIASES, MODES
from benchgrid.core.devices import DEVICES
from benchgrid.core.pickles import is_pickled
from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.spec import Spec
from benchgrid.worker.loading import parameters_of, resolve
from benchgrid.worker.models.built import Built, as_module
from benchgrid.worker.seeding import seed_everything


def offered_to(factory: Callable[..., Any], spec: Spec) -> dict[str, str]:
    """A parameter whose default is another kind of word, as in mode="bilinear", is not meant for these."""
    offers = {
        "device": (spec.cell.device, DEVICES),
        "mode": (spec.cell.mode, (*MODES, *MODE_ALIASES)),
        "precision": (spec.precision, PRECISIONS),
    }
    parameters = parameters_of(factory)
    return {
        name: value
        for name, (value, words) in offers.items()
        if name in parameters and parameters[name].default in (Parameter.empty, None, value, *words)
    }


def from_factory(spec: Spec) -> Built:
    seed_everything(spec.seed)
    factory = resolve(spec.model["factory"], spec.model["folder"])
    seed_everything(spec.seed)  # again, since the import draws its numbers the first time only
    made = factory(spec.cell.batch_size, **{**offered_to(factory, spec), **spec.model["args"]})
    if is_pickled(spec.model["factory"]):  # benchgrid.measure also takes a plain function
        made = as_module(made[0]), *made[1:]
    if not (isinstance(made, (tuple, list)) and len(made) in (2, 3) and isinstance(made[0], torch.nn.Module)):
        raise TypeError(f"the factory must return (module, inputs), and it returned {type(made).__name__}")
    if isinstance(made[1], list) and not made[1]:
        raise TypeError("the factory's list of inputs is empty")
    return Built(*made)
