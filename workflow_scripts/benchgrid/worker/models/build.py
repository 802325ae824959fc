"""Builds a suite's entry, the same in every process."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from benchgrid.core.secrets import real_arguments
from benchgrid.core.spec import Spec
from benchgrid.worker.loading import import_source, resolve
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.checkout import from_checkout
from benchgrid.worker.models.factory import from_factory
from benchgrid.worker.models.huggingface import from_huggingface, from_transformers
from benchgrid.worker.models.initial_values import move_initial_values, noting_loaded_modules
from benchgrid.worker.models.kernelbench import from_kernelbench
from benchgrid.worker.models.timm_models import from_timm
from benchgrid.worker.models.torchvision_models import from_torchvision
from benchgrid.worker.models.traffic_sources import with_traffic
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.tensors import bytes_of
from benchgrid.worker.trees import tensors_in

LIBRARIES: dict[str, Callable[[dict[str, Any], int, str], Built]] = {
    "torchvision": from_torchvision,
    "timm": from_timm,
    "transformers": from_transformers,
    "huggingface": from_huggingface,
}


def from_source(spec: Spec) -> Built:
    entry, cell = spec.model, spec.cell
    if entry.get("factory"):
        return from_factory(spec)
    if entry.get("kernelbench"):
        return from_kernelbench(spec)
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
    if entry.get("cudnn_benchmark"):
        torch.backends.cudnn.benchmark = True
    with noting_loaded_modules() as loaded:
        built = from_source(replace(spec, model={**entry, "args": real_arguments(entry["args"])}))
    if entry.get("traffic"):
        built = with_traffic(built, entry, cell.batch_size, spec.seed)
    if not entry.get("pretrained"):
        built = built._replace(moved=move_initial_values(built.module, loaded))
    built = built._replace(needs_grad=built.needs_grad or bool(entry.get("grad_in_eval")), **own)
    if entry.get("kernelbench"):  # its own check never calls eval(), and its candidates are written for that
        return built
    # A model that comes wholly in eval is as a library loads it. Single layers in eval are its author's will.
    by_its_author = entry.get("factory") and built.module.training
    in_eval = [layer for layer in built.module.modules() if by_its_author and not layer.training]
    built.module.train(cell.mode == "train")
    for layer in in_eval:
        layer.training = False
    return built


def checksum(built: Built) -> str:
    """Of weights and inputs before any cast. Equal terms means equal checksums."""
    value = 0
    given = tensors_in((built.inputs, built.labels))
    for tensor in [*built.module.parameters(), *built.module.buffers(), *given]:
        if not torch.nn.parameter.is_lazy(tensor):
            value = zlib.crc32(bytes_of(tensor).data, value)
    return f"{value:08x}"
