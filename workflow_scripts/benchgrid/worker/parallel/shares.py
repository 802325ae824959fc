"""A batch's shares for the devices, and the step in which one device does all their work."""

from __future__ import annotations

import torch

from benchgrid.core.spec import Spec
from benchgrid.worker.trees import map_tensors, tensors_in
from benchgrid.worker.workloads.base import Batch, Workload
from benchgrid.worker.workloads.training import Training


def is_batched(tensor: torch.Tensor, batch_size: int) -> bool:
    return tensor.shape[:1] == (batch_size,)


def check_can_be_split(workload: Workload) -> None:
    batch_size = workload.spec.cell.batch_size
    if not all(any(is_batched(t, batch_size) for t in tensors_in(each.inputs)) for each in workload.batches):
        raise ValueError(
            f"no input has the batch size, {batch_size}, as its first dimension, so the batch cannot be "
            "shared among devices: put the batch first"
        )


def share_of(batch: Batch, spec: Spec, rank: int, copied: bool = False) -> Batch:
    """Tensors that have no batch dimension go to every device."""
    size = spec.cell.batch_size // spec.variant.devices
    parts: dict[int, torch.Tensor] = {}

    def part(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in parts:
            own = tensor.narrow(0, rank * size, size) if is_batched(tensor, spec.cell.batch_size) else tensor
            parts[id(tensor)] = own.clone() if copied else own
        return parts[id(tensor)]

    inputs, args, kwargs, labels = map_tensors(part, tuple(batch[:4]))
    return Batch(inputs, args, kwargs, labels, batch.differentiable)


class SharesInTurn(Training):
    """The reference of ranks: each share has its own batch statistics and loss, and gradients are averaged.

    What remains in buffers and inputs is the first rank's, and all shares draw the same random numbers.
    """

    def distribute(self) -> None:
        check_can_be_split(self)

    def backpropagate(self, batch: Batch, weight: float = 1) -> torch.Tensor:
        ranks, losses = self.spec.variant.devices, []
        gpus = [self.device.handle] if self.device.handle.type == "cuda" else []
        for rank in range(1, ranks):
            before = [(buffer, buffer.clone()) for buffer in self.module.buffers()]
            with torch.random.fork_rng(gpus):
                losses.append(super().backpropagate(share_of(batch, self.spec, rank, copied=True), 1 / ranks))
            with torch.no_grad():
                for buffer, values in before:
                    buffer.copy_(values)
        losses.append(super().backpropagate(share_of(batch, self.spec, 0), 1 / ranks))
        return torch.stack(losses).mean()
