"""A forward pass."""

from __future__ import annotations

from typing import Any

from benchgrid.worker.workloads.base import Batch, Workload


class Inference(Workload):
    def call(self, batch: Batch) -> Any:
        with self._autocast():
            return self._output(batch)
