"""A graph with real inputs, from which any set of operators can be cut as a graph of its own."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate

from benchgrid.worker.checks.dropout_rates import FUNCTIONS
from benchgrid.worker.internals.graphs import switches_a_mode, target_name
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.trees import tensors_in

# A backend may read these, so a part has them as the whole graph did.
KEPT_META = ("nn_module_stack", "source_fn_stack", "stack_trace")
ORIGIN = "id of the node that this was cut from"
# These hold whatever was in memory, which is no answer.
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
CASTS = {"float", "half", "bfloat16"}


def span_of(shape: Collection[int], strides: Collection[int]) -> int:
    """How many elements of storage such a tensor reaches."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


def copy_of(tensor: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor] = torch.clone) -> Any:
    """With the same strides, gaps and overlaps included, and outside any autograd graph."""
    plain = tensor.detach()
    if plain.layout != torch.strided or plain.is_nested or type(plain) is not torch.Tensor:
        return change(plain)
    storage = plain.as_strided([span_of(plain.shape, plain.stride())], [1])
    return change(storage).as_strided(plain.shape, plain.stride()).detach()


def in_the_role_of(tensor: torch.Tensor, values: torch.Tensor) -> Any:
    """A weight if that is one, and with a gradient if that has one."""
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(values, tensor.requires_grad)
    return values.detach().requires_grad_(tensor.requires_grad)


