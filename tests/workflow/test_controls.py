"""Cells and their controls, as real processes."""

import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from benchgrid.analysis.results import collect
from benchgrid.launch.cell import measure_cell
from projects import read_csv

pytestmark = pytest.mark.xdist_group("controls")
MODELS = """
import mmap, os, time, torch

class Paced(torch.nn.Linear):
    \"\"\"It sleeps, so that its times hold on a busy machine too.\"\"\"
    calls = 0

    def forward(self, batch):
        self.calls += 1
        time.sleep(0.005 + 0.1 * ("STALLS" in os.environ and self.calls % 5 == 0))
        if "FAULTS" in os.environ:
            mmap.mmap(-1, 2**27, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()
        return super().forward(batch)

def paced(batch_size):
    model = Paced(4, 4)
    model.ballast = None if "STALLS" in os.environ else torch.ones(2**26)
    return model, torch.randn(batch_size, 4)

def spins(batch_size):
    assert "ALONE" not in os.environ, "no control today"
    return torch.nn.Linear(2000, 2000), torch.randn(256, 2000)
"""
DEFINE = {"variants": {"stalls": {"env": {"STALLS": 1}}, "faults": {"env": {"FAULTS": 1}}}}
TWIN = {"backends": "twin", "define": {"backends": {"twin": {"compiler": "eager"}}}, "threads": 1}


@pytest.fixture(scope="module")
def rows(shared_project):
    (shared_project.folder / "models.py").write_text(MODELS)
    config = {"variants": "base,stalls,faults", "define": DEFINE, "steps": 50, "threads": 1}
    assert shared_project.suite("paced").snakemake(**config).returncode == 0
    return shared_project.results("variant")


def test_a_recurring_stall_counts_in_the_mean_the_throughput_the_speedup_and_the_advice(rows, shared_project):
    figures = {name: float(rows["stalls"][name]) for name in ("step_ms", "step_ms_mean", "samples_per_s")}
    assert figures["step_ms_mean"] > 2 * figures["step_ms"]
    assert figures["samples_per_s"] == pytest.approx(4000 / figures["step_ms_mean"], rel=1e-4)
    assert (rows["stalls"]["paired"], float(rows["stalls"]["speedup_fp32_high"]) < 0.6) == ("true", True)
    assert read_csv(shared_project.run / "deploy.csv")[0]["variant"] == "base"


def test_the_control_has_its_own_memory_and_the_cells_cores(rows, shared_project):
    assert float(rows["stalls"]["peak_mem_mb"]) < float(rows["base"]["peak_mem_mb"]) - 200
    record = shared_project.record(rows["stalls"])
    assert record["pairing"]["proofs"]["cores"] == record["proofs"]["cores"]["seen"]


def test_page_faults_are_counted_and_named_where_they_dominate(rows):
    assert float(rows["faults"]["page_faults_per_step"]) > 60 + float(rows["base"]["page_faults_per_step"])
    assert ["page faults dominate" in rows[name]["notes"] for name in ("base", "faults")] == [False, True]


def test_a_steps_work_is_counted(rows):
    counts = [rows["base"][f"{name}_per_step"] for name in ("kernels", "flops", "allocated_bytes")]
    assert list(map(int, counts)) == [1, 2 * 4 * 4 * 4, 4 * 4 * 4]


def twin_of(project, **config):
    (project.folder / "models.py").write_text(MODELS)
    run = project.suite("spins").planning(**TWIN, **config).run
    measure_cell(run.slots(run.plan.cells[0].spec)[0], run.plan.settings)
    (result,) = collect(run)
    assert (result.row["status"], result.row["step_ms"] > 0) == ("ok", True)
    assert "speedup" not in result.row
    return "\n".join(result.notes)


@pytest.mark.slow
def test_on_a_host_that_stays_busy_the_speedup_is_withheld(project):
    spin = f"import os\nos.sched_setaffinity(0, [{max(os.sched_getaffinity(0))}])\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as neighbour:
        try:
            assert "no speed-up: other work kept disturbing its turns: stop" in twin_of(project)
        finally:
            neighbour.kill()


def test_with_too_little_memory_a_cell_is_timed_alone(project, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**20))
    assert "not timed in turns: there is too little memory" in twin_of(project)


def test_a_control_that_fails_does_not_fail_its_cell(project):
    notes = twin_of(project, variables=[{"when": {"backend": "eager"}, "env": {"ALONE": 1}}])
    assert "its control ended as error: AssertionError: no control today" in notes
