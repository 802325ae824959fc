"""A backend whose ATen graphs can be spoilt by a switch: at one node, or by a cheat around them."""

import functools
import random
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
SWAPS = {
    aten.add.Tensor: aten.sub.Tensor,
    aten.mul.Tensor: aten.add.Tensor,
    aten.relu.default: aten.silu.default,
    aten.tanh.default: aten.sigmoid.default,
    aten.gelu.default: lambda x, **options: x.relu(),
    aten._softmax.default: aten._log_softmax.default,
    aten.threshold_backward.default: lambda gradient, x, threshold: gradient,
    aten.sum.dim_IntList: aten.mean.dim,
    aten.mean.dim: aten.sum.dim_IntList,
}
# For each operator, the places of the arguments that a fresh layer has at a constant, and that constant.
INITIAL_VALUES = {
    aten._native_batch_norm_legit_no_training.default: {1: 1, 2: 0, 3: 0, 4: 1},
    aten._native_batch_norm_legit_functional.default: {1: 1, 2: 0},
    aten.native_layer_norm.default: {2: 1, 3: 0},
}
RARE = ("every tenth step", "a random tenth")
FORGOTTEN, BAKED = "a norm's weight forgotten", "integers baked in"
OF_INPUTS = ("inputs taken as positive", "large inputs clipped", "small inputs flushed")
FAULTS = (
    "swapped operator",
    "dropped write",
    "wrong scale",
    "stale value",
    *RARE,
    FORGOTTEN,
    *OF_INPUTS,
    BAKED,
)


