"""What the benchmarks of timing share: a run of a paced model, timed anew by the workflow's own jobs."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from benchgrid.analysis.diff import Diff
from benchgrid.analysis.expectations import checked_expectations
from benchgrid.baselines import locate
from benchgrid.core.devices import usable_cores
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import make_plan
from benchgrid.pipeline.outcomes import Outcomes
from benchgrid.pipeline.run_job import run_job
from benchgrid.pipeline.stages import judge_run
from benchgrid.pipeline.wanted import Wanted

MODELS = Path(__file__).with_name("paced_models.py").absolute()
BATCH_SIZES = {"tiny": 4, "mlp": 64, "resnet18": 2}
# Busy for 10 to 300 ms, then idle for as long: a load that never settles.
NEIGHBOUR = """
import os, random, sys, time
os.sched_setaffinity(0, [int(sys.argv[1])])
while True:
    until = time.monotonic() + random.uniform(0.01, 0.3)
    while time.monotonic() < until: pass
    time.sleep(random.uniform(0.01, 0.3))
"""
Trial = dict[str, Any]


class Setting(NamedTuple):
    model: str
    threads: int
    backend: str = "eager"

    @property
    def name(self) -> str:
        return f"{self.model}-{self.threads}-{self.backend}"

    @classmethod
    def named(cls, name: str) -> "Setting":
        model, threads, backend = name.split("-")
        return cls(model, int(threads), backend)


@contextmanager
def neighbour(wanted: bool) -> Iterator[None]:
    process = subprocess.Popen([sys.executable, "-c", NEIGHBOUR, str(usable_cores()[-1])]) if wanted else None
    try:
        yield
    finally:
        if process:
            process.kill()
            process.wait()


def timed_anew(folder: Path, setting: Setting, name: str, **config: Any) -> Diff:
    """Its cells are compiled and checked only the first time."""
    entry = {"factory": f"{MODELS}:{setting.model}", "batch_size": BATCH_SIZES[setting.model]}
    (suite := folder / f"{setting.model}.yaml").write_text(
        json.dumps({"name": "paced", "models": {setting.model: entry}})
    )
    given = {"suite": str(suite), "results": str(folder), "run": f"{setting.name}-{name}", "device": "cpu"}
    given |= {
        "precisions": "fp32",
        "backends": setting.backend,
        "threads": setting.threads,
        "baseline": "none",
    }
    planning = make_plan(load_config(given | config), [])
    run = planning.run
    run.save()
    location = locate.to_read(run.plan.settings)
    expectations = checked_expectations(location, run.plan)
    for job in Wanted(Outcomes(planning), stored=expectations and expectations.run).jobs:
        if job.rule == "time_model" or not job.is_done:
            job.is_done = job.rule == "time_model"  # as with --forcerun
            run_job(job)
    return judge_run(run, location)


def logged_trials(
    log: Path, trial: Callable[..., Trial], wanted: Iterable[tuple[Setting, int, int]]
) -> list[Trial]:
    """Each is known by its setting, planted percent and number. Those that the log has are not run again."""
    log.parent.mkdir(parents=True, exist_ok=True)
    trials = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    for setting, percent, number in wanted:
        if (key := [setting.name, percent, number]) not in [each["trial"] for each in trials]:
            # A process of its own, so that no trial's workers are forked from an earlier one's.
            with ProcessPoolExecutor(1, get_context("fork")) as pool:
                trials.append({"trial": key, **pool.submit(trial, log.parent, setting, percent).result()})
            with open(log, "a") as file:
                print(json.dumps(trials[-1]), file=file)
            print({name: value for name, value in trials[-1].items() if name != "sets"}, file=sys.stderr)
    return trials
