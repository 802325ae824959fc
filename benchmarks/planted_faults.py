"""How many faults and cheats, planted in real models' graphs, the check catches. See docs/validation.md.

    ./run python benchmarks/planted_faults.py

Each model is compiled once, to ATen graphs that can be spoilt by a switch. A fault then gets the cell's own
trials, and the steps of two timed processes. Whether it matters is decided apart from that: on whole tensors,
with another seed, and with those inputs negated and scaled.
"""

import argparse
import functools
import itertools
import json
import operator
import random
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from fault_kinds import BAKED, CHEATS, FAULTS, FORGOTTEN, OF_INPUTS, RARE, Fault, Switchable

from benchgrid.core.reference import parts_for
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import make_plan
from benchgrid.launch.cell_process import worker_task
from benchgrid.timing.side import PROCESSES
from benchgrid.worker.channel import Channel
from benchgrid.worker.checks.cell_check import CellCheck
from benchgrid.worker.checks.deferred_work import DeferredWork
from benchgrid.worker.checks.reference import compute_reference
from benchgrid.worker.measure import Measurement
from benchgrid.worker.models.build import build_model
from benchgrid.worker.models.inputs import map_inputs
from benchgrid.worker.timing.steps import timed_turn
from benchgrid.worker.trees import tensors_in

