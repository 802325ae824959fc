"""Puts a backend on a workload, and watches what it compiles."""

from __future__ import annotations

import functools
import traceback
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.spec import Spec
from benchgrid.core.text import digest
from benchgrid.worker.checks import hlo
from benchgrid.worker.checks.work import Work, graph_work
from benchgrid.worker.devices import Device
from benchgrid.worker.gc_pause import importing
from benchgrid.worker.internals import dynamo, inductor, optional, xla
from benchgrid.worker.loading import import_source, resolve
from benchgrid.worker.models.checkout import in_the_checkout
from benchgrid.worker.models.workload import Workload

PER_STEP = {
    "executions_per_step": ("ExecuteTime",),
    "transfers_per_step": ("TransferToDeviceTime", "TransferFromDeviceTime"),
}
MENDED_DROPOUT = (
    "this torch_xla scales dropout by 1/p under openxla, so real training with dropout is wrong there; "
    "the cell ran with the right scale"
)


def toy(batch: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return (batch @ weight).sin().sum(0)


class Compiler:
    """Eager has neither Dynamo nor XLA, Inductor has the first, lazy the second, and openxla both."""

    def __init__(self, spec: Spec, scratch: Path) -> None:
        self.spec, self.uses_xla, self.uses_dynamo = spec, spec.backend.xla, bool(spec.backend.compiler)
        self.captured: list[str] = []
        self.lowered: list[str] = []
        self.lowered_work = Work()
        self.autotuned = False
        self.notes: set[str] = set()
        self.breaks = dynamo.BreakLog()
        self.hlo_folder = scratch / "hlo"
        self._hlo_before: set[Path] = set()
        self.hlo_files: list[Path] = []
        self.stablehlo: list[str] = []
        self._generated_before: set[Path] = set()
        if spec.backend.module:
            import_source(spec.backend.module, spec.directory)
        name = spec.backend.compiler or ""
        self._backend = resolve(name, spec.directory) if ":" in name else name

    def start_toolchain(self, device: Device) -> None:
        """Compiles a toy, so that what every process pays once is not charged to the model."""
        if not (self.uses_dynamo or self.uses_xla):
            return
        with importing():  # a first compile is mostly imports
            if self._backend != "inductor":
                self._compile_toy(device)
                return
            inductor.remember_instruction_sets()
            with inductor.kernels_shared_on_this_host():
                self._compile_toy(device)
            if device.handle.type == "cuda":
                inductor.wait_for_compile_workers()

    def _compile_toy(self, device: Device) -> None:
        training = self.spec.cell.mode == "train"
        if training and self.uses_xla and self.uses_dynamo:
            # The mend lasts as long as this object is kept.
            self._mended = xla.mend_dropout(device.handle, lambda: self.notes.add(MENDED_DROPOUT))
        batch, weight = torch.ones(3, 40).to(device.handle), torch.ones(40, 24).to(device.handle)
        try:
            run = torch.compile(toy, backend=self._backend) if self.uses_dynamo else toy
            result = run(batch, weight.requires_grad_(training))
            if training:
                result.sum().backward()
            device.finish_step()
        except Exception:
            traceback.print_exc()  # if it matters, the model fails the same way

    def attach(self, workload: Workload) -> None:
        if self.uses_xla:
            workload.device.finish_step()
            xla.clear()
            self._hlo_before = set(self._dumped())
            if "stablehlo" in self.spec.extras:
                xla.on_stablehlo(self.stablehlo.append, self.uses_dynamo)
        if not self.uses_dynamo:
            return
        dynamo.clear()
        self.breaks.listen()
        dynamo.on_captured_graph(lambda graph: self.captured.append(graph.code))
        if self._backend == "inductor":
            inductor.on_lowered_graph(self._keep_lowered)
            self._generated_before = set(self.generated_files())
        if self.spec.variant.dynamic_batch:
            dynamo.mark_batch_dynamic(workload.inputs, self.spec.cell.batch_size)
        arguments = dict(self.spec.variant.compile)
        if options := {**self.spec.backend.options, **arguments.get("options", {})}:
            arguments["options"] = options
        workload.compile(functools.partial(torch.compile, backend=self._backend, **arguments))

    def _keep_lowered(self, graph: torch.fx.GraphModule, autotuned: bool) -> None:
        self.autotuned |= autotuned
        self.lowered_work.add(graph_work(graph) or Work())
        self.lowered.append(str(graph.graph))

    def _dumped(self) -> list[Path]:
        return sorted(self.hlo_folder.glob("*before_optimizations.txt"))

    def generated_files(self) -> list[Path]:
        """Inductor's wrapper modules for the model, which hold its kernels' source."""
        files = inductor.generated_files() if self._backend == "inductor" else None
        return [path for path in files or [] if path not in self._generated_before]

    def activity(self) -> int:
        """A number that grows whenever anything is compiled."""
        frames = dynamo.compile_activity() if self.uses_dynamo else 0
        programs = xla.metric("CompileTime") if self.uses_xla else None
        return (frames or 0) + (programs[0] if programs else 0)

    def counters(self) -> dict[str, int]:
        found = dynamo.counters() if self.uses_dynamo else None
        return {**(found or {}), **((xla.counters() if self.uses_xla else None) or {})}

    def tally(self) -> dict[str, float]:
        """XLA's running totals. The difference across some steps is what they did."""
        if not self.uses_xla:
            return {}
        totals: dict[str, float] = dict(xla.counters() or {})
        for column, names in PER_STEP.items():
            if all(readings := [xla.metric(name) for name in names]):
                totals[column] = sum(reading[0] for reading in readings if reading)
        if executed := xla.metric("ExecuteTime"):
            totals["xla_execute_ms"] = executed[1] * 1000
        return totals

    def describe(self, per_step: dict[str, float]) -> dict[str, Any]:
        """The record's account of what was compiled. Call it before any step but the model's runs."""
        metrics: dict[str, Any] = {}
        details: dict[str, Any] = {"metrics": metrics}
        texts = self.lowered or self.captured
        if self.uses_xla:
            self.hlo_files = [path for path in self._dumped() if path not in self._hlo_before]
            texts = [hlo.without_names(path.read_text()) for path in self.hlo_files]
            details["fallbacks"] = {
                name: n for name, n in per_step.items() if name.startswith("aten::") and n
            }
            # Whole numbers, so that a gate does not depend on how many steps fit in the budget.
            metrics.update({name: round(per_step[name]) for name in PER_STEP if name in per_step})
            metrics["xla_execute_ms"] = per_step.get("xla_execute_ms")
            metrics["fallbacks"] = len(details["fallbacks"])
            if (compiled := xla.metric("CompileTime")) and "executions_per_step" in metrics:
                graphs = metrics["executions_per_step"]
                metrics.update(xla_compile_s=compiled[1], graphs=graphs, graph_breaks=max(graphs - 1, 0))
                metrics["recompiles"] = max(compiled[0] - graphs, 0)
        if self.uses_dynamo:
            counters, sites = dynamo.counters(), self.breaks.sites()
            details["graph_breaks"] = sites or []
            if checkout := self.spec.model.get("checkout"):
                for site in sites or []:
                    site["file"] = in_the_checkout(site["file"], checkout)
            metrics["graph_breaks"] = None if sites is None else len(sites)
            metrics["recompiles"] = dynamo.recompiles()
            for column, counter in (("graphs", "unique_graphs"), ("calls_captured", "calls_captured")):
                metrics[column] = None if counters is None else counters.get(f"stats.{counter}", 0)
        if texts:
            metrics["graph_hash"] = digest(texts)
        return details

    @optional
    def hlo_work(self, device: str) -> Work:
        work = Work()
        for path in self.hlo_files:
            work.add(hlo.hlo_work(path.read_text(), device))
        return work
