"""How often timing verdicts are wrong, on real processes. docs/timing.md has the figures.

    ./run python benchmarks/verdicts.py compare
    ./run python benchmarks/verdicts.py stored

Each trial is appended to the folder's trials.jsonl, so a stopped benchmark goes on where it was.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from benchgrid.analysis.compare import compare_all
from benchgrid.analysis.results import collect
from benchgrid.analysis.stored import judge_cost
from benchgrid.core.devices import usable_cores
from benchgrid.core.pair import Pair
from benchgrid.core.run import Run, Slot
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import make_plan
from benchgrid.launch.cell import measure_cell
from benchgrid.launch.pair import compare_pair
from benchgrid.launch.reference import compute_reference

MODELS = Path(__file__).with_name("paced_models.py").absolute()
PLANTED = (0, 5, 25)
# Busy for 10 to 300 ms, then idle for as long: a load that never settles.
NEIGHBOUR = """
import os, random, sys, time
os.sched_setaffinity(0, [int(sys.argv[1])])
while True:
    until = time.monotonic() + random.uniform(0.01, 0.3)
    while time.monotonic() < until: pass
    time.sleep(random.uniform(0.01, 0.3))
"""


class Setting(NamedTuple):
    model: str
    backend: str
    threads: int
    busy: bool
    trials: tuple[int, int, int]
    """For each of PLANTED."""

    @property
    def name(self) -> str:
        return f"{self.model}, {self.backend}, {self.threads} thread(s)" + ", busy neighbour" * self.busy


SETTINGS = (
    Setting("mlp", "eager", 1, False, (34, 5, 5)),
    Setting("mlp", "eager", 2, False, (20, 4, 4)),
    Setting("mlp", "eager", 1, True, (20, 4, 4)),
    Setting("resnet18", "eager", 2, False, (12, 3, 3)),
    Setting("mlp", "lazy", 1, False, (8, 2, 2)),
    Setting("mlp", "inductor", 2, False, (6, 2, 2)),
)


def planned_run(folder: Path, setting: Setting, **config: Any) -> Run:
    folder.mkdir(parents=True, exist_ok=True)
    entry = {"factory": f"{MODELS}:{setting.model}", "batch_size": 64 if setting.model == "mlp" else 1}
    suite = folder / f"suite-{os.getpid()}.yaml"
    suite.write_text(json.dumps({"name": "paced", "models": {setting.model: entry}}))
    given = {"suite": str(suite), "results": str(folder), "device": "cpu", "precisions": "fp32"}
    given |= {"backends": setting.backend, "threads": setting.threads, "run": f"lane-{os.getpid()}"}
    run = make_plan(load_config(given | config), []).run
    spec = run.plan.cells[0].spec
    assert spec
    compute_reference(run.root, spec, ["fp32"], run.plan.settings)
    return run


@contextmanager
def neighbour(wanted: bool) -> Iterator[None]:
    command = [sys.executable, "-c", NEIGHBOUR, str(usable_cores()[-1])]
    process = subprocess.Popen(command) if wanted else None
    try:
        yield
    finally:
        if process:
            process.kill()
            process.wait()


def compare_once(folder: Path, setting: Setting, percent: int, number: int) -> dict[str, Any]:
    define = {"variants": {"b": {"env": {"SLOWDOWN_PERCENT": percent}}}}
    run = planned_run(folder, setting, compare="base,b", define=define)
    ((a, b),) = run.plan.pairs
    assert a.spec and b.spec
    pair = Pair(a.spec, b.spec)
    compare_pair(run.root, pair, run.plan.settings)
    (compared,) = compare_all(run, collect(run))
    step = compared.readings["step_ms"]
    return {
        "trial": [setting.name, percent, number],
        "verdict": step.verdict,
        "ratio": step.ratio,
        "fails": compared.fails,
        "sessions": [session.to_json() for session in pair.read(run.root, run.plan.settings) or []],
    }


def table_row(name: str, trials: list[dict[str, Any]]) -> str:
    planted = {percent: [each for each in trials if each["trial"][1] == percent] for percent in PLANTED}
    verdicts = {percent: Counter(each["verdict"] for each in some) for percent, some in planted.items()}
    # Any metric that fails the run is an alarm, and so is an `improved`.
    alarms = sum(each["fails"] or each["verdict"] == "improved" for each in planted[0])
    errors = [abs(each["ratio"] / (1 + each["trial"][1] / 100) - 1) for each in trials if each["ratio"]]
    counts = [f"{alarms}/{len(planted[0])}", f"{verdicts[0]['same']}/{len(planted[0])}"]
    counts += [f"{verdicts[percent]['regressed']}/{len(planted[percent])}" for percent in PLANTED[1:]]
    counts += [f"{sum(error <= 0.015 for error in errors)}/{len(trials)}", f"{max(errors, default=0):.1%}"]
    return f"| {name} | {' | '.join(counts)} |"


def benchmark_compare(folder: Path, lanes: int) -> None:
    log = folder / "trials.jsonl"
    trials = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    wanted = [
        (setting, percent, number)
        for setting in SETTINGS
        for percent, count in zip(PLANTED, setting.trials, strict=True)
        for number in range(count)
        if [setting.name, percent, number] not in [each["trial"] for each in trials]
    ]
    random.Random(0).shuffle(wanted)
    # A neighbour would disturb the other lane's trials too, so those with one run apart.
    for busy in (True, False):
        with neighbour(busy), ProcessPoolExecutor(lanes, get_context("spawn")) as pool:
            futures = [pool.submit(compare_once, folder, *trial) for trial in wanted if trial[0].busy == busy]
            for future in as_completed(futures):
                trials.append(trial := future.result())
                with open(log, "a") as file:
                    print(json.dumps(trial), file=file)
                rounds = [len(session["rounds"]) for session in trial["sessions"]]
                print(*trial["trial"], trial["verdict"], trial["ratio"], rounds, file=sys.stderr)
    print("| setting | false alarms | `same` | 5% caught | 25% caught | ratio within 1.5% | worst error |")
    print("|---|---|---|---|---|---|---|")
    for setting in SETTINGS:
        print(table_row(setting.name, [each for each in trials if each["trial"][0] == setting.name]))
    print(table_row("**all**", trials))


def benchmark_stored(folder: Path, processes: int, replicates: int) -> None:
    """Times one cell in a row of processes, and judges each stretch of them by an earlier one."""
    run = planned_run(folder, SETTINGS[0])
    spec = run.plan.cells[0].spec
    assert spec
    records = (measure_cell(Slot(run.root, spec, n), run.plan.settings) for n in range(processes))
    times = [statistics.median(record.samples_ms) for record in records]
    (folder / "stored.json").write_text(json.dumps(times))
    stretches = [
        times[start : start + replicates] for start in range(0, processes - replicates + 1, replicates)
    ]
    # A stored run, a later one, and the measurement that follows that at once.
    cases = [(stretches[i], *stretches[j : j + 2]) for j in range(1, len(stretches) - 1) for i in range(j)]

    def verdicts(percent: int) -> Counter[str]:
        def slowed(values: list[float]) -> list[float]:
            return [value * (1 + percent / 100) for value in values]

        return Counter(
            judge_cost(slowed(now), before, slowed(again), 0.02, 1)[0] for before, now, again in cases
        )

    caught = (percent for percent in range(1, 500) if verdicts(percent)["regressed"] >= 0.9 * len(cases))
    print(f"{processes} processes took {min(times):.2f} to {max(times):.2f} ms a step")
    print(f"{len(cases)} comparisons of equals at replicates={replicates}: {dict(verdicts(0))}")
    print(f"smallest slowdown caught 9 times in 10: {next(caught, 'over 500')}%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["compare", "stored"])
    parser.add_argument("--folder", type=Path, default=Path("results/verdicts"))
    parser.add_argument(
        "--lanes", type=int, default=2, help="comparisons that prepare side by side, as --cores"
    )
    parser.add_argument("--processes", type=int, default=80)
    parser.add_argument("--replicates", type=int, default=5)
    options = parser.parse_args()
    if options.kind == "compare":
        benchmark_compare(options.folder, options.lanes)
    else:
        benchmark_stored(options.folder, options.processes, options.replicates)
