"""Measures the models and compilers of cases/ with the real worker."""

import gc
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch

from benchgrid.analysis.results import collect
from benchgrid.core.reference import parts_to_compute
from benchgrid.launch.cell import publish
from benchgrid.launch.cell_process import worker_task
from benchgrid.worker.channel import Channel
from benchgrid.worker.checks.reference import compute_reference
from benchgrid.worker.cores import confine_to
from benchgrid.worker.measure import Measurement
from benchgrid.worker.timed_measurement import TimedMeasurement
from check_cases import entries_of
from projects import ROOT, Project

BUILT_IN = ("eager", "aot_eager", "inductor", "lazy", "openxla", "onnxruntime")


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    """One folder for all files here, which so share their references and their compilers' module."""
    project = Project(tmp_path_factory.mktemp("checks"))
    shutil.copy(ROOT / "tests/cases/models.py", project.folder / "case_models.py")
    shutil.copy(ROOT / "tests/cases/compilers.py", project.folder / "case_compilers.py")
    for name in ("whole_models.py", "hiding_models.py", "rewrites.py", "versions.py"):
        shutil.copy(ROOT / "tests/cases" / name, project.folder)
    return project


@pytest.fixture
def measure(cases, monkeypatch):
    """Runs the worker in this process, which saves importing torch for each cell."""
    monkeypatch.chdir(cases.folder)
    cores, threads = sorted(os.sched_getaffinity(0)), torch.get_num_threads()
    torch.set_num_threads(1)
    gc.freeze()  # the worker collects ten times, and would walk all of pytest's objects

    def plan(model, backend="eager", mode="eval", entry=(), **config):
        own = {} if backend in BUILT_IN else {backend: {"compiler": f"case_compilers.py:{backend}"}}
        config.setdefault("measure", "time" if "steps" in config else "accuracy")
        config = {"backends": backend, "modes": mode, "threads": 1, "define": {"backends": own}, **config}
        return cases.suite(entries=entries_of(model, **dict(entry))).planning(**config).run

    def run_cell(*words, **config):
        run = plan(*words, **config)
        (slot,) = run.slots(run.plan.cells[0].spec)
        with tempfile.TemporaryDirectory() as scratch:
            task, channel = worker_task(slot, Path(scratch)), Channel(Path(scratch))
            parts = parts_to_compute(task.reference, [slot.spec.precision])
            compute_reference(slot.spec, task.reference, parts, channel)
            torch.compiler.reset()
            record = (TimedMeasurement if "steps" in config else Measurement)(task, channel).run()
            publish(slot, replace(record, code=None), run.plan.settings)  # its row then waits for no rounds
        (result,) = collect(run)
        print(result.row.reason, *result.notes, sep="\n")
        return result

    run_cell.plan = plan
    with mock.patch.dict(os.environ):  # Dynamo sets variables
        yield run_cell
    confine_to(cores)
    torch.set_num_threads(threads)
    torch.set_grad_enabled(True)
    gc.unfreeze()
