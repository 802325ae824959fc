"""A train step: the forward and backward pass, and the optimizer's update."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from benchgrid.core.precisions import Precision
from benchgrid.core.spec import Spec
from benchgrid.worker.devices import Device
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.losses import as_loss
from benchgrid.worker.models.optimizers import forget_steps, make_optimizer
from benchgrid.worker.workloads.base import Batch, Workload


class Training(Workload):
    optimizer: torch.optim.Optimizer

    def __init__(self, spec: Spec, built: Built, precision: Precision, device: Device) -> None:
        super().__init__(spec, built, precision, device)
        self.loss = as_loss(built.loss)
        self._micro_batches, self._largest_norm = spec.micro_batches, spec.model.get("clip_grad_norm")
        self._compiles_update = spec.variant.evidence == "whole_step"
        self.around_backward: Callable[[], Any] = contextlib.nullcontext
        self.distribute()
        self.optimizer = make_optimizer(spec.model, self.module, device.handle.type, self._compiles_update)

    def distribute(self) -> None:
        """Spreads the module over several devices."""

    def holding_gradients_back(self) -> Any:
        """A context in which a backward pass exchanges no gradients with other devices."""
        return contextlib.nullcontext()

    def compile_whole_step(self, compiled: Callable[[Any], Any]) -> None:
        self.loss_on, self.update = compiled(self.loss_on), compiled(self.update)  # type: ignore[method-assign]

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
        if self._largest_norm:
            weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
            torch.nn.utils.clip_grad_norm_(weights, self._largest_norm)
        self.optimizer.step()

    def call(self, batch: Batch) -> Any:
        self.optimizer.zero_grad(set_to_none=True)
        for tensor in batch.differentiable:
            tensor.grad = None
        self.last_loss = self.backpropagate(batch)
        self.update()
        return self.last_loss

    def forget_training(self) -> None:
        forget_steps(self.optimizer, self._compiles_update)
