"""Answers the launcher's questions about one cell's model, until the launcher ends the process."""

from __future__ import annotations

import functools
import itertools
import math
import sys
import time
import traceback
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.findings import ERROR, REAL, RIGHT, UNRUNNABLE, Case, Outcome
from benchgrid.core.precisions import Precision
from benchgrid.core.record import Record
from benchgrid.core.typed_json import Json
from benchgrid.core.worker_task import WorkerTask
from benchgrid.worker.backends.base import backend_class
from benchgrid.worker.backends.eager import Eager
from benchgrid.worker.channel import Channel
from benchgrid.worker.checks.input_writer import InputWriter
from benchgrid.worker.checks.unseen import EXTREMES
from benchgrid.worker.cores import confine_to
from benchgrid.worker.devices import Device, device_of, open_device
from benchgrid.worker.explain.capture import Call, capture
from benchgrid.worker.explain.graph import ORIGIN, Graph
from benchgrid.worker.explain.made_up import sizes_to_shrink, with_made_up_inputs
from benchgrid.worker.explain.module_clock import ModuleClock
from benchgrid.worker.explain.module_questions import ModuleQuestions
from benchgrid.worker.explain.runner import Runner, lowered
from benchgrid.worker.explain.script import Script
from benchgrid.worker.explain.settings import settings_in_force
from benchgrid.worker.explain.trial import (
    EagerError,
    Expected,
    answers_of,
    in_eager,
    judge_statistics,
    judge_values,
    rule_for,
)
from benchgrid.worker.explain.xla_sites import xla_sites
from benchgrid.worker.failures import describe_failure
from benchgrid.worker.internals import dynamo
from benchgrid.worker.internals.graphs import operator_name
from benchgrid.worker.measure import loaded_versions
from benchgrid.worker.models.build import build_model, checksum
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.entry_points import find_entry_points
from benchgrid.worker.models.rewrite import rewritten
from benchgrid.worker.models.state import State
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.source_lines import line_that_raised
from benchgrid.worker.timing.steps import Preparing, timed_turn
from benchgrid.worker.timing.upkeep import Upkeep
from benchgrid.worker.timing.warm_up import compile_seconds, warm_up
from benchgrid.worker.workloads.base import Workload
from benchgrid.worker.workloads.choice import workload_for

SAVED_INPUTS = "torch.load(__file__[:-2] + 'pt')"


