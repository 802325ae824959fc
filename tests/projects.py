"""A user's folder, with real Snakemake to run in it, and made-up records for the later stages."""

import csv
import importlib.util
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
import yaml

from benchgrid.analysis.results import collect
from benchgrid.core.record import Record, times_count
from benchgrid.core.record_parts import Accuracy, GraphBreak
from benchgrid.core.rounds import ProcessTimes, RoundSet
from benchgrid.grid import envs
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import make_plan, settings_of
from benchgrid.launch.outcome import publish
from benchgrid.pipeline import time_model
from benchgrid.pipeline.outcomes import Outcomes
from benchgrid.pipeline.run_job import run_job
from benchgrid.pipeline.wanted import Wanted
from benchgrid.timing.intervals import t_critical
from benchgrid.timing.phases import shares_of_process
from benchgrid.timing.timed_model import by_model

ROOT = Path(__file__).resolve().parent.parent
HAS_XLA = importlib.util.find_spec("torch_xla") is not None
needs_xla = pytest.mark.skipif(not HAS_XLA, reason="torch_xla is not installed")
DATA = Path(os.environ.get("BENCHGRID_DATA", "")).absolute()
needs_data = pytest.mark.skipif("BENCHGRID_DATA" not in os.environ, reason="BENCHGRID_DATA names no folder")
QUICK = {"device": "cpu", "backends": "eager", "precisions": "fp32", "steps": 5, "threads": None}
# A device with an env of its own then runs in the tests' env.
HERE = {"envs": "here", "define": {"envs": {"here": {"python": sys.executable}}}}
real_probe = envs.probe
cached_probe = cache(real_probe)


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def settings_with(**fields):
    return replace(settings_of(load_config({}), "mine", "cpu", "own"), **fields)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class Project:
    def __init__(self, folder):
        self.folder, self.run = folder, folder / "results" / "mine"
        self.env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        shutil.copy(ROOT / "tests" / "planted.py", folder / "models.py")

    def suite(self, *factories, entries=None, **keys):
        models = {name: {"factory": f"models.py:{name}", "batch_size": 4} for name in factories}
        suite = {"name": "mine", "models": {**models, **(entries or {})}, **keys}
        (self.folder / "suite.yaml").write_text(yaml.safe_dump(suite, sort_keys=False))
        return self

    def command(self, *arguments, **config):
        (self.folder / "test.yaml").write_text(
            yaml.safe_dump({"suite": "suite.yaml", "plots": False, **QUICK, **config})
        )
        return [
            "snakemake",
            "-s",
            str(ROOT / "Snakefile"),
            "--cores",
            "1",
            *arguments,
            "--configfile",
            "test.yaml",
        ]

    def call(self, command, **env):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env={**self.env, **env},
            shell=isinstance(command, str),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(done.stdout)
        return done

    def snakemake(self, *arguments, **config):
        return self.call(self.command(*arguments, **config))

    def benchgrid(self, *arguments):
        return self.call(["benchgrid", *map(str, arguments)])

    def results(self, *keys, run=None):
        """Rows by the given columns, by default the model."""
        rows = read_csv((run or self.run) / "results.csv")
        keys = keys or ("model",)
        return {row[keys[0]] if len(keys) == 1 else tuple(row[key] for key in keys): row for row in rows}

    def record(self, row):
        return json.loads((self.run / row["log"]).with_suffix(".json").read_text())

    def sets(self):
        """Of rounds."""
        return [json.loads(path.read_text()) for path in self.run.glob("rounds/*/*-*.json")]

    def launches(self):
        """When each cell's process last wrote its log."""
        return {path: path.stat().st_mtime_ns for path in self.run.glob("cells/*/*/*.log")}

    def models_launched_since(self, earlier):
        return sorted(path.parts[-3] for path, at in self.launches().items() if earlier.get(path) != at)

    def planning(self, probe=cached_probe, **config):
        given = {"suite": str(self.folder / "suite.yaml"), "results": str(self.folder / "results"), **QUICK}
        with mock.patch.object(envs, "probe", probe):
            return make_plan(load_config({**given, **config}), ["snakemake", "--cores", "1"])

    def plan(self, **config):
        return self.planning(**config).run.plan

    def wanted(self, cells_per_job=1, fresh=False, **config):
        return Wanted(Outcomes(self.planning(**config)), fresh=fresh, cells_per_job=cells_per_job)

    def measured_here(self, **config):
        """The jobs of a sweep, in this process. Returns the results."""
        wanted = self.wanted(**config)
        with mock.patch.object(time_model, "allow_fork_servers"):  # which would outlive the test
            for job in wanted.to_run:
                run_job(job)
        return collect(wanted.planning.run)

    def made_up_run(self, outcome=lambda cell: {}, **config):
        """`outcome` gives what differs from a sound record (a list for replicates), or None for no record.

        Beside a record's fields, `turns` is the speed-up over its control, or "busy" if it has none.
        """
        run = self.planning(**config).run
        run.save()
        slots = (slot for each in run.plan.cells if each.spec for slot in run.slots(each.spec))
        for model in by_model(slots):
            timed = {}
            for cell, own in model.items():
                given = outcome(cell)
                for slot in own if given is not None else ():
                    fields = dict(given[slot.replicate - 1] if isinstance(given, list) else given)
                    turns, record = fields.pop("turns", None), made_up(cell, **fields)
                    if slot.spec.measure == "time" and times_count(record):
                        record.code, record.launch.timed_as = {"traced": [], "lowered": []}, cell.label
                        timed.setdefault(cell, []).append((slot.spec, record, turns))
                    publish(slot, record, run.plan.settings)
            for taken in made_up_sets(timed, set(model)):
                taken.save(run.root)
        return run


