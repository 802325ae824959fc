"""A user's folder, with real Snakemake to run in it, and made-up records for the later stages."""

import csv
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
import yaml

from benchgrid.core.record import Record
from benchgrid.core.record_parts import Accuracy, GraphBreak, Pairing
from benchgrid.core.run import Slot
from benchgrid.grid import envs
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import make_plan, settings_of
from benchgrid.launch.cell import publish
from benchgrid.pipeline.jobs import Jobs
from benchgrid.pipeline.staleness import Staleness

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

    def jobs(self, cells_per_job=1, is_forced=lambda rule, output: False, **config):
        planning = self.planning(**config)
        jobs = Jobs(planning, None, is_forced, Staleness(planning.axes.envs, on_cluster=False))
        jobs.expand(None, cells_per_job)
        return jobs

    def made_up_run(self, outcome=lambda cell: {}, **config):
        """`outcome` gives what differs from a sound record (a list for replicates), or None for no record."""
        run = self.planning(**config).run
        run.save()
        for planned in run.plan.cells:
            given = outcome(planned.cell) if planned.spec else None
            for replicate in run.plan.replicates if given is not None else ():
                fields = given[replicate - 1] if isinstance(given, list) else given
                record = made_up(planned.cell, **{k: v for k, v in fields.items() if k != "turns"})
                record.pairing = made_up_pairing(planned.spec.control, fields.get("turns"))
                publish(Slot(run.root, planned.spec, replicate), record, run.plan.settings)
        return run


def made_up_pairing(control, turns):
    """`turns` is the speed-up, which is known to within 2%, or else the fields."""
    if not (control and turns):
        return None
    fields = turns if isinstance(turns, dict) else {"speedup": [turns, turns / 1.02, turns * 1.02]}
    return Pairing(control.cell._asdict(), control.fingerprint, **fields)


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
