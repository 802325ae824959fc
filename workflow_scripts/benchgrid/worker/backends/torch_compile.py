"""Backends of torch.compile: Inductor, and any other that Dynamo hands its graphs to."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.record import Record
from benchgrid.core.secrets import real_arguments
from benchgrid.core.spec import Spec
from benchgrid.worker.backends.base import marked
from benchgrid.worker.backends.jit import JitBackend, toy
from benchgrid.worker.backends.lowered import LoweredGraphs
from benchgrid.worker.checks.dtype_shares import DtypeShares, shares_of_operators
from benchgrid.worker.checks.step_counts import StepCounts, counts_of_events
from benchgrid.worker.checks.work import IN_INDUCTOR
from benchgrid.worker.devices import Device
from benchgrid.worker.internals import dynamo, inductor
from benchgrid.worker.internals.graphs import compile_seconds_by_phase
from benchgrid.worker.internals.profiler import Event, ran_compiled_code
from benchgrid.worker.loading import resolve
from benchgrid.worker.models.checkout import in_the_checkout
from benchgrid.worker.reads import READS
from benchgrid.worker.workloads.base import Workload
from benchgrid.worker.workloads.serving import Serving
from benchgrid.worker.workloads.training import Training

TRACED_FILE = re.compile(r'File "(.+)", line')


class TorchCompile(JitBackend):
    takes_over_calls = True

    def __init__(self, spec: Spec, scratch: Path) -> None:
        super().__init__(spec, scratch)
        self._captured: list[str] = []
        self._replays = False
        self.traced_files: set[str] = set()
        """From whose lines the graphs' operators come."""
        self._breaks = dynamo.GraphBreaks()
        self._installed = dynamo.InstalledGraphs()
        name = spec.backend.compiler or ""
        self._compiler = resolve(name, spec.directory) if ":" in name else name

    def set_up(self, device: Device) -> None:
        if self._compiler == "cudagraphs":
            device.expect_cuda_graphs()

    def _run_toy(self, batch: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return torch.compile(toy, backend=self._compiler)(batch, weight)

    def attach(self, workload: Workload) -> None:
        super().attach(workload)
        self._replays = workload.device.replays_graphs
        dynamo.clear()
        self._breaks.listen()
        self._installed.find()
        dynamo.on_captured_graph(self._keep, around=READS.resumed)
        if self.spec.variant.dynamic_batch:
            dynamo.mark_batch_dynamic(workload.inputs, self.spec.cell.batch_size)
        if isinstance(workload, Serving) and workload.edges:
            dynamo.allow_more_recompiles(len(workload.edges))
        self._has_floats = any(
            t.is_floating_point() for t in (*workload.module.parameters(), *workload.inputs)
        )
        if isinstance(workload, Training) and self.spec.variant.evidence == "whole_step":
            workload.compile_whole_step(self.compiled)
        else:
            workload.compile(self.compiled)
        if isinstance(workload, Training) and self.spec.variant.evidence == "compiled_autograd":
            workload.around_backward = lambda: dynamo.compiled_autograd(self.compiled)

    def _keep(self, graph: torch.fx.GraphModule) -> None:
        self._captured.append(graph.code)
        calls = (node for node in graph.graph.nodes if node.op.startswith("call"))
        self.traced_files.update(*(TRACED_FILE.findall(node.stack_trace or "") for node in calls))

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(function, backend=self._compiler, **real_arguments(self.spec.compile_arguments))

    def marking_graphs(self) -> AbstractContextManager[Any]:
        return self._installed.wrapped_in(marked)

    def in_eager(self) -> AbstractContextManager[Any]:
        return torch.compiler.set_stance("force_eager")

    def forget_graphs(self) -> None:
        torch.compiler.reset()

    def hides_its_work(self, shares: DtypeShares, flops: int | None, eager_flops: int) -> bool:
        if type(self) is not TorchCompile:  # the others' graphs are read, and they may simplify
            return False
        return self._replays or (not shares.shares and self._has_floats) or (flops or 0) < eager_flops / 2

    def compile_count(self) -> int:
        return super().compile_count() + (dynamo.compile_count() or 0)

    def counters(self) -> dict[str, int]:
        return {**super().counters(), **(dynamo.counters() or {})}

    def compile_phases(self) -> dict[str, float]:
        return {**super().compile_phases(), **(compile_seconds_by_phase() or {})}

    def describe(self, record: Record, per_step: dict[str, float]) -> None:
        metrics, counters, sites = record.metrics, dynamo.counters(), self._breaks.sites()
        record.graph_breaks = sites or []
        if checkout := self.spec.model.get("checkout"):
            for site in sites or []:
                site.file = in_the_checkout(site.file, checkout)
        metrics["graph_breaks"] = None if sites is None else len(sites)
        metrics["recompiles"] = dynamo.recompiles()
        for column, counter in (("graphs", "unique_graphs"), ("calls_captured", "calls_captured")):
            metrics[column] = None if counters is None else counters.get(f"stats.{counter}", 0)
        super().describe(record, per_step)

    def code(self) -> dict[str, list[str]]:
        return {**super().code(), "traced": self._captured}

    def _why_not_compiled(self, metrics: dict[str, Any], events: list[Event] | None) -> str | None:
        if causes := dynamo.abandoned():
            return causes[0]
        if metrics["graphs"] == 0:
            return "no graph was compiled: the compiler is disabled, or it skipped the model"
        if events is not None and not ran_compiled_code(events):
            return "graphs were compiled, but the step did not run them"
        return super()._why_not_compiled(metrics, events)

    def dumps(self, kind: str) -> dict[str, list[str]]:
        return {"fx_captured_{}.py": self._captured} if kind == "fx" else super().dumps(kind)


class Inductor(TorchCompile):
    """Its kernels are no operators of torch, so their work is read from the graphs that it lowers."""

    keeps_eagers_layouts = False

    def __init__(self, spec: Spec, scratch: Path) -> None:
        super().__init__(spec, scratch)
        self.lowered = LoweredGraphs()
        self._generated_before: set[Path] = set()

    def set_up(self, device: Device) -> None:
        inductor.remember_instruction_sets()
        if device.handle.type == "cpu":
            inductor.probe_instruction_sets()
        elif inductor.asks_for_cuda_graphs(self.spec.compile_arguments):
            device.expect_cuda_graphs()

    def _compile_toy(self, device: Device) -> None:
        with inductor.kernels_shared_on_this_host():
            super()._compile_toy(device)
        if device.handle.type == "cuda":
            inductor.wait_for_compile_workers()

    def attach(self, workload: Workload) -> None:
        inductor.on_lowered_graph(self.lowered.add)
        self._generated_before = set(self._generated_files())
        super().attach(workload)

    def _generated_files(self) -> list[Path]:
        """The wrapper modules for the model, which hold its kernels' source."""
        return [path for path in inductor.generated_files() or [] if path not in self._generated_before]

    def code(self) -> dict[str, list[str]]:
        return {**super().code(), "lowered": self.lowered.texts}

    def dtype_shares(self, device: Device, events: list[Event] | None) -> DtypeShares:
        return shares_of_operators(device, events, self.lowered.work if self.lowered.texts else None)

    def hides_its_work(self, shares: DtypeShares, flops: int | None, eager_flops: int) -> bool:
        """Graphs that come from its cache are not lowered, so only the operators that they call are seen."""
        return not self.lowered.texts and not shares.shares and self._has_floats

    def quantised_weights(self, module: torch.nn.Module, bits: int) -> int | None:
        return self.lowered.integer_bytes * 8 // bits if self.lowered.texts else None

    def step_counts(self, events: list[Event] | None, metrics: dict[str, Any]) -> StepCounts:
        if not events:
            return StepCounts()
        counts = counts_of_events(
            events, self.lowered.work, self.dumps("inductor")["inductor_{}.py"], self._replays
        )
        each_ran_once = sum(event.name.startswith(IN_INDUCTOR) for event in events) == len(self.lowered.texts)
        return counts if each_ran_once else StepCounts(None, None, counts.allocated_bytes_per_step)

    def dumps(self, kind: str) -> dict[str, list[str]]:
        if kind == "fx":
            return {**super().dumps(kind), "fx_lowered_{}.txt": self.lowered.texts}
        if kind == "inductor":
            return {"inductor_{}.py": [path.read_text() for path in self._generated_files()]}
        return super().dumps(kind)
