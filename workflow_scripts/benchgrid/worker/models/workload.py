"""A model at its precision on its device, and the one step that is timed and checked."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from benchgrid.core.precisions import Precision
from benchgrid.core.spec import Spec
from benchgrid.worker.devices import Device
from benchgrid.worker.loading import resolve
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.decoding import Decoder, TokenTimes
from benchgrid.worker.models.inputs import place_inputs
from benchgrid.worker.models.losses import as_loss
from benchgrid.worker.models.optimizers import forget_steps, make_optimizer
from benchgrid.worker.models.placement import (
    EntryPoint,
    cast_module,
    compile_entry_points,
    layers_matching,
    move_keeping_ties,
    run_in_fp32,
)
from benchgrid.worker.models.weight_only import store_for_onnx, store_for_torch
from benchgrid.worker.trees import tensors_in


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


class Workload:
    reads_batches = True
    """Whether a step takes its inputs from `batches`, so that others can take their place."""

    def __init__(self, spec: Spec, built: Built, precision: Precision, device: Device) -> None:
        self.device, self.training = device, spec.cell.mode == "train"
        self.dtype = precision.dtype and getattr(torch, precision.dtype)
        self._channels_last = spec.variant.channels_last
        self._autocast: Callable[[], Any] = contextlib.nullcontext
        if precision.autocast:
            self._autocast = functools.partial(
                torch.autocast, device.handle.type, getattr(torch, precision.autocast)
            )
        self.module = self._prepare(built.module, spec, precision, not built.only_rounded)
        self.forward: Callable[..., Any] = self.module
        self.called: Any = self.module
        """What an entry's own step is given."""
        self.given = built.inputs, built.labels
        """Before any cast or move."""
        self.batches = self.place(*self.given)
        self.input_range: list[float] | None = spec.model.get("input_range")
        self.last_loss: torch.Tensor | None = None
        self.own_step, self.loss = built.step, as_loss(built.loss)
        self.entry_points: list[EntryPoint] = []
        """What an entry's own step calls beside the module's forward."""
        self._micro_batches, self._largest_norm = spec.micro_batches, spec.model.get("clip_grad_norm")
        self._compiles_update = spec.variant.evidence == "whole_step"
        self.around_backward: Callable[[], Any] = contextlib.nullcontext
        torch.set_grad_enabled(self.training or built.needs_grad)
        self.distribute()
        self.optimizer = self._make_optimizer(spec.model) if self.training else None

    def _cast(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.dtype and tensor.is_floating_point():
            tensor = tensor.to(self.dtype)
        if self._channels_last and tensor.dim() == 4:
            tensor = tensor.to(memory_format=torch.channels_last)
        return tensor

    def _place(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._cast(tensor.detach()).to(self.device.handle).requires_grad_(tensor.requires_grad)

    def _prepare(
        self, module: torch.nn.Module, spec: Spec, precision: Precision, stores_weights: bool
    ) -> torch.nn.Module:
        kept = layers_matching(module, spec.model.get("keep_fp32", []))
        narrow = precision.autocast or self.dtype in (torch.bfloat16, torch.float16)
        cast_module(module, self._cast, kept if narrow else [])
        for layer in kept if narrow else []:
            run_in_fp32(layer, self.dtype, self.device.handle.type)
        if spec.weight_bits and stores_weights:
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

    def _make_optimizer(self, entry: dict[str, Any]) -> torch.optim.Optimizer | None:
        return make_optimizer(entry, self.module, self.device.handle.type, self._compiles_update)

    def distribute(self) -> None:
        """Spreads the module over several devices."""

    def holding_gradients_back(self) -> Any:
        """A context in which a backward pass exchanges no gradients with other devices."""
        return contextlib.nullcontext()

    def over_all_devices(self, loss: Any) -> Any:
        """Of a step's result."""
        return loss

    def token_times(self) -> list[TokenTimes]:
        """Of each generate() since the last call, if the model decodes."""
        return self.own_step.take_times() if isinstance(self.own_step, Decoder) else []

    def compile(self, compiled: Callable[[Any], Any]) -> None:
        if self.own_step:
            compile_entry_points(self.module, self.entry_points, compiled)
        else:
            self.forward = compiled(self.called)

    def compile_whole_step(self, compiled: Callable[[Any], Any]) -> None:
        self.loss_on, self.update = compiled(self.loss_on), compiled(self.update)  # type: ignore[method-assign]

    @property
    def inputs(self) -> list[torch.Tensor]:
        return tensors_in([(batch.args, batch.kwargs, batch.labels) for batch in self.batches])

    @property
    def placed(self) -> tuple[Any, Any]:
        """The batches' inputs and labels, in the form of `given`."""
        (inputs, labels), first = self.given, self.batches[0]
        if not isinstance(inputs, list):
            return first.inputs, first.labels
        each_label = [batch.labels for batch in self.batches]
        return [batch.inputs for batch in self.batches], each_label if isinstance(
            labels, list
        ) else first.labels

    def _output(self, batch: Batch) -> Any:
        if self.own_step:
            return self.own_step(self.called, batch.inputs)
        return self.forward(*batch.args, **batch.kwargs)

    def run_without_training(self) -> None:
        with self._autocast():
            for batch in self.batches:
                self._output(batch)

    def loss_on(self, batch: Batch) -> torch.Tensor:
        return self.loss(self._output(batch), batch.inputs, batch.labels)

    def _add_gradients(self, batch: Batch, weight: float) -> torch.Tensor:
        with self._autocast():
            loss = self.loss_on(batch)
        with self.around_backward():
            (loss if weight == 1 else loss * weight).backward()
        return loss.detach()

    def backpropagate(self, batch: Batch, weight: float = 1) -> torch.Tensor:
        """Each micro-batch is the batch again. Returns the last one's loss."""
        for _ in range(self._micro_batches - 1):
            with self.holding_gradients_back():
                self._add_gradients(batch, weight / self._micro_batches)
            self.device.end_micro_batch()
        return self._add_gradients(batch, weight / self._micro_batches)

    def update(self) -> None:
        assert self.optimizer is not None
        if self._largest_norm:
            weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
            torch.nn.utils.clip_grad_norm_(weights, self._largest_norm)
        self.optimizer.step()

    def run(self, batch: Batch) -> Any:
        """Returns once the device has finished. The result must outlive the wait, or XLA skips it."""
        if self.optimizer is None:
            with self._autocast():
                result = self._output(batch)
        else:
            self.optimizer.zero_grad(set_to_none=True)
            for tensor in batch.differentiable:
                tensor.grad = None
            result = self.last_loss = self.backpropagate(batch)
            self.update()
        self.device.finish_step()
        return result

    def step(self) -> Any:
        """Runs each batch once."""
        self.device.begin_step()
        if len(self.batches) == 1:
            return self.run(self.batches[0])
        return list(map(self.run, self.batches))

    def one_by_one(self) -> Iterator[Any]:
        """Endless steps, with a stop after each batch to give its result."""
        while True:
            self.device.begin_step()
            for batch in self.batches:
                yield self.run(batch)

    def gradient_of(self, weight: torch.Tensor) -> torch.Tensor | None:
        return weight.grad

    def forget_training(self) -> None:
        if self.optimizer:
            forget_steps(self.optimizer, self._compiles_update)
