"""How often timing verdicts are wrong, on real processes. See docs/timing.md.

    ./run python benchmarks/verdicts.py compare
    ./run python benchmarks/verdicts.py stored

Each trial is appended to the folder's trials.jsonl, so a stopped benchmark goes on where it was.
"""

import argparse
import itertools
import json
import os
import random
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
from benchgrid.analysis.result import link_of
from benchgrid.analysis.results import collect
from benchgrid.analysis.stored import judge_ratio, looks_slower
from benchgrid.core.devices import usable_cores
from benchgrid.core.pair import Pair
from benchgrid.core.record import Record
from benchgrid.core.run import Run, Slot
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import make_plan
from benchgrid.launch.cell import measure_cell
from benchgrid.launch.pair import compare_pair
from benchgrid.launch.reference import compute_reference

MODELS = Path(__file__).with_name("paced_models.py").absolute()
PLANTED = (0, 5, 25)
# Eager operators behind torch.compile: a cheap cell that has a control.
TWIN = "twin"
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
    given |= {"define": {"backends": {TWIN: {"compiler": "eager"}}}}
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


def paired_cell(run: Run, number: int) -> Record:
    spec = next(cell.spec for cell in run.plan.cells if cell.spec and cell.spec.control)
    return measure_cell(Slot(run.root, spec, number), run.plan.settings)


def stored_verdict(before: Record, now: Record, again: Record) -> str:
    """As a run of one cell judges it, with a second process if the first looks worse."""
    stored, first, second = (link_of([record]) for record in (before, now, again))
    if not (stored and first):
        return "withheld"
    suspect = looks_slower(stored.speedup, first.speedup, 0.02)
    return judge_ratio(stored, first, second if suspect else None, 0.02, 1)[0]


def benchmark_stored(folder: Path, processes: int) -> None:
    """Each process of a cell is the stored run for every other, and for each that is 10% slower."""
    print("| setting | false alarms | 10% caught |\n|---|---|---|")
    for setting in (each for each in SETTINGS if not each.busy and each.backend != "inductor"):
        setting = setting._replace(backend=setting.backend.replace("eager", TWIN))
        slowed = [{"when": {"backend": setting.backend}, "env": {"SLOWDOWN_PERCENT": 10}}]
        runs = planned_run(folder, setting), planned_run(folder, setting, variables=slowed)
        equal, slower = zip(*([paired_cell(run, n) for run in runs] for n in range(processes)), strict=True)
        with open(folder / "stored.jsonl", "a") as log:
            pairings = [[each.pairing and vars(each.pairing) for each in side] for side in (equal, slower)]
            print(json.dumps([setting.name, *pairings]), file=log)
        figures = []
        for later in (equal, slower):
            verdicts = [
                stored_verdict(before, now, again)
                for before in equal
                for now, again in itertools.pairwise([*later, later[0]])
                if before is not now and before is not again
            ]
            figures.append(f"{verdicts.count('regressed')}/{len(verdicts)}")
        print(f"| {setting.name} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["compare", "stored"])
    parser.add_argument("--folder", type=Path, default=Path("results/verdicts"))
    parser.add_argument(
        "--lanes", type=int, default=2, help="comparisons that prepare side by side, as --cores"
    )
    parser.add_argument("--processes", type=int, default=8, help="for each setting and side, with stored")
    options = parser.parse_args()
    if options.kind == "compare":
        benchmark_compare(options.folder, options.lanes)
    else:
        benchmark_stored(options.folder, options.processes)
