"""Puts a user's rewrite of the model in the model's place."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.spec import Spec
from benchgrid.worker.channel import Channel
from benchgrid.worker.devices import Device
from benchgrid.worker.internals.extensions import reuse_built_extensions
from benchgrid.worker.loading import resolve
from benchgrid.worker.models.built import Built, as_module
from benchgrid.worker.models.counterparts import Counterparts, held_by
from benchgrid.worker.models.kernelbench import candidate_of
from benchgrid.worker.models.placement import cast_module, floats_as, layers_kept_in_fp32, move_keeping_ties
from benchgrid.worker.seeding import seed_everything


def build_kernels_in(scratch: Path) -> None:
    """So that a checked process builds from nothing, and a timed one loads what that one built."""
    os.environ["TORCH_EXTENSIONS_DIR"] = str(scratch / "extensions")
    os.environ["TRITON_CACHE_DIR"] = str(scratch / "triton")
    # Its env need not be activated, and torch looks for ninja on the PATH.
    os.environ["PATH"] = os.pathsep.join(
        [os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)]
    )
    if (scratch / "extensions").exists():
        reuse_built_extensions(scratch / "extensions")


def rewrite_of(spec: Spec) -> Callable[[torch.nn.Module], Any]:
    """Its file is imported only when it is called, since that may build kernels."""
    target = str(spec.variant.rewrite)
    if spec.variant.is_candidate:
        return candidate_of(spec)
    return lambda module: resolve(target, spec.directory)(module)


def put_in_place(module: torch.nn.Module, spec: Spec, device: Device) -> None:
    precision = spec.precision_row
    if dtype := precision.dtype and getattr(torch, precision.dtype):
        cast_module(module, lambda each: floats_as(dtype, each), layers_kept_in_fp32(module, spec, precision))
    move_keeping_ties(module, device.handle)


def rewritten(built: Built, spec: Spec, device: Device, channel: Channel) -> Built:
    """The rewrite gets the model at its precision and on its device, as a closure's tensors must be."""
    original, rewrite = built.module, rewrite_of(spec)
    put_in_place(original, spec, device)
    tensors = [*original.parameters(), *original.buffers()]  # kept alive, so that their addresses stay theirs
    before, is_training = held_by(original), original.training
    build_kernels_in(channel.scratch)
    seed_everything(spec.seed)
    start = channel.clock()
    made = rewrite(original)
    seconds = channel.clock() - start
    if not callable(made):
        raise TypeError(
            f"a rewrite must return a module or a function, and it returned {type(made).__name__}"
        )
    module = as_module(made, original)
    if not (
        is_training and module.training
    ):  # a new layer starts in train, and a ready module may be in eval
        module.train(is_training)
    put_in_place(module, spec, device)
    counterparts = Counterparts.between(before, held_by(module))
    del tensors
    return built._replace(module=module, counterparts=counterparts, rewrite_s=seconds)
