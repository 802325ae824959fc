"""A rank's train step under DistributedDataParallel or fully_shard, and the proof that it is that."""

from __future__ import annotations

import contextlib
import copy
import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch

from benchgrid.core.record_parts import Proof
from benchgrid.core.text import count
from benchgrid.worker.models.placement import compile_in_place, layers_matching
from benchgrid.worker.models.state import digest_of
from benchgrid.worker.parallel import group
from benchgrid.worker.parallel.shares import check_can_be_split, share_of
from benchgrid.worker.tensors import is_sharded
from benchgrid.worker.trees import map_tensors
from benchgrid.worker.workloads.base import Batch
from benchgrid.worker.workloads.training import Training


def mean_of_ranks(tensor: torch.Tensor) -> torch.Tensor:
    return torch.stack(group.of_all(tensor.detach().cpu())).mean(0)


class DataParallel(Training):
    """Every rank holds the whole batch, so that the check can change it. A step takes the rank's share."""

    layout: str

    def backpropagate(self, batch: Batch, weight: float = 1) -> torch.Tensor:
        return super().backpropagate(share_of(batch, self.spec, group.rank()), weight)

    def over_all_devices(self, loss: Any) -> Any:
        return map_tensors(mean_of_ranks, loss)

    def gradient_of(self, weight: torch.Tensor) -> torch.Tensor | None:
        is_input = weight.grad is not None and not isinstance(weight, torch.nn.Parameter)
        return mean_of_ranks(weight.grad) if is_input else weight.grad

    def _layout_fault(self) -> str:
        raise NotImplementedError

    def _place_of_rank(self, cores: list[int]) -> tuple[str, str]:
        handle = self.device.handle
        unit = torch.cuda.get_device_properties(handle).uuid if handle.type == "cuda" else cores
        return os.environ.get("SLURMD_NODENAME") or os.uname().nodename, str(unit)

    def proof(self, collectives: list[str] | None, cores: list[int]) -> Proof:
        """Call it after a step."""
        places, fault = group.of_all(self._place_of_rank(cores)), self._layout_fault()
        if self.device.handle.type != "cpu" and len(set(places)) < len(places):
            return Proof(False, f"its {len(places)} ranks ran on {count(len(set(places)), 'device')}")
        if collectives is not None and not any("reduce" in name for name in collectives):
            return Proof(False, "the ranks never exchanged their gradients")
        if fault or collectives is None:
            return Proof(False, fault) if fault else Proof(None, "whether the ranks exchange their gradients")
        nodes = count(len({node for node, _ in places}), "node")
        return Proof(True, f"{len(places)} ranks on {nodes} exchanged gradients, and {self.layout}")


class Replicated(DataParallel):
    layout = "each holds the same weights after a step"

    def _has_unused_weights(self) -> bool:
        """DistributedDataParallel must be told, and it is slower if it is told so for nothing."""
        trial = copy.copy(self)
        try:
            trial.module = trial.forward = trial.called = copy.deepcopy(self.module)
            batch = share_of(self.batches[0], self.spec, group.rank(), copied=True)
            with self._autocast():
                trial.loss_on(batch).backward()
        except Exception:
            traceback.print_exc()  # if it matters, the step fails the same way
            return True
        return any(weight.requires_grad and weight.grad is None for weight in trial.module.parameters())

    def distribute(self) -> None:
        check_can_be_split(self)
        self.forward = self.called = torch.nn.parallel.DistributedDataParallel(
            self.module, find_unused_parameters=any(group.of_all(self._has_unused_weights()))
        )

    def holding_gradients_back(self) -> Any:
        return self.called.no_sync()

    def _layout_fault(self) -> str:
        weights = dict(self.module.named_parameters())
        first, *others = group.of_all({name: digest_of(weight) for name, weight in weights.items()})
        for rank, theirs in enumerate(others, 1):
            if name := next((name for name in first if first[name] != theirs.get(name)), None):
                return f"ranks 0 and {rank} disagree on {name} after a step"
        return ""


class Sharded(DataParallel):
    layout = "each holds its own part of every weight"

    def distribute(self) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        check_can_be_split(self)
        mesh, module = init_device_mesh(self.device.handle.type, (group.size(),)), self.module
        blocks = getattr(module, "_no_split_modules", None) or ()  # as transformers' own Trainer wraps
        usual = [
            layer for layer in module.modules() if type(layer).__name__ in blocks and layer is not module
        ]
        named = layers_matching(module, self.spec.model.get("wrap", []), "wrap")
        self._wrapped = [*reversed(named or usual), module]
        for layer in self._wrapped:
            fully_shard(layer, mesh=mesh)

    def compile(self, compiled: Callable[[Any], Any]) -> None:
        """Each wrapped layer by itself, since Dynamo stops at the hooks that gather its weights."""
        for layer in self._wrapped:
            compile_in_place(layer, compiled)

    @contextlib.contextmanager
    def holding_gradients_back(self) -> Iterator[None]:
        self.module.set_requires_gradient_sync(False)
        yield
        self.module.set_requires_gradient_sync(True)

    def _layout_fault(self) -> str:
        weights = dict(self.module.named_parameters())
        held = group.of_all([(w.to_local() if is_sharded(w) else w).numel() for w in weights.values()])
        for (name, weight), parts in zip(weights.items(), zip(*held)):
            if sum(parts) != weight.numel():
                return (
                    f"{name} is not sharded: the ranks hold {sum(parts):,} values of its {weight.numel():,}"
                )
        return ""