def made_up_sets(timed, grid, width=0.02):
    """Two for each replicate, in which every ratio is known to within `width`."""
    controls = {
        spec.control.cell: (spec.control, record, None)
        for (spec, record, _), *_ in timed.values()
        if spec.control and spec.control.cell not in grid
    }
    sets = 2 * min(map(len, timed.values()), default=0)
    blocks = 2 * (len(timed) + len(controls))
    for number in range(sets):
        sides = {**{cell: own[number // 2] for cell, own in timed.items()}, **controls}

        def step_ms(cell, sides=sides):
            spec, record, turns = sides[cell]
            is_relative = turns not in (None, "busy") and spec.control and spec.control.cell in sides
            return step_ms(spec.control.cell) / turns if is_relative else statistics.median(record.samples_ms)

        error = math.log(1 + width) / t_critical(0.95, sets * (blocks - 1))
        pull = error * math.sqrt(sets * (blocks - 1) / blocks) / 2
        processes = []
        for place, (cell, (spec, record, turns)) in enumerate(sides.items()):
            pulls = [0.0] * 2 * place + [pull, -pull] + [0.0] * (blocks - 2 * place - 2)
            times = ProcessTimes(
                cell.label, cell._asdict(), spec.fingerprint, withheld="a neighbour", busy=True
            )
            if turns != "busy":
                usual = statistics.median(record.samples_ms)
                excess = math.log(record.metrics.get("step_ms_mean", usual) / usual)
                times = replace(times, withheld="", busy=False, usual_ms=step_ms(cell), excess=excess)
                times = replace(times, blocks=pulls, mean_blocks=pulls, by_load=[[None] * blocks] * 2)
                times.peak_mem_mb, times.seconds = record.metrics.get("peak_mem_mb"), 1
                times.shares = shares_of_process(record.shares_by_turn or {})
            processes.append(replace(times, threads=record.threads, checksum=record.checksum))
        yield RoundSet("a job", processes, host_blocks=[0.0] * blocks, number=number + 1)


def made_up(cell, status="ok", reason="", ms=10.0, accuracy="pass", breaks=(), metrics=None, **fields):
    if status not in ("ok", "invalid"):
        return Record(status, reason or status)
    compiled = {"compile_s": 2.0, "graph_breaks": len(breaks), "graphs": len(breaks) + 1, "calls_captured": 9}
    sound = Record(
        status,
        reason,
        samples_ms=[ms] * 5,
        metrics={"peak_mem_mb": 500.0, **(compiled if cell.backend != "eager" else {}), **(metrics or {})},
        accuracy=Accuracy(accuracy, "" if accuracy == "pass" else "it is off"),
        graph_breaks=[GraphBreak("net.py", line, "a branch") for line in breaks],
        hardware="a CPU",
        threads=2,
        checksum="0",
        versions={"torch": "2.9.0"},
    )
    return Record.from_json({**sound.to_json(), **fields})
