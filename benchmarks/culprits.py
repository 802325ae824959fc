"""How often `benchgrid explain` names an operator that was spoilt at random. See docs/validation.md.

    ./run python benchmarks/culprits.py wrong
    ./run python benchmarks/culprits.py slow
    ./run python benchmarks/culprits.py healthy

A wrong operator is wrong wherever it meets the same shapes. A slow one is slow in one module.
"""

import argparse
import csv
import itertools
import json
import os
import random
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from faulty_backend import traits_of
from planted_faults import LIBRARY_MODELS as MODELS

from benchgrid.core.run import Run
from benchgrid.launch.repro import spec_of
from benchgrid.worker.devices import Device
from benchgrid.worker.models.build import build_model
from benchgrid.worker.workloads.choice import workload_for

BACKEND = {
    "faulty": {"compiler": f"{Path(__file__).absolute().with_name('faulty_backend.py')}:compile_graph"}
}
# What explain may call each, where that is not its own name.
NAMES = {"iadd": "add", "truediv": "div", "getitem": "index"}
Json = dict[str, Any]


def sweep(folder: Path, *targets: str, **config: Any) -> Run:
    (folder / "suite.yaml").write_text(json.dumps({"name": "real", "models": MODELS}))
    usual = {"suite": "suite.yaml", "device": "cpu", "precisions": "fp32", "threads": 1, "plots": False}
    usual |= {"backends": "faulty", "measure": "counts", "define": {"backends": BACKEND}}
    (folder / "benchgrid.yaml").write_text(json.dumps(usual | config))
    subprocess.run(["benchgrid", "run", *targets, "--cores", "2"], cwd=folder, capture_output=True)
    return Run.open(folder / "results/real")


def explain(run: Run, cell: str, fault: Json | None = None) -> Json:
    command = ["benchgrid", "explain", str(run.root), cell, "--json"]
    variables = os.environ | ({"FAULT": json.dumps(fault)} if fault else {})
    return json.loads(subprocess.run(command, env=variables, capture_output=True, check=True).stdout)


def nodes_of(run: Run, model: str, mode: str) -> list[Json]:
    """The traits of those that give floats."""
    spec, nodes = spec_of(run, f"{model} {mode}"), []

    def keep(graph: torch.fx.GraphModule, example: Any) -> Any:
        for node in graph.graph.nodes:
            value = node.meta.get("example_value")
            if node.op.startswith("call") and torch.is_tensor(value) and value.is_floating_point():
                nodes.append(traits_of(node))
        return graph.forward

    torch.compiler.reset()
    workload = workload_for(spec, build_model(spec), spec.precision_row, Device())
    workload.compile(lambda module: torch.compile(module, backend=keep))
    workload.step()
    return [each for each in nodes if each["shapes"]]


def is_right(found: Json, fault: Json, nodes: list[Json]) -> bool:
    call, first = fault["where"]["call"], (found["culprits"] or [{"operator": "", "module": None}])[0]
    modules = {each["module"] for each in nodes if fault["where"].items() <= each.items()}
    name = first["operator"].removeprefix("aten.").rstrip("_")
    right = name == NAMES.get(call, call).rstrip("_") and first["module"] in modules
    print("right" if right else f"MISSED\n{found['text']}\n", json.dumps(fault), found["seconds"], flush=True)
    return right


def wrong_operators(folder: Path, faults: int, draw: random.Random) -> None:
    """More are planted than are asked for, since some leave the cell right."""
    run, pairs = sweep(folder, "plan", modes="eval,train"), list(itertools.product(MODELS, ("eval", "train")))
    nodes = {pair: nodes_of(run, *pair) for pair in pairs}
    planted, variants = {}, {}
    for number, (model, mode) in enumerate(itertools.islice(itertools.cycle(pairs), faults + faults // 4)):
        node = draw.choice(nodes[model, mode])
        kind = draw.choice(["wrong scale", "dropped write", *["wrong gradient"] * 2 * (mode == "train")])
        size = 1 + draw.choice([-1, 1]) * 10 ** draw.uniform(-2, -0.3)
        fault = {"where": {"call": node["call"], "shapes": node["shapes"]}, "kind": kind, "size": size}
        planted[f"f{number}"] = fault, nodes[model, mode]
        variants[f"f{number}"] = {"env": {"FAULT": json.dumps(fault)}, "when": {"model": model, "mode": mode}}
    define = {"backends": BACKEND, "variants": variants}
    run = sweep(folder, modes="eval,train", variants=list(variants), define=define, measure="accuracy")
    with open(run.root / "results.csv") as file:
        rows = sorted((row for row in csv.DictReader(file) if row["accuracy"] == "fail"), key=by_variant)[
            :faults
        ]

    def judge(row: Json) -> tuple[bool, bool]:
        found = explain(run, row["log"])
        return is_right(found, *planted[row["variant"]]), bool(found["repro"])

    with ThreadPoolExecutor(2) as pool:
        right, scripts = map(sum, zip(*pool.map(judge, rows), strict=True))
    print(f"Of {len(rows)} wrong operators, {right} were named first, and {scripts} got a script.")


def by_variant(row: Json) -> int:
    return int(row["variant"][1:])


def slow_operators(folder: Path, faults: int, draw: random.Random) -> None:
    run, right, seconds = sweep(folder), 0, []
    nodes = {model: nodes_of(run, model, "eval") for model in MODELS}
    step_ms = {model: explain(run, model)["step_ms"][1] for model in MODELS}
    for model in itertools.islice(itertools.cycle(MODELS), faults):
        places = [{"call": each["call"], "module": each["module"]} for each in nodes[model]]
        where = draw.choice([place for place in places if places.count(place) == 1])
        fault = {"where": where, "kind": "slow", "size": step_ms[model] / 10}
        right += is_right(found := explain(run, model, fault), fault, nodes[model])
        seconds.append(found["seconds"])
    print(f"Of {faults} slow operators, {right} were named first. Median: {statistics.median(seconds)} s.")


def healthy_cells(folder: Path, faults: int, draw: random.Random) -> None:
    run, accused = sweep(folder, backends="faulty,aot_eager", modes="eval,train"), 0
    for planned in run.plan.cells:
        found = explain(run, planned.cell.label)
        print(found["text"] if found["culprits"] else f"{planned.cell.label}: {found['matter']}", flush=True)
        accused += bool(found["culprits"])
    print(f"In {accused} of {len(run.plan.cells)} healthy cells an operator was accused.")


if __name__ == "__main__":
    kinds = {"wrong": wrong_operators, "slow": slow_operators, "healthy": healthy_cells}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("--faults", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        kinds[options.kind](Path(scratch), options.faults, random.Random(options.seed))