def snapshot(value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or isinstance(value, torch.nn.Parameter):
        return value
    return copy_of(value).requires_grad_(value.requires_grad)


def random_state(device: torch.device) -> bytes:
    state = torch.cuda.get_rng_state() if device.type == "cuda" else torch.get_rng_state()
    return state.numpy().tobytes()


def does_work(node: fx.Node) -> bool:
    is_uninitialised = target_name(node).partition(".")[0] in UNINITIALISED
    return node.op.startswith("call") and not (switches_a_mode(node) or is_uninitialised)


def rate_argument(node: fx.Node) -> tuple[int, str] | None:
    """The position and name of a dropout's rate."""
    name = target_name(node)
    return FUNCTIONS[name][1:] if name in FUNCTIONS and name != "bernoulli_" else None


def turn_off_dropout(node: fx.Node) -> None:
    if argument := rate_argument(node):
        position, name = argument
        node.update_arg(position, 0.0) if len(node.args) > position else node.update_kwarg(name, 0.0)


def drop_idle_switches(graph: fx.Graph) -> None:
    """Those of autocast and gradients between which no operator is left."""
    for node in list(graph.nodes):
        before = node.prev
        if switches_a_mode(node) and switches_a_mode(before):
            if node.args[:1] == (before,):
                graph.erase_node(node)
                graph.erase_node(before)
            elif node.target is before.target and "grad" in target_name(node):
                graph.erase_node(before)


def short_name(node: fx.Node) -> str:
    """Dynamo names a weight by its whole path."""
    return re.sub(r"^l_(.*_(parameters|buffers)_)?", "", node.name).strip("_") or "x"


class Watched(fx.Interpreter):
    """`watch` gets each node, the values so far and a function that runs the node."""

    def __init__(self, module: fx.GraphModule, watch: Callable[..., Any]) -> None:
        super().__init__(module)
        self.watch, self.extra_traceback = watch, False

    def run_node(self, node: fx.Node) -> Any:
        return self.watch(node, self.env, functools.partial(super().run_node, node))


@dataclass
class Graph:
    module: fx.GraphModule
    inputs: list[Any]
    device: torch.device
    """Where eager runs it."""
    grad: bool = False
    autocast: torch.dtype | None = None
    calls: int = 1
    """In one step."""

    @contextlib.contextmanager
    def modes(self, device: torch.device) -> Iterator[None]:
        autocast = torch.autocast(device.type, self.autocast) if self.autocast else contextlib.nullcontext()
        with torch.set_grad_enabled(self.grad), autocast:
            yield

    def replay(self, watch: Callable[..., Any]) -> None:
        seed_everything(0)
        with self.modes(self.device):
            Watched(self.module, watch).run(*map(snapshot, self.inputs))

    @functools.cached_property
    def _survey(self) -> tuple[dict[fx.Node, bool], set[fx.Node]]:
        operators, unpacking = {}, set()

        def watch(node: fx.Node, values: dict[fx.Node, Any], run: Callable[[], Any]) -> Any:
            before, given = random_state(self.device), [values[each] for each in node.all_input_nodes]
            result = run()
            if node.target in (operator.getitem, getattr) and not isinstance(given[0], torch.Tensor):
                unpacking.add(node)
            elif does_work(node) and tensors_in([given, result]):
                operators[node] = random_state(self.device) != before
            return result

        self.replay(watch)
        return operators, unpacking

    @property
    def operators(self) -> dict[fx.Node, bool]:
        """The nodes that work on tensors, in order, each with whether it draws random numbers."""
        return self._survey[0]

    @functools.cached_property
    def written_inputs(self) -> list[int]:
        """Those with a gradient that the graph changes in place, which autograd allows only on a copy."""
        if not self.grad:
            return []
        inputs = [copy_of(each) for each in self.inputs]
        with self.modes(self.device):
            self.module(*inputs)
        pairs = enumerate(zip(self.inputs, inputs))
        return [place for place, (a, b) in pairs if a.requires_grad and (b._version or not torch.equal(a, b))]

    def cut(self, chosen: Collection[fx.Node], dropout: bool = True, also: Collection[fx.Node] = ()) -> Graph:
        """Its inputs are what eager gives those nodes. It returns what others use, and `also`."""
        graph, inputs, inside, copies = fx.Graph(), [], set(chosen), {}
        results: list[fx.Node] = []
        for node in self.module.graph.nodes:
            if node in self._survey[1] and node.args[0] in inside:
                inside.add(node)

        def as_input(node: fx.Node, value: Any) -> Any:
            if isinstance(value, torch.nn.Module):
                return graph.node_copy(node)
            if not isinstance(value, torch.Tensor):
                return value
            inputs.append(snapshot(value))
            first_call = next((each for each in graph.nodes if each.op != "placeholder"), None)
            with graph.inserting_before(first_call) if first_call else contextlib.nullcontext():
                placeholder = graph.placeholder(short_name(node))
            placeholder.target = placeholder.name  # which is unique
            return placeholder

        def watch(node: fx.Node, values: dict[fx.Node, Any], run: Callable[[], Any]) -> Any:
            if node not in inside and not switches_a_mode(node):
                return run()
            for given in (each for each in node.all_input_nodes if each not in copies):
                copies[given] = map_aggregate(values[given], functools.partial(as_input, given))
            copied = copies[node] = graph.node_copy(node, copies.__getitem__)
            copied.meta = {key: node.meta[key] for key in KEPT_META if key in node.meta} | {ORIGIN: id(node)}
            if not dropout and self.operators.get(node):
                turn_off_dropout(copied)
            result = run()
            if tensors_in(result) and (node in also or not node.users or not inside.issuperset(node.users)):
                results.append(copied)
            return result

        self.replay(watch)
        drop_idle_switches(graph)
        graph.output(tuple(results))
        return replace(self, module=fx.GraphModule(self.module, graph), inputs=inputs)

    def with_constants(self, change: Callable[[Any], Any]) -> Graph:
        """A copy in which `change` has given each argument that is no tensor."""
        graph = copy.deepcopy(self.module.graph)
        for node in graph.nodes:
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), change)
        return replace(self, module=fx.GraphModule(self.module, graph))

    def on(self, device: torch.device) -> Graph:
        """The tensors that it makes are made there."""

        def move(value: Any) -> Any:
            return device if isinstance(value, torch.device) and value.type == self.device.type else value

        return self if device.type == self.device.type else self.with_constants(move)

    def with_contiguous_inputs(self) -> Graph:
        """As they reach XLA's device, which keeps no strides."""
        return replace(
            self, inputs=[in_the_role_of(each, each.detach().contiguous()) for each in self.inputs]
        )

    def in_fp64(self) -> Graph:
        def widen(value: Any) -> Any:
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                return in_the_role_of(value, copy_of(value, torch.Tensor.double))
            return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value

        wide = self.with_constants(widen)
        for node in wide.module.graph.nodes:
            if node.op == "call_method" and node.target in CASTS:
                node.target = "double"
        wide.module.recompile()
        return replace(wide, inputs=list(map(widen, self.inputs)), autocast=None)
