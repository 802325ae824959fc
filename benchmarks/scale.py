"""What 10,000 cells cost beside the measuring itself. See docs/validation.md.

    ./run python benchmarks/scale.py

One cell is really measured, and its record and log stand in for all others. Their times are drawn at random,
as many as a quick model gives at the defaults, so that a busy host does not make the records smaller.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchgrid.core.packaged import PACKAGE, WORKFLOW
from benchgrid.core.rounds import ProcessTimes, RoundSet
from benchgrid.core.run import Run
from benchgrid.core.stats import USUAL_STEPS
from benchgrid.pipeline.jobs import Job
from benchgrid.pipeline.task_files import write_tasks
from benchgrid.timing.estimator import estimate
from benchgrid.timing.participant import MOST_TURNS, Turn
from benchgrid.timing.side import PROCESSES
from benchgrid.timing.timed_model import by_model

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
GRID = {"modes": "eval,train", "device": "cpu", "suite": "suite.yaml"}
# By the cells that they give each model.
PRECISIONS = {40: "fp32,bf16,fp16,amp,native", 16: "fp32,bf16"}
STAGES = ("aggregate_records", "diff_baseline", "plot_results", "write_page")
DRY_RUNS = 3
EXAMPLE = Path("results", "example")
SNAKEMAKE = [sys.executable, "-m", "snakemake", "--cores", "1"]
OURS = [*SNAKEMAKE, "--snakefile", str(WORKFLOW / "Snakefile")]
THEIRS = [*SNAKEMAKE, "--snakefile", "bare.smk", "--scheduler", "greedy"]


class Cost(NamedTuple):
    seconds: float
    cpu_s: float
    peak_mb: float


def cost_of(command: list[str]) -> Cost:
    start = time.perf_counter()
    with open("output.txt", "w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n{Path('output.txt').read_text()[-2000:]}")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def configure(models: int, **config: str) -> list[str]:
    entries = {f"model_{number}": {"factory": "model.py:mlp", "parameters": 1} for number in range(models)}
    Path("suite.yaml").write_text(json.dumps({"name": "scale", "models": entries}))
    Path("scale.yaml").write_text(json.dumps(GRID | config))
    return ["--configfile", "scale.yaml"]


@cache
def drawn_turns(place: int, number: int) -> list[Turn]:
    """Of the cell at this place among its model's, in the set of this number."""
    usual_ms, draw = random.Random(place).lognormvariate(0, 0.3), random.Random(f"{place} {number}")
    steps = range(USUAL_STEPS // PROCESSES // MOST_TURNS)
    return [
        Turn(turn, [round(usual_ms * draw.lognormvariate(0, 0.05), 6) for _ in steps])
        for turn in range(MOST_TURNS)
    ]


@cache
def drawn_set(cells: int, number: int) -> RoundSet:
    """With no cell's name yet."""
    turns = [drawn_turns(place, number) for place in range(cells)]
    unnamed = ProcessTimes("", {}, "", peak_mem_mb=500)
    processes, host = estimate([(replace(unnamed, turns=[turn.row for turn in own]), own) for own in turns])
    return RoundSet("a job", processes, True, [turn / 10 for turn in range(MOST_TURNS)], host, number)


def fill(run: Run, example: Run) -> None:
    measured = example.plan.cells[0].spec
    assert measured
    (real,) = example.slots(measured)
    record, numbers = real.outcome_or_missing().to_json(), range(1, PROCESSES + 1)
    for model in by_model(
        slot for planned in run.plan.cells if planned.spec for slot in run.slots(planned.spec)
    ):
        specs = [slot.spec for (slot,) in model.values()]
        for place, (slot,) in enumerate(model.values()):
            turns = (turn for number in numbers for turn in drawn_turns(place, number))
            spec, samples = slot.spec, [ms for turn in turns for ms in turn.samples_ms]
            own = {"cell": spec.cell._asdict(), "spec": spec.to_json(), "samples_ms": samples}
            own |= dict.fromkeys(("fingerprint", "timed_as"), spec.fingerprint)
            slot.record.parent.mkdir(parents=True)
            slot.record.write_text(json.dumps(record | own, indent=1))
            shutil.copyfile(real.log, slot.log)
        for taken in (drawn_set(len(specs), number) for number in numbers):
            processes = [
                replace(times, side=spec.fingerprint, cell=spec.cell._asdict(), fingerprint=spec.fingerprint)
                for spec, times in zip(specs, taken.processes, strict=True)
            ]
            replace(taken, processes=processes).save(run.root)


def dry_runs(config: list[str]) -> tuple[float, float]:
    """Our seconds and their ratio to those of a bare Snakefile with as many jobs: medians, taking turns."""
    seconds, ratios = [], []
    for _ in range(DRY_RUNS):
        seconds.append(cost_of([*OURS, "--dry-run", *config]).seconds)
        jobs = int(Path("output.txt").read_text().rpartition("\ntotal")[2].split()[0])
        Path("bare.smk").write_text(BARE.format(jobs=jobs - 1))
        ratios.append(seconds[-1] / cost_of([*THEIRS, "--dry-run"]).seconds)
    return statistics.median(seconds), statistics.median(ratios)


def parsing_in_a_job(run: Run, config: list[str]) -> float:
    """What Snakemake does on a node before the job's command, less the same for a Snakefile of two jobs."""
    spec = next(planned.spec for planned in run.plan.cells if planned.spec)
    job = Job("measure_cell", "one", run.slots(spec), run.plan.settings, False, resources={"mem_mb": 1})
    write_tasks(run.root, [job])
    on_a_node = ["--mode", "remote", "--dry-run", "--allowed-rules"]
    target = f"measure_cell:name={job.name}"
    ours = ["env", f"BENCHGRID_FOLDER_0={run.root}", *OURS, *on_a_node, "measure_cell"]
    ours += ["--target-jobs", target, *config]
    Path("bare.smk").write_text(BARE.format(jobs=2))
    theirs = [*THEIRS, *on_a_node, "one", "--target-jobs", "one:n=1"]
    return min(cost_of(ours).seconds for _ in range(2)) - min(cost_of(theirs).seconds for _ in range(2))


def make_run(name: str, config: list[str]) -> Run:
    """With all its records, and a baseline that expects them."""
    cost_of([*OURS, "plan", *config])
    fill(run := Run.open(Path("results", name)), Run.open(EXAMPLE))
    baseline = f"baseline-{name}.csv"
    cost_of([sys.executable, "-m", "benchgrid.cli", "accept", str(run.root), "--baseline", baseline])
    cost_of([*OURS, "plan", *config, "--config", f"baseline={baseline}"])
    return run


def later_stages(root: Path, cores: int = 1) -> str:
    job = [sys.executable, str(PACKAGE / "pipeline" / "run_job.py")]
    costs = [cost_of([*job, stage, str(root), f"cores={cores}"]) for stage in STAGES]
    each = " + ".join(f"{cost.seconds:.1f}" for cost in costs)
    seconds, cpu_s = sum(cost.seconds for cost in costs), sum(cost.cpu_s for cost in costs)
    return f"{each} = {seconds:.1f} s, {cpu_s:.1f} s of CPU, {max(cost.peak_mb for cost in costs):.0f} MB"


def measure(models: int, cells_each: int) -> str:
    name = f"{models}-of-{cells_each}"
    config = configure(models, run=name, baseline="none", precisions=PRECISIONS[cells_each])
    dry_run_s, over_bare = dry_runs(config)
    run = make_run(name, config)
    figures = [
        f"{len(run.plan.cells):,}: {models} models of {cells_each}",
        f"{dry_run_s:.1f} s, {over_bare:.2f} times a bare Snakefile's",
        f"{parsing_in_a_job(run, config):.2f} s",
        later_stages(run.root),
        f"{(run.root / 'report.html').stat().st_size / 2**20:.1f} MB",
    ]
    return f"| {' | '.join(figures)} |"


def measure_all(sizes: list[int]) -> None:
    Path("model.py").write_text(MODEL)
    cost_of([*OURS, *configure(1, modes="eval", precisions="fp32", backends="aot_eager", run=EXAMPLE.name)])
    print("| cells | dry run | parsing in a job adds | aggregation, diff, plots and page | report.html |")
    print("|---|---|---|---|---|")
    for size, cells_each in itertools.product(sizes, PRECISIONS):
        print(measure(size // cells_each, cells_each), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cells", type=int, nargs="*", default=[10_000])
    parser.add_argument("--folder", type=Path, help="an empty one in which to keep the runs")
    parser.add_argument("--again", metavar="RUN", help="only time the later stages of a run that it keeps")
    parser.add_argument("--cores", type=int, default=1, help="for --again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(options.folder or scratch)
        if options.again:
            print(later_stages(Path("results", options.again), options.cores))
        else:
            measure_all(options.cells)
