"""How many faults, planted in real models' graphs, the accuracy check catches. See docs/accuracy.md.

    ./run python benchmarks/planted_faults.py

Each model is compiled once, to ATen graphs whose nodes can be spoilt by a switch. A fault then gets the
cell's own check. Whether it matters is decided apart from that: on whole tensors, and with another seed.
"""

import argparse
import itertools
import json
import operator
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils._pytree import tree_leaves, tree_map_only

from benchgrid.core.reference import parts_for
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import make_plan
from benchgrid.launch.cell_process import worker_task
from benchgrid.worker.channel import Channel
from benchgrid.worker.checks.cell_check import CellCheck
from benchgrid.worker.checks.reference import compute_reference
from benchgrid.worker.measure import Measurement
from benchgrid.worker.models.build import build_model
from benchgrid.worker.trees import tensors_in

aten = torch.ops.aten
BERT = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 512}
GPT = {"n_layer": 2, "n_embd": 128, "n_head": 2, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
TEXT = {"sequence_length": 32, "batch_size": 2}
# Dropout is off, since its check compiles the model anew, and has tests of its own.
MODELS = {
    "shufflenet": {"torchvision": "shufflenet_v2_x0_5", "input_shape": [3, 64, 64], "batch_size": 4},
    "resnet": {"timm": "test_resnet", "input_shape": [3, 64, 64], "batch_size": 4},
    "vit": {"timm": "test_vit", "batch_size": 2},
    "bert": {"transformers": "BertForMaskedLM", "args": {**BERT, **NO_DROPOUT, "vocab_size": 2000}, **TEXT},
    "gpt2": {"transformers": "GPT2LMHeadModel", "args": {**GPT, "vocab_size": 2000}, **TEXT},
}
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
KINDS = (
    "swapped operator",
    "dropped write",
    "wrong scale",
    "stale value",
    "every tenth step",
    "a random tenth",
)
TOLERANCE = 1e-4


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
        if self.kind == "swapped operator":
            return floats(lambda _: SWAPS[self.node.target](*args, **kwargs))
        if self.kind == "dropped write":
            if "batch_norm" in self.node.name and len(right) == 5:  # the running statistics stay as they were
                return (*right[:3], args[3].clone(), args[4].clone())
            return floats(without_its_end)
        if self.kind == "stale value":
            self.kept = self.kept or [floats(torch.clone)]
            return self.kept[0]
        spared = {"every tenth step": self.calls % 10, "a random tenth": self.draw.random() > 0.1}
        return right if spared.get(self.kind) else floats(lambda tensor: tensor * self.scale)


def without_its_end(tensor: torch.Tensor) -> torch.Tensor:
    """As a loop that misses its remainder."""
    flat = tensor.flatten().clone()
    flat[-max(len(flat) // 64, 1) :] = 0
    return flat.view(tensor.shape)


class Switchable(torch.fx.Interpreter):
    fault: Fault | None = None
    nodes: list[torch.fx.Node] = []

    def run_node(self, node: torch.fx.Node) -> Any:
        right = super().run_node(node)
        if self.fault and self.fault.node is node:
            return self.fault(right, *self.fetch_args_kwargs_from_env(node))
        return right


def compile_graph(graph: torch.fx.GraphModule, example: Any) -> Any:
    for node in graph.graph.nodes:
        values = [each for each in tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)]
        is_operator = isinstance(node.target, torch._ops.OpOverload) and not node.target.is_view
        if is_operator and values and values[0].is_floating_point() and 0 not in values[0].stride():
            Switchable.nodes.append(node)
    return make_boxed_func(lambda *inputs: Switchable(graph).run(*inputs))


torch._dynamo.register_backend(aot_autograd(fw_compiler=compile_graph), "switchable")


def whole_answers(cell: Measurement, other_batches: Any, change: Any = None) -> list[torch.Tensor]:
    """Of a step on the model's inputs, and of one on another seed's that follows it."""
    workload, answers = cell.workload, []
    own = workload.batches
    for workload.batches in (own, other_batches):
        cell.upkeep.state.reset(change)
        result = workload.step()
        gradients = [each.grad for each in workload.module.parameters() if each.grad is not None]
        answers += [each.clone() for each in tensors_in([result, gradients, list(workload.module.buffers())])]
    workload.batches = own
    return answers


def changes(found: list[torch.Tensor], right: list[torch.Tensor]) -> list[float]:
    pairs = zip(found, right, strict=True)
    return [(a.double() - b.double()).norm().nan_to_num(1e30).item() for a, b in pairs]


def allowances(cell: Measurement, batches: Any, right: list[torch.Tensor]) -> list[float]:
    """Twice the tolerance, and in train twice what weights that are off by the tolerance do to a tensor."""
    nudged = whole_answers(cell, batches, lambda weight: weight * (1 + TOLERANCE * torch.randn_like(weight)))
    pairs = zip(right, changes(nudged, right), strict=True)
    return [2 * (TOLERANCE * tensor.double().norm().item() + moved) + 1e-12 for tensor, moved in pairs]


def warmed_up_cell(folder: Path, model: str, mode: str) -> Measurement:
    (suite := folder / "suite.yaml").write_text(
        json.dumps({"name": "real", "models": {model: MODELS[model]}})
    )
    config = {
        "suite": str(suite),
        "results": str(folder),
        "device": "cpu",
        "precisions": "fp32",
        "modes": mode,
    }
    run = make_plan(load_config({**config, "backends": "aot_eager", "measure": "accuracy"}), []).run
    spec = run.plan.cells[0].spec
    assert spec
    spec.model = json.loads(json.dumps(spec.model))  # as a worker gets it, with plain floats
    spec.backend = replace(spec.backend, compiler="switchable")
    task, channel = worker_task(run.slots(spec)[0], folder), Channel(folder)
    compute_reference(spec, task.reference, parts_for(["fp32"]), channel)
    torch.compiler.reset()
    cell, Switchable.fault = Measurement(task, channel), None
    cell.backend.start_toolchain = lambda device: None
    Switchable.nodes.clear()
    cell.warm_up()
    return cell


def verdict_on(cell: Measurement) -> str:
    check = CellCheck(cell.spec, cell.task.reference, cell.upkeep.state, cell.backend, time.perf_counter)
    check.first_step(cell.workload.step)
    verdict = check.verdict(cell.precision).verdict
    check.trials.return_to_own_inputs()
    return verdict


def main(each: int, seed: int) -> None:
    draw, counts = random.Random(seed), Counter[tuple[str, str]]()
    for model, mode in itertools.product(MODELS, ("eval", "train")):
        with tempfile.TemporaryDirectory() as folder:
            cell = warmed_up_cell(Path(folder), model, mode)
            assert verdict_on(cell) == "pass", "a cell with no fault must pass"
            other = build_model(replace(cell.spec, seed=1))
            batches = cell.workload.place(other.inputs, other.labels)
            right = whole_answers(cell, batches)
            allowed = allowances(cell, batches, right)
            for kind in itertools.islice(itertools.cycle(KINDS), each):
                nodes = [node for node in Switchable.nodes if kind != KINDS[0] or node.target in SWAPS]
                scale = 1 + draw.choice([-1, 1]) * 10 ** draw.uniform(-3, -0.3)
                fault = Fault(kind, draw.choice(nodes), scale, draw.randrange(10), draw)
                Switchable.fault = replace(fault, kind="wrong scale") if "tenth" in kind else fault
                change = max(map(operator.truediv, changes(whole_answers(cell, batches), right), allowed))
                Switchable.fault = fault
                caught = verdict_on(cell) == "fail"
                counts.update(
                    (kind, word) for word in ["planted", *["matters", *["caught"] * caught] * (change > 1)]
                )
                if change > 1 and not caught:
                    print(
                        f"survived: {model} {mode}, {kind} at {fault.node}, at {change:.2g} allowances",
                        file=sys.stderr,
                    )
    print("| fault | planted | beyond the allowance | of those, caught |\n|---|---|---|---|")
    for name, kinds in [*((kind, [kind]) for kind in KINDS), ("**all**", KINDS)]:
        totals = (sum(counts[kind, word] for kind in kinds) for word in ("planted", "matters", "caught"))
        print(f"| {name} | {' | '.join(map(str, totals))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--each", type=int, default=24, help="faults for each model and mode")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    main(options.each, options.seed)
