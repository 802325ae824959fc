"""What 1,000 and 10,000 cells cost beside the measuring itself. docs/cluster.md has the figures.

    ./run python benchmarks/scale.py

One cell is really measured, and its record and log stand in for all others.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchgrid.core.packaged import PACKAGE, WORKFLOW
from benchgrid.core.run import Run

MODEL = """
import torch
def mlp(batch_size):
    return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()), torch.randn(batch_size, 64)
"""
BARE = """
rule all:
    input: expand("done/{{n}}", n=range({jobs}))
rule one:
    output: "done/{{n}}"
    shell: "touch {{output}}"
"""
# 40 cells for each model.
GRID = {
    "modes": "eval,train",
    "precisions": "fp32,bf16,fp16,amp,native",
    "device": "cpu",
    "suite": "suite.yaml",
}
SNAKEMAKE = [sys.executable, "-m", "snakemake", "--cores", "1"]
OURS = [*SNAKEMAKE, "--snakefile", str(WORKFLOW / "Snakefile")]
THEIRS = [*SNAKEMAKE, "--snakefile", "bare.smk", "--scheduler", "greedy"]


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def cost_of(command: list[str]) -> Cost:
    start = time.perf_counter()
    with open("output.txt", "w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n{Path('output.txt').read_text()[-2000:]}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def configure(models: int, **config: str) -> list[str]:
    entries = {f"model_{number}": {"factory": "model.py:mlp", "parameters": 1} for number in range(models)}
    Path("suite.yaml").write_text(json.dumps({"name": "scale", "models": entries}))
    Path("scale.yaml").write_text(json.dumps(GRID | config))
    return ["--configfile", "scale.yaml"]


def fill(run: Run, example: Run) -> None:
    measured = example.plan.cells[0].spec
    assert measured
    (real,) = example.slots(measured)
    record, draw = real.outcome_or_missing().to_json(), random.Random(0)
    for slot in (slot for planned in run.plan.cells if planned.spec for slot in run.slots(planned.spec)):
        factor = draw.lognormvariate(0, 0.3)
        samples = [ms * factor for ms in record["samples_ms"]]
        own = {"cell": slot.spec.cell._asdict(), "spec": slot.spec.to_json(), "samples_ms": samples}
        slot.record.parent.mkdir(parents=True)
        slot.record.write_text(json.dumps(record | own, indent=1))
        shutil.copyfile(real.log, slot.log)


def parsing_in_a_job(config: list[str]) -> float:
    """What Snakemake does on a node before the job's command, less the same for a Snakefile of two jobs."""
    on_a_node = ["--mode", "remote", "--dry-run", "--allowed-rules"]
    ours = [*OURS, *on_a_node, "measure_cell", "--target-jobs", "measure_cell:call=a,job=b", *config]
    task = Path(".snakemake/benchgrid/a/cell/b.json")
    task.parent.mkdir(parents=True, exist_ok=True)
    task.write_text('{"resources": {"mem_mb": 0}}')
    theirs = [*THEIRS, *on_a_node, "one", "--target-jobs", "one:n=1"]
    return min(cost_of(ours).seconds for _ in range(2)) - min(cost_of(theirs).seconds for _ in range(2))


def stage_costs(run: Run) -> list[Cost]:
    """The three jobs that follow the measuring, as the rules run them."""
    costs = []
    for stage in ("aggregate", "diff", "plot"):
        Path(f"{stage}.json").write_text(json.dumps({"root": str(run.root)}))
        costs.append(cost_of([sys.executable, str(PACKAGE / "pipeline" / "job.py"), stage, f"{stage}.done"]))
    return costs


def measure(cells: int, example: Run) -> str:
    config = configure(cells // 40, run=f"of-{cells}", baseline="none")
    ours = cost_of([*OURS, "--dry-run", *config])
    jobs = int(Path("output.txt").read_text().rpartition("\ntotal")[2].split()[0])
    Path("bare.smk").write_text(BARE.format(jobs=jobs - 1))
    theirs = cost_of([*THEIRS, "--dry-run"])
    Path("bare.smk").write_text(BARE.format(jobs=2))
    parsing = parsing_in_a_job(config)
    cost_of([*OURS, "plan", *config])
    run = Run.open(Path(f"results/of-{cells}"))
    fill(run, example)
    baseline = f"baseline-{cells}.csv"
    cost_of([sys.executable, "-m", "benchgrid.cli", "accept", str(run.root), "--baseline", baseline])
    run.plan.settings.baseline = baseline
    run.save()
    stages = stage_costs(run)
    figures = [
        f"{len(run.plan.cells):,}",
        f"{ours.seconds:.1f} s, {ours.seconds / theirs.seconds:.2f} times a bare Snakefile's",
        f"{parsing:.2f} s",
        f"{sum(each.seconds for each in stages):.1f} s, {max(each.peak_mb for each in stages):.0f} MB",
        f"{(run.root / 'report.html').stat().st_size / 2**20:.1f} MB",
    ]
    return f"| {' | '.join(figures)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cells", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--folder", type=Path, help="an empty one in which to keep the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(options.folder or scratch)
        Path("model.py").write_text(MODEL)
        cost_of([*OURS, *configure(1, modes="eval", precisions="fp32", backends="aot_eager", run="example")])
        print("| cells | dry run | parsing in a job adds | aggregation, diff, plots and page | report.html |")
        print("|---|---|---|---|---|")
        for size in options.cells:
            print(measure(size, Run.open(Path("results/example"))), flush=True)
