"""A train step that XLA partitions among devices, with a sharded batch and for fsdp sharded weights."""

from __future__ import annotations

from typing import Any

import torch

from benchgrid.core.record_parts import Proof
from benchgrid.core.spec import Spec
from benchgrid.core.text import count
from benchgrid.worker.internals import xla
from benchgrid.worker.parallel.shares import check_can_be_split, is_batched
from benchgrid.worker.trees import tensors_in
from benchgrid.worker.workloads.base import Batch
from benchgrid.worker.workloads.training import Training


class Spmd(Training):
    def __init__(self, spec: Spec, *rest: Any) -> None:
        self.devices = spec.variant.devices
        self._shard = xla.sharding_of_first_dimension(self.devices)
        super().__init__(spec, *rest)

    def _batched(self, batches: list[Batch]) -> list[torch.Tensor]:
        given = tensors_in([(batch.inputs, batch.labels) for batch in batches])
        return [tensor for tensor in given if is_batched(tensor, self.spec.cell.batch_size)]

    def place(self, inputs: Any, labels: Any) -> list[Batch]:
        batches = super().place(inputs, labels)
        for tensor in self._batched(batches):
            self._shard(tensor)
        return batches

    def _weights_to_shard(self) -> list[torch.Tensor]:
        is_fsdp = self.spec.variant.parallel == "fsdp"
        return [weight for weight in self.module.parameters() if is_fsdp and weight.dim()]

    def distribute(self) -> None:
        check_can_be_split(self)
        for weight in self._weights_to_shard():
            self._shard(weight)

    def proof(self, collectives: list[str] | None, cores: list[int]) -> Proof:
        """Call it after a step."""
        sharded = set(map(id, self._weights_to_shard()))
        batch = [("the batch", tensor, True) for tensor in self._batched(self.batches)]
        weights = [(name, weight, id(weight) in sharded) for name, weight in self.module.named_parameters()]
        for name, tensor, is_split in (*batch, *weights):
            if not (shards := xla.shards_of(tensor)):
                return Proof(None, "how XLA lays tensors out among the devices")
            if len(shards) != self.devices:
                return Proof(False, f"{name} is on {count(len(shards), 'device')}, not on {self.devices}")
            first, *others = shards.values()
            if is_split and len(first) != -(-len(tensor) // self.devices):
                return Proof(False, f"{name} is not sharded")
            if not is_split and first.shape != tensor.shape:
                return Proof(False, f"{name} is not replicated")
            if not is_split and not all(torch.allclose(first, each, 0, 0, True) for each in others):
                return Proof(False, f"the devices disagree on {name} after a step")
        if collectives is None:
            return Proof(None, "whether the devices exchange their gradients")
        if not collectives:
            return Proof(False, "the devices never exchanged their gradients")
        layout = "their own parts of every weight" if sharded else "the same weights after a step"
        return Proof(True, f"{self.devices} devices of XLA exchanged gradients, and hold {layout}")
