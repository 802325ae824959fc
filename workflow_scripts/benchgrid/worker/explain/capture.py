"""Runs one step in eager, and keeps each graph that Dynamo would hand to a backend, with its inputs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.optim.optimizer import register_optimizer_step_pre_hook

from benchgrid.core.findings import Operator
from benchgrid.worker.explain.graph import Graph, rate_argument, snapshot
from benchgrid.worker.internals.graphs import operator_name, weights_as_inputs
from benchgrid.worker.source_lines import line_of_node
from benchgrid.worker.workloads.base import Workload
from benchgrid.worker.workloads.training import Training


class Call(NamedTuple):
    graph: Graph
    node: fx.Node
    operator: Operator


def calling_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


class ModuleNames:
    """The names that `named_modules` gives."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._names = {id(layer): name for name, layer in model.named_modules()}

    def running(self, frames: Iterable[FrameType]) -> str:
        owners = (self._names.get(id(frame.f_locals.get("self"))) for frame in frames)
        return next((name for name in owners if name is not None), "")

    def of(self, node: fx.Node, frames: list[FrameType]) -> str:
        """Dynamo notes an expression such as L['self'].blocks[7], of the frame that it compiled."""
        for expression, _ in reversed(node.meta.get("nn_module_stack", {}).values()):
            for frame in frames:
                with suppress(Exception):
                    return self._names[id(eval(expression, {"L": frame.f_locals, "G": frame.f_globals}))]
        return self.running(frames)


def capture(workload: Workload, folder: str | None, with_loss: bool) -> list[Call]:
    """A graph that one module calls again is kept once. `with_loss` is for backends that also run that."""
    names, device = ModuleNames(workload.module), workload.device.handle
    graphs: dict[tuple[int, str], tuple[Graph, dict[fx.Node, str]]] = {}

    def backend(module: fx.GraphModule, example: Any) -> Callable[..., Any]:
        def run(*inputs: Any) -> Any:
            frames = [each for each in calling_frames() if each.f_code.co_filename != __file__]
            if (key := (id(module), names.running(frames))) in graphs:
                graphs[key][0].calls += 1
            else:
                cast = (
                    torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None
                )
                graph = Graph(module, list(map(snapshot, inputs)), device, torch.is_grad_enabled(), cast)
                graphs[key] = graph, {node: names.of(node, frames) for node in module.graph.nodes}
            return module(*inputs)

        return run

    compiled = functools.partial(torch.compile, backend=backend, dynamic=False)
    workload.compile(compiled)
    if with_loss and isinstance(workload, Training):
        workload.loss = compiled(workload.loss)
    # The graphs keep the weights themselves, which must stay as they are.
    with register_optimizer_step_pre_hook(lambda optimizer, *_: optimizer.zero_grad()), weights_as_inputs():
        workload.step()
    return [
        Call(graph, node, describe(node, modules[node], is_random, folder))
        for graph, modules in graphs.values()
        for node, is_random in graph.operators.items()
    ]


def describe(node: fx.Node, module: str, is_random: bool, folder: str | None) -> Operator:
    is_dropout = is_random and rate_argument(node) is not None
    return Operator(operator_name(node), module, line_of_node(node, folder), is_random, is_dropout)
