"""A model at its precision on its device, and the one step that is timed and checked."""

from __future__ import annotations

import contextlib
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from benchgrid.core.precisions import Precision
from benchgrid.core.spec import Spec
from benchgrid.worker.devices import Device
from benchgrid.worker.loading import resolve
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.inputs import place_inputs
from benchgrid.worker.models.placement import (
    EntryPoint,
    cast_module,
    compile_entry_points,
    layers_kept_in_fp32,
    move_keeping_ties,
    run_in_fp32,
)
from benchgrid.worker.models.weight_only import store_for_onnx, store_for_torch
from benchgrid.worker.trees import tensors_in

# From a call's arguments and keywords: those to trace in their place, and the free axes of each input.
CallToTrace = Callable[[tuple[Any, Any]], tuple[tuple[Any, Any], list[list[int]]]]


class Batch(NamedTuple):
    inputs: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    labels: Any
    differentiable: list[torch.Tensor]
    """The inputs that get a gradient."""


def batch_of(inputs: Any, labels: Any) -> Batch:
    differentiable = [tensor for tensor in tensors_in(inputs) if tensor.requires_grad and tensor.is_leaf]
    if isinstance(inputs, Mapping):
        return Batch(inputs, (), dict(inputs), labels, differentiable)
    spread = isinstance(inputs, tuple) and not hasattr(inputs, "to")  # a PackedSequence is one argument
    return Batch(inputs, inputs if spread else (inputs,), {}, labels, differentiable)


class Workload(ABC):
    """A subclass says what is done with one batch. What that returns is the answer that is checked."""

    optimizer: Any = None
    last_loss: torch.Tensor | None = None
    reads_batches = True
    """Whether a step takes its inputs from `batches`, so that others can take their place."""

    def __init__(self, spec: Spec, built: Built, precision: Precision, device: Device) -> None:
        self.spec, self.device, self.training = spec, device, spec.cell.mode == "train"
        self.dtype = precision.dtype and getattr(torch, precision.dtype)
        self._autocast: Callable[[], Any] = contextlib.nullcontext
        if precision.autocast:
            self._autocast = functools.partial(
                torch.autocast, device.handle.type, getattr(torch, precision.autocast)
            )
        self.module = self._prepare(built, precision)
        self.counterparts = built.counterparts
        self.forward: Callable[..., Any] = self.module
        self.called: Any = self.module
        """What an entry's own step is given."""
        self.given = built.inputs, built.labels
        """Before any cast or move."""
        self.batches = self.place(*self.given)
        self.input_range: list[float] | None = spec.model.get("input_range")
        self.own_step = built.step
        self.entry_points: list[EntryPoint] = []
        """What an entry's own step calls beside the module's forward."""
        torch.set_grad_enabled(self.training or built.needs_grad)

    def _cast(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.dtype and tensor.is_floating_point():
            tensor = tensor.to(self.dtype)
        if self.spec.variant.channels_last and tensor.dim() == 4:
            tensor = tensor.to(memory_format=torch.channels_last)
        return tensor

    def _place(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._cast(tensor.detach()).to(self.device.handle).requires_grad_(tensor.requires_grad)

    def _prepare(self, built: Built, precision: Precision) -> torch.nn.Module:
        module, spec = built.module, self.spec
        kept = layers_kept_in_fp32(module, spec, precision)
        cast_module(module, self._cast, kept)
        for layer in kept:
            run_in_fp32(layer, self.dtype, self.device.handle.type)
        if spec.weight_bits and not built.only_rounded:
            (store_for_onnx if spec.backend.takes_onnx else store_for_torch)(module, spec.weight_bits)
        elif precision.transform:
            transformed = resolve(precision.transform, spec.directory)(module)
            module = module if transformed is None else transformed
        move_keeping_ties(module, self.device.handle)
        return module

    def place(self, inputs: Any, labels: Any) -> list[Batch]:
        inputs, labels = place_inputs(
            (inputs, labels), self._place, self._cast, self.dtype, self.device.handle
        )
        if not isinstance(inputs, list):
            return [batch_of(inputs, labels)]
        return list(map(batch_of, inputs, labels if isinstance(labels, list) else itertools.repeat(labels)))

    def over_all_devices(self, loss: Any) -> Any:
        """Of a step's result."""
        return loss

    def take_step_metrics(self) -> list[dict[str, float]]:
        """The milliseconds of its own parts, for each step since the last time."""
        return []

    def token_logits(self, result: Any) -> list[torch.Tensor]:
        """In a step's result, those from which it chooses tokens."""
        return []

    def known_entry_points(self) -> list[EntryPoint] | None:
        """None if they must be found by running `own_step`."""
        return None

    def free_axes(self) -> list[list[int]] | None:
        """For each input, those that an export is to leave free. None means those in which calls differ."""
        return None

    def call_to_trace(self) -> CallToTrace | None:
        """Where one exported file must serve every call, even those with a free size of 0 or 1."""
        return None

    def reads_of_each_weight(self) -> int:
        """In one call, at the least."""
        return 1

    def compile(self, compiled: Callable[[Any], Any]) -> None:
        if self.own_step:
            compile_entry_points(self.module, self.entry_points, compiled)
        else:
            self.forward = compiled(self.called)

    @property
    def inputs(self) -> list[torch.Tensor]:
        return tensors_in([(batch.args, batch.kwargs, batch.labels) for batch in self.batches])

    @property
    def placed(self) -> tuple[Any, Any]:
        """The batches' inputs and labels, in the form of `given`."""
        (inputs, labels), first = self.given, self.batches[0]
        if not isinstance(inputs, list):
            return first.inputs, first.labels
        placed_labels = [batch.labels for batch in self.batches] if isinstance(labels, list) else first.labels
        return [batch.inputs for batch in self.batches], placed_labels

    def _output(self, batch: Batch) -> Any:
        if self.own_step:
            return self.own_step(self.called, batch.inputs)
        return self.forward(*batch.args, **batch.kwargs)

    def run_without_training(self) -> None:
        with self._autocast():
            for batch in self.batches:
                self._output(batch)

    @abstractmethod
    def call(self, batch: Batch) -> Any: ...

    def run(self, batch: Batch) -> Any:
        """Returns once the device has finished. The result must outlive the wait, or XLA skips it."""
        self.device.begin_step()
        result = self.call(batch)
        self.device.finish_step()
        return result

    def step(self) -> Any:
        """Runs each batch once."""
        if len(self.batches) == 1:
            return self.run(self.batches[0])
        return [self.device.kept(self.run(batch)) for batch in self.batches]

    def one_by_one(self) -> Iterator[Any]:
        """Endless steps, with a stop after each batch to give its result."""
        while True:
            for batch in self.batches:
                yield self.run(batch)

    def gradient_of(self, weight: torch.Tensor) -> torch.Tensor | None:
        return weight.grad

    def forget_training(self) -> None:
        return None
