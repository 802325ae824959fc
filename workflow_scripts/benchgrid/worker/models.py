"""Builds a suite's entry, the same in every process."""

from __future__ import annotations

import random
import re
import zlib
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import numpy as np
import torch

from benchgrid.core.cell import MODE_ALIASES, MODES
from benchgrid.core.devices import DEVICES
from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.spec import Spec
from benchgrid.worker.built import Built
from benchgrid.worker.checkout import from_checkout
from benchgrid.worker.libraries import LIBRARIES
from benchgrid.worker.loading import import_source, parameters_of, resolve
from benchgrid.worker.trees import tensors_in

# Above zero, so that dropout's kernels still run and are timed; so small that nothing is dropped.
HARMLESS_RATE = 1e-30
RATE_NAME = re.compile(r"dropout|drop_?(prob|rate|path)|pdrop|layerdrop")


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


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
    if not (isinstance(made, (tuple, list)) and len(made) in (2, 3) and isinstance(made[0], torch.nn.Module)):
        raise TypeError(f"the factory must return (module, inputs), and it returned {type(made).__name__}")
    if isinstance(made[1], list) and not made[1]:
        raise TypeError("the factory's list of inputs is empty")
    return Built(*made)


def disarm_dropout(module: torch.nn.Module) -> None:
    """Backends draw different random numbers, so a step that drops anything could not be checked."""
    for layer in module.modules():
        for name, value in list(vars(layer).items()):
            is_rate = RATE_NAME.search(name) or (
                name == "p" and re.search("Drop|Depth", type(layer).__name__)
            )
            if is_rate and type(value) is float and 0 < value < 1:
                setattr(layer, name, HARMLESS_RATE)
    dropout = torch.nn.functional.dropout
    if dropout.__module__ != __name__:

        def harmless(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
            return dropout(input, min(p, HARMLESS_RATE), training, inplace)

        torch.nn.functional.dropout = harmless


def from_source(spec: Spec) -> Built:
    entry, cell = spec.model, spec.cell
    if entry.get("factory"):
        return from_factory(spec)
    if entry.get("torchbench"):
        seed_everything(spec.seed)
        # Where its reference is, so that both draw the same weights.
        return from_checkout(entry, cell.batch_size, cell.mode, spec.reference_device)
    library = next(name for name in LIBRARIES if entry.get(name))
    import_source("transformers" if library == "huggingface" else library)
    seed_everything(spec.seed)
    return LIBRARIES[library](entry, cell.batch_size, cell.mode)


def build_model(spec: Spec) -> Built:
    entry, cell = spec.model, spec.cell
    own = {key: resolve(entry[key], entry["folder"]) for key in ("step", "loss") if entry.get(key)}
    built = from_source(spec)
    built = built._replace(needs_grad=built.needs_grad or bool(entry.get("grad_in_eval")), **own)
    built.module.train(cell.mode == "train")
    if cell.mode == "train":
        disarm_dropout(built.module)
    return built


def checksum(built: Built) -> str:
    """Of weights and inputs before any cast. Equal terms means equal checksums."""
    value = 0
    for tensor in [
        *built.module.parameters(),
        *built.module.buffers(),
        *tensors_in((built.inputs, built.labels)),
    ]:
        if not torch.nn.parameter.is_lazy(tensor):
            value = zlib.crc32(dense(tensor).reshape(-1).view(torch.uint8).numpy(), value)
    return f"{value:08x}"


def dense(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu()
    if tensor.is_nested:
        return tensor.to_padded_tensor(0.0)
    plain = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    if plain.is_contiguous() and 0 not in plain.stride() and plain.stride()[-1:] in ((), (1,)):
        return plain.resolve_conj()
    return plain.resolve_conj().clone(memory_format=torch.contiguous_format)