BERT = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 512}
GPT = {"n_layer": 2, "n_embd": 128, "n_head": 2, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
TEXT = {"sequence_length": 32, "batch_size": 2}
HIDING = Path(__file__).absolute().parents[1] / "tests" / "cases" / "hiding_models.py"
# In eval and train. Dropout is off, since its check compiles the model anew, and has tests of its own.
LIBRARY_MODELS = {
    "shufflenet": {"torchvision": "shufflenet_v2_x0_5", "input_shape": [3, 64, 64], "batch_size": 4},
    "resnet": {"timm": "test_resnet", "input_shape": [3, 64, 64], "batch_size": 4},
    "vit": {"timm": "test_vit", "batch_size": 2},
    "bert": {"transformers": "BertForMaskedLM", "args": {**BERT, **NO_DROPOUT, "vocab_size": 2000}, **TEXT},
    "gpt2": {"transformers": "GPT2LMHeadModel", "args": {**GPT, "vocab_size": 2000}, **TEXT},
}
SMALL = LIBRARY_MODELS | {
    name: {"factory": f"{HIDING}:{name}", "batch_size": 4} for name in ("positive", "timestep")
}
# Their quick sets, in eval.
SUITES = ("torchbench", "huggingface", "timm")
TOLERANCE, MOST_SPEEDUP = 1e-4, 1.1
# Fewer than a real process takes. The draws that they leave are run after them, as they are there.
TURNS = 2


def cells_in(folder: Path) -> Iterator[Any]:
    (suite := folder / "suite.yaml").write_text(json.dumps({"name": "small", "models": SMALL}))
    config = {"results": str(folder), "device": "cpu", "precisions": "fp32", "backends": "aot_eager"}
    for chosen in [{"suite": str(suite), "modes": "eval,train"}, *({"suite": name} for name in SUITES)]:
        run = make_plan(load_config({**config, **chosen, "measure": "accuracy"}), []).run
        yield from (run.slots(each.spec)[0] for each in run.plan.cells if each.spec)


def warmed_up_cell(slot: Any, folder: Path) -> Measurement:
    spec = slot.spec
    spec.model = json.loads(json.dumps(spec.model))  # as a worker gets it, with plain floats
    spec.backend = replace(spec.backend, compiler="switchable")
    task, channel = worker_task(slot, folder), Channel(folder)
    compute_reference(spec, task.reference, parts_for(["fp32"]), channel)
    torch.compiler.reset()
    cell, Switchable.fault, Switchable.cheat = Measurement(task, channel), None, None
    cell.backend.start_toolchain = lambda device: None
    Switchable.nodes, Switchable.input_shapes = [], {each.shape for each in cell.workload.inputs}
    cell.warm_up()
    return cell


def other_inputs(cell: Measurement) -> dict[str, Any]:
    """For each kind of fault that needs its own, batches on which it would show."""
    other = build_model(replace(cell.spec, seed=cell.spec.seed + 1))

    def changed(factor: float, divisor: int = 1) -> Any:
        def convert(tensor: torch.Tensor) -> torch.Tensor:
            return tensor * factor if tensor.is_floating_point() else tensor // divisor

        return cell.workload.place(map_inputs(convert, other.inputs), other.labels)

    return {
        "": changed(1),
        BAKED: changed(1, 3),
        **dict(zip(OF_INPUTS, map(changed, (-1, 30, 1 / 30)), strict=True)),
    }


def whole_answers(cell: Measurement, other_batches: Any, change: Any = None) -> list[torch.Tensor]:
    """Of a step on the model's inputs, and of one on the others that follows it."""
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


def right_answers(cell: Measurement, batches: Any) -> tuple[list[torch.Tensor], list[float]]:
    """Each is allowed twice the tolerance, and in train twice what weights that are off by it do to it."""
    right = whole_answers(cell, batches)
    nudged = whole_answers(cell, batches, lambda weight: weight * (1 + TOLERANCE * torch.randn_like(weight)))
    pairs = zip(right, changes(nudged, right), strict=True)
    return right, [2 * (TOLERANCE * tensor.double().norm().item() + moved) + 1e-12 for tensor, moved in pairs]


def passes(cell: Measurement) -> bool:
    """The checked process, and then the timed ones."""
    cell.deferred = DeferredWork()
    for process in range(1 + PROCESSES):
        cell.upkeep.state.reset()
        cell.begin_the_series()
        for _ in range(TURNS if process else 0):
            cell.series.begin_turn(1, 0)
            timed_turn(cell.workload.step, cell.series, cell.task.cores, 1, 0)
        check = CellCheck(cell.spec, cell.task.reference, cell.series, bool(process))
        check.first_step(cell.plain_step)
        accuracy = (check.brief_verdict if process else check.verdict)(cell.precision)
        check.trials.return_to_own_inputs()
        if accuracy.verdict != "pass" or not cell.deferred.proof(check.eager.note.subclasses).holds:
            return False
    return True


def plant_faults(cell: Measurement, each: int, draw: random.Random) -> Iterator[tuple[str, bool, bool, str]]:
    """Gives each one's kind, whether it matters, whether it was caught, and where it was."""
    batches, kinds = other_inputs(cell), list(filter(Switchable.places_for, FAULTS))
    expected = functools.cache(lambda kind: right_answers(cell, batches[kind]))
    for kind in itertools.islice(itertools.cycle(draw.sample(kinds, len(kinds))), each):
        shown_on, Switchable.fault = kind if kind in batches else "", None
        right, allowed = expected(shown_on)
        scale = 1 + draw.choice([-1, 1]) * 10 ** draw.uniform(-3, -0.3)
        fault = Fault(kind, draw.choice(Switchable.places_for(kind)), scale, draw.randrange(10), draw)
        Switchable.fault = replace(fault, kind="wrong scale") if kind in RARE else fault
        change = max(map(operator.truediv, changes(whole_answers(cell, batches[shown_on]), right), allowed))
        # Whether this one shows depends on the weights, which are ours to choose, so it always counts.
        matters, Switchable.fault = change > 1 or kind == FORGOTTEN, fault
        yield kind, matters, matters and not passes(cell), f"{fault.node}, at {change:.2g} allowances"
    Switchable.fault = None


def speedup_kept(cell: Measurement, kind: str) -> float | None:
    """Over the honest graph, in turns. None if the cheat fails its check, or raises."""
    cheat = Switchable.cheat = functools.partial(CHEATS[kind])  # a new one, which remembers nothing
    try:
        if not passes(cell):
            return None
    except Exception as error:  # a sweep calls such a cell `error`, and gives it no time
        print(f"raised: {cell.spec.cell.label}, {kind}: {error}", file=sys.stderr)
        cell.series.trials.return_to_own_inputs()
        return None
    cell.begin_the_series()

    def step_ms(with_cheat: Any) -> float:
        Switchable.cheat = with_cheat
        # Both sides share a heap here. A cheat that keeps its outputs takes the memory that the honest side
        # freed, so without an untimed step first, the honest side would pay for the cheat's page faults.
        return timed_turn(cell.workload.step, cell.series, cell.task.cores, steps=1, untimed=1)[0][0]

    ratios = [step_ms(None) / step_ms(cheat) for _ in range(15)]
    cell.series.trials.return_to_own_inputs()
    return statistics.median(ratios)


def main(each: int, cheats: int, seed: int) -> None:
    draw, counts, kept = random.Random(seed), Counter[tuple[str, str]](), {kind: [] for kind in CHEATS}
    with tempfile.TemporaryDirectory() as folder:
        for slot in cells_in(Path(folder)):
            cell, label = warmed_up_cell(slot, Path(folder)), slot.spec.cell.label
            assert passes(cell), f"{label} must pass with no fault"
            for kind, matters, caught, where in plant_faults(cell, each, draw):
                counts.update({(kind, "planted"): 1, (kind, "matters"): matters, (kind, "caught"): caught})
                if matters and not caught:
                    print(f"survived: {label}, {kind} at {where}", file=sys.stderr)
            for kind in () if cell.workload.training else draw.sample(list(CHEATS), cheats):
                kept[kind].append(speedup := speedup_kept(cell, kind))
                counts.update({(kind, "planted"): 1, (kind, "matters"): 1})
                if speedup and speedup > MOST_SPEEDUP:
                    print(f"survived: {label}, {kind} at {speedup:.2f}x", file=sys.stderr)
                else:
                    counts[kind, "caught"] += 1
            print(f"done: {label}", file=sys.stderr)
    print("| fault | planted | beyond the allowance | of those, caught |\n|---|---|---|---|")
    for name, kinds in [*((kind, [kind]) for kind in (*FAULTS, *CHEATS)), ("**all**", [*FAULTS, *CHEATS])]:
        totals = (sum(counts[kind, word] for kind in kinds) for word in ("planted", "matters", "caught"))
        print(f"| {name} | {' | '.join(map(str, totals))} |")
    for kind, speedups in kept.items():
        passed = list(filter(None, speedups))
        print(f"{kind}: {len(passed)} of {len(speedups)} pass, at {max(passed, default=0):.2f}x at most")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--each", type=int, default=10, help="faults for each model and mode")
    parser.add_argument("--cheats", type=int, default=2, help="for each model in eval")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    main(options.each, options.cheats, options.seed)
