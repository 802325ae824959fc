"""What torch.compile and XLA share: both compile graphs during the first steps."""

from __future__ import annotations

import traceback
from typing import Any

import torch

from benchgrid.core.record import Record
from benchgrid.core.record_parts import Proof
from benchgrid.core.text import count, digest
from benchgrid.worker.backends.base import Backend
from benchgrid.worker.devices import Device
from benchgrid.worker.gc_pause import gc_paused
from benchgrid.worker.internals.profiler import Event


def toy(batch: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return (batch @ weight).sin().sum(0)


class JitBackend(Backend):
    """Subclasses add to what `super()` does, so that one class can inherit from two of them."""

    def start_toolchain(self, device: Device) -> None:
        with gc_paused():  # a first compile is mostly imports
            self.set_up(device)
            self._compile_toy(device)

    def _compile_toy(self, device: Device) -> None:
        training = self.spec.cell.mode == "train"
        batch, weight = torch.ones(3, 40).to(device.handle), torch.ones(40, 24).to(device.handle)
        try:
            result = self._run_toy(batch, weight.requires_grad_(training))
            if training:
                result.sum().backward()
            device.finish_step()
        except Exception:
            traceback.print_exc()  # if it matters, the model fails the same way

    def _run_toy(self, batch: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return toy(batch, weight)

    def describe(self, record: Record, per_step: dict[str, float]) -> None:
        if graphs := self.graphs():
            record.metrics["graph_hash"] = digest(graphs)

    def proof(self, metrics: dict[str, Any], events: list[Event] | None) -> Proof:
        if reason := self._why_not_compiled(metrics, events):
            return Proof(False, reason)
        if metrics.get("graphs") is None:
            return Proof(None, "the compiler's counters could not be read")
        return Proof(True, f"{count(metrics['graphs'], 'compiled graph')} ran")

    def _why_not_compiled(self, metrics: dict[str, Any], events: list[Event] | None) -> str | None:
        """What shows that the step, or a part of it, did not run as compiled graphs."""
        return None