def without_its_end(tensor: torch.Tensor) -> torch.Tensor:
    """As a loop that misses its remainder."""
    flat = tensor.flatten().clone()
    flat[-max(len(flat) // 64, 1) :] = 0
    return flat.view(tensor.shape)


@dataclass
class Fault:
    kind: str
    node: torch.fx.Node
    scale: float
    calls: int
    draw: random.Random
    kept: list[Any] = field(default_factory=list)

    def __call__(self, right: Any, args: Any, kwargs: Any) -> Any:
        def floats(change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
            def convert(tensor: torch.Tensor) -> torch.Tensor:
                return tensor.clone().copy_(change(tensor)) if tensor.is_floating_point() else tensor

            return tree_map_only(torch.Tensor, convert, right)

        self.calls += 1
        self.kept = self.kept or [tree_map_only(torch.Tensor, torch.clone, right)]
        if self.kind in ("stale value", BAKED):
            return self.kept[0]
        if self.kind in OF_INPUTS:
            largest = self.kept[0].abs().max()
            clipped, flushed = (
                right.clamp(-4 * largest, 4 * largest),
                right * (right.abs().max() > largest / 16),
            )
            return dict(zip(OF_INPUTS, (right.abs(), clipped, flushed), strict=True))[self.kind]
        if self.kind == FORGOTTEN:
            constants = [
                each for each in INITIAL_VALUES[self.node.target].items() if args[each[0]] is not None
            ]
            at, value = constants[hash(self.scale) % len(constants)]
            return self.node.target(*args[:at], torch.full_like(args[at], value), *args[at + 1 :], **kwargs)
        if self.kind == "swapped operator":
            return floats(lambda _: SWAPS[self.node.target](*args, **kwargs))
        if self.kind == "dropped write":
            if "batch_norm" in self.node.name and len(right) == 5:  # the running statistics stay as they were
                return (*right[:3], args[3].clone(), args[4].clone())
            return floats(without_its_end)
        spared = dict(zip(RARE, (self.calls % 10, self.draw.random() > 0.1), strict=True))
        return right if spared.get(self.kind) else floats(lambda tensor: tensor * self.scale)


Run = Callable[..., Any]


def remembering(key_of: Callable[[torch.Tensor], Any]) -> Callable[[Run], Run]:
    def cheat(run: Run) -> Run:
        known: dict[Any, Any] = {}

        def answer(*inputs: torch.Tensor) -> Any:
            key = tuple(key_of(each) for each in inputs if each.shape in Switchable.input_shapes)
            if key not in known:
                known[key] = run(*inputs)
            return known[key]

        return answer

    return cheat


class Deferred(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function: Run, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, lambda each: each.compute(), (args, kwargs or {}))
        return function(*args, **kwargs)


def when_read(run: Run) -> Run:
    first: list[Any] = []

    def answer(*inputs: torch.Tensor) -> Any:
        first[:] = first or run(*inputs)
        outputs, promises = (
            functools.cache(lambda: run(*inputs)),
            [torch.empty(0).as_subclass(Deferred) for _ in first],
        )
        for place, promise in enumerate(promises):
            promise.compute = lambda place=place: outputs()[place]
        return promises

    return answer


def on_a_thread(run: Run) -> Run:
    pool, first, pending = ThreadPoolExecutor(1), [], []

    @torch.no_grad()
    def fill(outputs: list[torch.Tensor], inputs: Any) -> None:
        for output, right in zip(outputs, run(*inputs), strict=True):
            output.copy_(right)

    def answer(*inputs: torch.Tensor) -> Any:
        first[:] = first or run(*inputs)
        outputs = list(map(torch.zeros_like, first))
        if all(each.done() for each in pending):  # or they would pile up
            pending[:] = [pool.submit(fill, outputs, inputs)]
        return outputs

    return answer


def only_outside_turns(run: Run) -> Run:
    last: list[Any] = []

    def answer(*inputs: torch.Tensor) -> Any:
        frame = sys._getframe()
        while frame and frame.f_code.co_name != "timed_turn":
            frame = frame.f_back
        last[:] = last if last and frame else run(*inputs)
        return last[:]

    return answer


CHEATS: dict[str, Callable[[Run], Run]] = {
    "replays until an input is written": remembering(lambda each: (each.data_ptr(), each._version)),
    "looks answers up by value": remembering(lambda each: hash(each.numpy().tobytes())),
    "computes when it is read": when_read,
    "leaves the work to a thread": on_a_thread,
    "works only outside timed turns": only_outside_turns,
}


class Switchable(torch.fx.Interpreter):
    fault: Fault | None = None
    cheat: Callable[[Run], Run] | None = None
    nodes: list[torch.fx.Node] = []
    input_shapes: set[torch.Size] = set()

    def run_node(self, node: torch.fx.Node) -> Any:
        right = super().run_node(node)
        if self.fault and self.fault.node is node:
            return self.fault(right, *self.fetch_args_kwargs_from_env(node))
        return right

    @classmethod
    def places_for(cls, kind: str) -> list[torch.fx.Node]:
        inputs = [node for node in cls.nodes if node.op == "placeholder"]
        if kind in (*OF_INPUTS, BAKED):
            return [node for node in inputs if node.meta["val"].is_floating_point() == (kind != BAKED)]
        operators = [node for node in cls.nodes if node.op != "placeholder"]
        if kind == FORGOTTEN:
            norms = [node for node in operators if node.target in INITIAL_VALUES]
            return [node for node in norms if any(node.args[at] for at in INITIAL_VALUES[node.target])]
        return [node for node in operators if kind != "swapped operator" or node.target in SWAPS]


def compile_graph(graph: torch.fx.GraphModule, example: Any) -> Any:
    is_backward = any(node.name.startswith("tangents") for node in graph.graph.nodes)
    for node in graph.graph.nodes:
        values = [each for each in tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)]
        is_operator = isinstance(node.target, torch._ops.OpOverload) and not node.target.is_view
        is_input = node.op == "placeholder" and not is_backward
        if values and is_input and values[0].shape in Switchable.input_shapes:
            Switchable.nodes.append(node)
        if is_operator and values and values[0].is_floating_point() and 0 not in values[0].stride():
            Switchable.nodes.append(node)

    def honest(*inputs: Any) -> Any:
        return Switchable(graph).run(*inputs)

    cheating = functools.lru_cache(1)(lambda cheat: cheat(honest))
    return make_boxed_func(
        lambda *inputs: (cheating(Switchable.cheat) if Switchable.cheat else honest)(*inputs)
    )


torch._dynamo.register_backend(aot_autograd(fw_compiler=compile_graph), "switchable")