class Server:
    """Each public method is a question, as are those of `modules`. Its arguments and its answer are JSON."""

    def __init__(self, task: WorkerTask, channel: Channel) -> None:
        self.task, self.spec, self.channel = task, task.spec, channel
        self.folder = self.spec.model.get("folder") or self.spec.directory
        self.device = device_of(self.spec)
        self.eager_device = open_device(self.spec.reference_device)
        if self.spec.precision_row.dtype:
            self.device.use_arithmetic(self.spec.precision)
        self.backend = backend_class(self.spec)(self.spec, channel.scratch)
        self.calls: list[Call] = []
        self._has_toolchain = False
        self._step: Callable[[], Any] = lambda: None
        self._before_step: Callable[[], None] = lambda: None
        self._clock: ModuleClock | None = None
        self.modules = ModuleQuestions(task, self._in_eager, self.folder)

    def _placed(self, built: Built, device: Device, precision: Precision) -> Workload:
        if self.spec.variant.rewrite:
            built = rewritten(built, self.spec, device, self.channel)
        seed_everything(self.spec.seed)
        return workload_for(self.spec, built, precision, device)

    def _workload(self, device: Device, only_rounded: bool = False) -> Workload:
        self.modules.forget_model()
        built = build_model(self.spec)._replace(only_rounded=only_rounded)
        return self._placed(built, device, self.spec.precision_row)

    def _in_eager(self, precision: Precision) -> tuple[Workload, str]:
        built = build_model(self.spec)._replace(only_rounded=True)
        as_built = checksum(built)
        return self._placed(built, self.eager_device, precision), as_built

    def settings(self) -> Json:
        found = settings_in_force(self.spec, str(self.channel.scratch))
        return {
            "settings": found,
            "versions": loaded_versions(),
            "hardware": self.device.name(),
            "path": sys.path,
        }

    def start_toolchain(self) -> Json:
        if not self._has_toolchain:
            self.backend.start_toolchain(self.device)
            self._has_toolchain = True
        return {}

    def operators(self) -> Json:
        self.backend.forget_graphs()
        dynamo.clear()
        # Eager cannot run weights that are stored for ONNX.
        workload = self._workload(self.eager_device, self.spec.backend.takes_onnx)
        find_entry_points(workload, self.channel.scratch)
        if extreme := next((each for each in EXTREMES if each in self.task.failed_because), None):
            writer = InputWriter(workload)
            writer.choose(extreme)
            writer.write(0)
        self.calls = capture(workload, self.folder, self.spec.backend.xla)
        return {
            "operators": [asdict(call.operator) for call in self.calls],
            "missed": dynamo.abandoned() or [],
        }

    def _cut(self, places: list[int], dropout: bool, also: Collection[int] = ()) -> list[Graph]:
        """One graph for each of the model's that has some of these operators."""
        extra = {self.calls[place].node for place in also}
        groups = itertools.groupby((self.calls[place] for place in places), lambda call: id(call.graph))
        return [
            calls[0].graph.cut([call.node for call in calls], dropout, extra)
            for calls in (list(group) for _, group in groups)
        ]

    def _graphs(self, case: Case) -> list[tuple[Graph, list[str]]]:
        """Each with expressions for its inputs."""
        graphs = self._cut(case.operators, case.random)
        if case.lowered is not None:
            whole = lowered(graphs[0], self.eager_device)
            graphs = [whole.cut([list(whole.operators)[place] for place in case.lowered])]
        if self.spec.backend.xla:
            graphs = [graph.with_contiguous_inputs() for graph in graphs]
        if case.values != REAL:
            return [with_made_up_inputs(graph, case.values, case.shrunk) for graph in graphs]
        return [(graph, [f"{SAVED_INPUTS}[{n}]" for n in range(len(graph.inputs))]) for graph in graphs]

    def _compiled(self, graph: Graph) -> Runner:
        in_eager(lambda: graph.written_inputs)  # so that the backend is not blamed if this raises
        return Runner(graph, self.device, self.backend.compiled)

    @functools.cached_property
    def _rule(self) -> Precision:
        return rule_for(self.spec, (each for call in self.calls for each in call.graph.inputs))

    def trial(self, **fields: Any) -> Json:
        case, outcome = Case(**fields), Outcome(RIGHT)
        try:
            for graph, _ in in_eager(lambda: self._graphs(case)):
                self.backend.forget_graphs()
                if case.random:
                    outcome = judge_statistics(self._compiled(graph), self.eager_device)
                else:
                    outcome = judge_values(self._compiled(graph), self.eager_device, self._rule, case.steps)
                if outcome.kind != RIGHT:
                    break
        except Exception as error:
            traceback.print_exc()
            outcome = Outcome(
                UNRUNNABLE if isinstance(error, EagerError) else ERROR, describe_failure(error).reason
            )
        return {"outcome": asdict(outcome)}

    def lowered_operators(self, **fields: Any) -> Json:
        whole = lowered(self._graphs(Case(**fields))[0][0], self.eager_device)
        return {"names": list(map(operator_name, whole.operators))}

    def sizes(self, **fields: Any) -> Json:
        return {"sizes": sizes_to_shrink(self._graphs(Case(**fields))[0][0])}

    def script(self, case: Json, outcome: Json, title: str, limit_s: float, path: str) -> Json:
        graph, inputs = self._graphs(Case(**case))[0]
        if case["values"] == REAL:
            torch.save([each.detach() for each in graph.inputs], Path(path).with_suffix(".pt"))
        return {
            "text": Script(self.spec, graph, inputs, Case(**case), Outcome(**outcome)).text(title, limit_s)
        }

    def growth(self, operators: list[int], after: list[int]) -> Json:
        """The error of the first result that follows each operator of `after`, where all run together."""
        rows, by_node = [], {id(self.calls[place].node): place for place in after}
        for graph in self._cut(operators, False, after):
            self.backend.forget_graphs()
            expected = Expected(graph, self.eager_device, 1.0, self._rule)
            answers = expected.sound(answers_of(self._compiled(graph), torch.clone))
            found = {each.name: each for each in expected.findings(answers, in_full=True)}
            for number, node in enumerate(graph.module.graph.output_node().args[0]):
                if node.meta[ORIGIN] in by_node and (each := found.get(f"output.{number}")) and each.scale:
                    error, allowed = each.error / each.scale, each.limit(self._rule.tolerance) / each.scale
                    rows.append({"place": by_node[node.meta[ORIGIN]], "error": error, "allowed": allowed})
        return {"rows": [row for row in rows if math.isfinite(row["error"])]}

    def sites(self) -> Json:
        return {"sites": xla_sites(self._workload(self.device), self.folder)}

    def prepare_step(self) -> Json:
        """The cell's own step, compiled as in its measurement."""
        workload, backend, record = self._workload(self.device), self.backend, Record("ok")
        if backend.takes_over_calls:
            find_entry_points(workload, self.channel.scratch)
        self.start_toolchain()
        backend.attach(workload)
        before = backend.compile_phases()
        upkeep = Upkeep(State(workload, self.channel.scratch / "state", with_weights=False), backend)
        steps = warm_up(
            workload.step,
            upkeep.compile_count,
            self.channel.clock,
            after_all_batches=upkeep.after_warm_up_step,
            first_compiles=bool(self.spec.variant.rewrite),
        )
        backend.describe(record, {})
        self._step, self._before_step, self._clock = workload.step, upkeep.before_step, None
        phases = {name: seconds - before.get(name, 0) for name, seconds in backend.compile_phases().items()}
        phases["all"] = compile_seconds(steps) or 0
        return {**self._warm_step(), "phases": phases, "graphs": backend.graphs()}

    def prepare_modules(self, modules: list[str]) -> Json:
        """The step in eager, whose turns also give the own time of each of these."""
        self._step = self._before_step = lambda: None  # which frees the last model
        workload = self._workload(self.eager_device, self.spec.backend.takes_onnx)
        clock, eager = ModuleClock(workload, modules), Eager(self.spec, self.channel.scratch)
        upkeep = Upkeep(State(workload, self.channel.scratch / "state", with_weights=False), eager)
        warm_up(
            clock.step, upkeep.compile_count, self.channel.clock, after_all_batches=upkeep.after_warm_up_step
        )
        self._step, self._before_step, self._clock = clock.step, upkeep.before_step, clock
        return {**self._warm_step(), "called": sorted(clock.called)}

    def prepare_operators(self, operators: list[int], inputs: int = 1) -> Json:
        """With none, a graph that does next to nothing, whose time is that of a call with so many inputs."""
        graphs = self._cut(operators, dropout=True) or [self._least_graph(inputs)]
        self.backend.forget_graphs()
        steps = [step for graph in graphs for step in [self._compiled(graph).step()] * graph.calls]
        self._step, self._before_step = lambda: [step() and None for step in steps], lambda: None
        self._clock = None
        warm_up(self._step, self.backend.compile_count, self.channel.clock)
        given = sum(len(graph.inputs) * graph.calls for graph in graphs)
        return {**self._warm_step(), "calls": len(steps), "inputs": given}

    def _least_graph(self, inputs: int) -> Graph:
        grad, home = self.spec.cell.mode == "train", self.eager_device.handle
        graph = torch.fx.Graph()
        given = [graph.placeholder(f"input_{place}") for place in range(inputs)]
        graph.output((graph.call_function(torch.stack, (given,)),))
        ones = [torch.ones(1, device=home, requires_grad=grad) for _ in given]
        return Graph(torch.fx.GraphModule({}, graph), ones, home, grad)

    def _warm_step(self) -> Json:
        confine_to(self.task.cores)
        self._before_step()
        start = time.perf_counter()
        self._step()
        return {"step_ms": 1000 * (time.perf_counter() - start)}

    def time(self, is_probe: bool = False, **order: Any) -> Json:
        samples, usage = timed_turn(self._step, Preparing(self._before_step), self.task.cores, **order)
        modules = self._clock and self._clock.take_last(len(samples))
        return {"samples_ms": samples, "usage": usage._asdict(), "modules_ms": modules}


def serve_questions(task: WorkerTask, channel: Channel) -> Record:
    server = Server(task, channel)
    channel.enter("answering")
    order = channel.ask("ready")
    while question := order.pop("question", None):
        try:
            answer = getattr(server if hasattr(server, question) else server.modules, question)(**order)
        except Exception as error:
            traceback.print_exc()
            answer = {
                "failure": describe_failure(error).reason,
                "source": line_that_raised(error, server.folder),
            }
        order = channel.ask("answer", **answer)
    return Record("ok")
