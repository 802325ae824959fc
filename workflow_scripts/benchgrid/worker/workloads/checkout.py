"""The step of a TorchBench checkout's model: its module in eval, and its own step and optimizer in train."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from benchgrid.core.precisions import Precision
from benchgrid.core.spec import Spec
from benchgrid.worker.devices import Device
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.checkout import attribute_dicts
from benchgrid.worker.models.placement import compile_in_place
from benchgrid.worker.trees import map_tensors, tensors_in
from benchgrid.worker.workloads.base import Batch
from benchgrid.worker.workloads.inference import Inference


class CheckoutWorkload(Inference):
    _watch: Any = None

    def __init__(self, spec: Spec, built: Built, precision: Precision, device: Device) -> None:
        self.owner = built.owner
        self._placed: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._optimizers: dict[int, torch.optim.Optimizer] = {}
        self._gradients: dict[int, torch.Tensor | None] = {}
        before = dict(built.module.named_parameters())
        super().__init__(spec, built, precision, device)
        self.reads_batches = not self.training
        after = dict(self.module.named_parameters())
        self._placed.update({id(old): (old, after[name]) for name, old in before.items() if name in after})
        for attributes in attribute_dicts(self.owner if self.training else self.module, set()):
            self._move_attributes(attributes)
        self._placed.clear()
        if CheckoutWorkload._watch:
            CheckoutWorkload._watch.remove()
        CheckoutWorkload._watch = register_optimizer_step_pre_hook(self._before_update)

    def _place(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor that is held in two places stays one tensor."""
        if id(tensor) not in self._placed:
            placed = super()._place(tensor).requires_grad_(tensor.requires_grad and tensor.is_leaf)
            self._placed[id(tensor)] = tensor, placed
        return self._placed[id(tensor)][1]

    def _move_attributes(self, attributes: dict[str, Any]) -> None:
        """Tensors that are neither weights nor buffers, optimizers' weights, and notes of the device."""
        for name, value in list(attributes.items()):
            if isinstance(value, torch.optim.Optimizer):
                for group in value.param_groups:
                    group["params"] = [self._placed.get(id(old), (old, old))[1] for old in group["params"]]
            elif name.endswith("device") and str(value) == "cpu" != self.device.handle.type:
                attributes[name] = self.device.handle
            elif (
                name[0] != "_" and isinstance(value, (torch.Tensor, tuple, list, dict)) and tensors_in(value)
            ):
                attributes[name] = map_tensors(self._place, value)

    def _before_update(self, optimizer: torch.optim.Optimizer, *call: Any) -> None:
        """Many steps end by dropping their gradients, which the accuracy check needs."""
        self._optimizers[id(optimizer)] = optimizer
        for group in optimizer.param_groups:
            self._gradients.update((id(weight), weight.grad) for weight in group["params"])

    def compile(self, compiled: Callable[[Any], Any]) -> None:
        if not self.training:
            super().compile(compiled)
            return
        for part in self.module:
            if part is self.module[0] or list(part.parameters()):
                compile_in_place(part, compiled)

    def call(self, batch: Batch) -> Any:
        if not self.training:
            return super().call(batch)
        self._gradients.clear()
        with self._autocast():
            self.owner.invoke()
        return None

    def gradient_of(self, weight: torch.Tensor) -> torch.Tensor | None:
        return self._gradients.get(id(weight), weight.grad)

    def forget_training(self) -> None:
        self.module.zero_grad(set_to_none=True)
        for optimizer in self._optimizers.values():
            optimizer.state.clear()
