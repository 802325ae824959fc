"""Backends of torch_xla: lazy tensors alone, and under torch.compile."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.record import Record
from benchgrid.core.spec import Spec
from benchgrid.worker.backends.jit import JitBackend
from benchgrid.worker.backends.torch_compile import TorchCompile
from benchgrid.worker.checks import hlo
from benchgrid.worker.checks.dtype_shares import DtypeShares, hlo_work, shares_of_hlo
from benchgrid.worker.checks.step_counts import StepCounts, flops_of, hlo_kernels, optimised_hlo
from benchgrid.worker.devices import Device
from benchgrid.worker.internals import xla
from benchgrid.worker.internals.profiler import Event
from benchgrid.worker.workloads.base import Workload

EXECUTIONS = ("ExecuteTime", "ExecuteReplicatedTime")
PER_STEP = {
    "executions_per_step": EXECUTIONS,
    "transfers_per_step": ("TransferToDeviceTime", "TransferFromDeviceTime"),
}
COMPILE_TIMERS = ("LazyTracing", "CompileTime")
BIASED_VARIANCE = (
    ": this torch_xla's BatchNorm puts the biased variance, over n and not n - 1, into running_var"
)


class Xla(JitBackend):
    """Lazy tensors: operators build a graph, which XLA compiles and runs when the step ends."""

    profiles_checked_step = False
    runs_torch_operators = False
    counts_per_step = True
    keeps_eagers_layouts = False

    def __init__(self, spec: Spec, scratch: Path) -> None:
        super().__init__(spec, scratch)
        self._hlo_before: set[Path] = set()
        self._hlo_files: list[Path] = []
        self._stablehlo: list[str] = []

    def attach(self, workload: Workload) -> None:
        self._device = workload.device
        workload.device.finish_step()
        xla.clear()
        self._hlo_before.update(self._hlo_of_the_model())
        if "stablehlo" in self.spec.extras:
            xla.on_stablehlo(self._stablehlo.append, through_dynamo=bool(self.spec.backend.compiler))
        super().attach(workload)

    @functools.cached_property
    def _has_biased_running_variance(self) -> bool:
        """Of 0 and 2, the unbiased variance is 2 and the biased one 1."""
        layer = torch.nn.BatchNorm1d(1, momentum=1.0).to(self._device.handle)
        self.compiled(layer)(torch.tensor([[0.0], [2.0]]).to(self._device.handle))
        self._device.finish_step()
        return bool(abs(layer.get_buffer("running_var").cpu() - 1) < 0.01)

    def cause_of_error(self, tensor: str) -> str:
        return BIASED_VARIANCE if tensor.endswith("running_var") and self._has_biased_running_variance else ""

    def _hlo_of_the_model(self) -> list[Path]:
        dumped = set((self.scratch / "hlo").glob("*before_optimizations.txt"))
        return sorted(dumped - self._hlo_before)

    def compile_count(self) -> int:
        return super().compile_count() + xla.how_often("CompileTime")

    def counters(self) -> dict[str, int]:
        return {**super().counters(), **(xla.counters() or {})}

    def compile_phases(self) -> dict[str, float]:
        seconds = {f"XLA {name}": (xla.metric(name) or (0, 0.0))[1] for name in COMPILE_TIMERS}
        return {**super().compile_phases(), **seconds}

    def running_totals(self) -> dict[str, float]:
        totals: dict[str, float] = dict(xla.counters() or {})
        for column, names in PER_STEP.items():
            if all(readings := [xla.metric(name) for name in names]):
                totals[column] = sum(reading[0] for reading in readings if reading)
        if executed := list(filter(None, map(xla.metric, EXECUTIONS))):
            totals["xla_execute_ms"] = sum(seconds for _, seconds in executed) * 1000
        return totals

    def describe(self, record: Record, per_step: dict[str, float]) -> None:
        self._hlo_files = self._hlo_of_the_model()
        record.fallbacks = {name: n for name, n in per_step.items() if name.startswith("aten::") and n}
        metrics = record.metrics
        # Whole numbers, so that a gate does not depend on how many steps fit in the budget.
        metrics.update({name: round(per_step[name]) for name in PER_STEP if name in per_step})
        self._executions = metrics.get("executions_per_step", 0)
        metrics["xla_execute_ms"] = per_step.get("xla_execute_ms")
        metrics["fallbacks"] = len(record.fallbacks)
        if (compiled := xla.metric("CompileTime")) and "executions_per_step" in metrics:
            graphs = metrics["executions_per_step"]
            breaks = max(graphs - self.spec.micro_batches, 0)
            metrics.update(xla_compile_s=compiled[1], graphs=graphs, graph_breaks=breaks)
            metrics["recompiles"] = max(compiled[0] - graphs, 0)
        super().describe(record, per_step)  # last, so that Dynamo's counts replace these

    def graphs(self) -> list[str]:
        return [hlo.without_names(path.read_text()) for path in self._hlo_of_the_model()]

    def code(self) -> dict[str, list[str]]:
        return {**super().code(), "lowered": self.graphs()}

    def _why_not_compiled(self, metrics: dict[str, Any], events: list[Event] | None) -> str | None:
        if reason := super()._why_not_compiled(metrics, events):
            return reason
        if xla.how_often("EagerOpExecuteTime"):
            return "XLA ran each operator alone, in its eager mode"
        if metrics.get("executions_per_step") == 0:
            return "XLA executed nothing in a step"
        return None

    def dtype_shares(self, device: Device, events: list[Event] | None) -> DtypeShares:
        return shares_of_hlo(device, self._hlo_files)

    def step_counts(self, events: list[Event] | None, metrics: dict[str, Any]) -> StepCounts:
        """Only where each program that was compiled runs once in a step."""
        files = self._hlo_files
        if not files or len(files) != metrics.get("executions_per_step"):
            return StepCounts()
        return StepCounts(hlo_kernels(files), flops_of(hlo_work(files, self.spec.cell.device)))

    def collectives(self, events: list[Event] | None) -> list[str] | None:
        steady = self._hlo_files[-self._executions :]
        programs = list(map(optimised_hlo, steady))
        return None if None in programs else hlo.collectives_in("\n".join(filter(None, programs)))

    def dumps(self, kind: str) -> dict[str, list[str]]:
        if kind == "hlo":
            return {"hlo_{}.txt": [path.read_text() for path in self._hlo_files]}
        if kind == "stablehlo":
            return {"stablehlo_{}.mlir": self._stablehlo}
        return super().dumps(kind)

    def write_profile(self, workload: Workload, steps: int, folder: Path) -> None:
        (folder / "xla_metrics.txt").write_text(xla.metrics().metrics_report())
        xla.trace(workload.step, steps, folder / "xla_trace")


class OpenXla(Xla, TorchCompile):
    """Dynamo captures the graphs, and XLA compiles and runs them."""

    profiles_checked_step = True

    def set_up(self, device: Device) -> None:
        self.mended_calls = 0
        if self.spec.variant.evidence == "mended_dropout":
            # The patch lasts as long as this object is kept.
            self._patch = xla.patch_dropout(self._count_mended_call)

    def _count_mended_call(self) -> None:
        self.mended_calls += 1
