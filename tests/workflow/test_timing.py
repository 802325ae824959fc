"""A model's cells in their rounds, as real processes."""

import os
import subprocess
import sys

import pytest

from benchgrid.timing import model_timer
from benchgrid.timing.room import Memory
from projects import needs_xla, read_csv

MODELS = """
import json, mmap, os, pathlib, time, torch

IS_TIMED = json.loads(pathlib.Path(os.environ["BENCHGRID_SCRATCH"], "job.json").read_text())["is_timed"]
KIND = os.environ.get("KIND")

class Paced(torch.nn.Linear):
    \"\"\"It sleeps, so that its times hold on a busy machine too.\"\"\"
    calls = 0

    def forward(self, batch):
        self.calls += 1
        time.sleep({"slow": 0.012, "late": 0.024}.get(KIND, 0.006))
        if KIND == "stalls" and self.calls % 5 == 0:
            time.sleep(0.1)
        if KIND == "faults":
            mmap.mmap(-1, 2**26, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()
        if KIND == "dies" and IS_TIMED and self.calls > 40:
            os.abort()
        return super().forward(batch) + (KIND == "cheats" and IS_TIMED)

def paced(batch_size):
    model = Paced(4, 4)
    model.ballast = torch.ones(2**26) if KIND is None else None
    return model, torch.randn(batch_size, 4)

class Branches(torch.nn.Linear):
    def forward(self, batch):
        return super().forward(batch) * 1 if IS_TIMED else super().forward(batch)

def branches(batch_size):
    return Branches(4, 4), torch.randn(batch_size, 4)

class Wide(torch.nn.Linear):
    def forward(self, batch):
        return (batch @ batch.T).relu() @ super().forward(batch)

def wide(batch_size):
    return Wide(4, 4), torch.randn(4400, 4)

def spins(batch_size):
    return torch.nn.Linear(2000, 2000), torch.randn(256, 2000)
"""
KINDS = ("slow", "stalls", "faults", "dies", "cheats", "late")
PACED = {"define": {"variants": {kind: {"env": {"KIND": kind}} for kind in KINDS}}, "steps": 50, "threads": 1}
TWIN = {"backends": "twin", "define": {"backends": {"twin": {"compiler": "eager"}}}, "threads": 1}
of_the_sweep = pytest.mark.xdist_group("timing")


@pytest.fixture(scope="module")
def rows(shared_project):
    (shared_project.folder / "models.py").write_text(MODELS)
    done = shared_project.suite("paced").snakemake(variants=["base", *KINDS[:-1]], **PACED)
    assert done.returncode == 1
    return shared_project.results("variant")


def figure(rows, variant, column):
    return float(rows[variant][column])


def assert_it_divides(rows, variant, truth):
    speedup = figure(rows, variant, "speedup_fp32")
    assert speedup == pytest.approx(truth, rel=0.2)
    assert figure(rows, "base", "step_ms") / figure(rows, variant, "step_ms") == pytest.approx(
        speedup, rel=1e-4
    )
    throughput = figure(rows, variant, "samples_per_s") / figure(rows, "base", "samples_per_s")
    assert throughput == pytest.approx(speedup, rel=1e-4)


@of_the_sweep
def test_times_and_speedups_divide_and_all_have_intervals(rows, shared_project):
    assert_it_divides(rows, "slow", 0.5)
    for variant in ("base", "slow"):
        low, value, high = (figure(rows, variant, f"step_ms{end}") for end in ("_low", "", "_high"))
        assert (low < value < high, rows[variant]["samples"]) == (True, "50")
    first = min(shared_project.sets(), key=lambda each: (each["job"], each["number"]))
    assert len(first["processes"]) == 6


@of_the_sweep
def test_a_cell_that_fails_in_its_rounds_or_is_wrong_only_there_costs_only_itself(rows):
    assert (rows["dies"]["status"], rows["dies"]["step_ms"]) == ("crash", "")
    assert "SIGABRT while being timed" in rows["dies"]["reason"]
    assert (rows["cheats"]["accuracy"], rows["cheats"]["step_ms"]) == ("fail", "")
    assert "in a process that was timed" in rows["cheats"]["reason"]


@of_the_sweep
def test_a_recurring_stall_counts_in_the_mean_the_throughput_the_speedup_and_the_advice(rows, shared_project):
    mean_ms = figure(rows, "stalls", "step_ms_mean")
    assert mean_ms > 2 * figure(rows, "stalls", "step_ms")
    assert figure(rows, "stalls", "samples_per_s") == pytest.approx(4000 / mean_ms, rel=1e-4)
    speedup = figure(rows, "base", "step_ms_mean") / mean_ms
    assert figure(rows, "stalls", "speedup_fp32") == pytest.approx(speedup, rel=1e-4)
    assert "it stalls now and then" in rows["stalls"]["notes"]
    assert read_csv(shared_project.run / "deploy.csv")[0]["variant"] == "base"


@of_the_sweep
def test_each_cell_has_its_own_memory(rows):
    assert figure(rows, "slow", "peak_mem_mb") < figure(rows, "base", "peak_mem_mb") - 200


@of_the_sweep
def test_page_faults_are_counted_and_named_where_they_dominate(rows):
    assert figure(rows, "faults", "page_faults_per_step") > 30 + figure(rows, "base", "page_faults_per_step")
    assert ["page faults dominate" in rows[name]["notes"] for name in ("base", "faults")] == [False, True]


@of_the_sweep
def test_a_steps_work_is_counted(rows):
    assert int(rows["base"]["flops_per_step"]) == 2 * 4 * 4 * 4


@of_the_sweep
@pytest.mark.long
def test_a_late_cell_is_timed_with_the_control_and_the_others_are_left_alone(rows, shared_project):
    project = shared_project
    files = [path for path in project.run.glob("cells/*/*/*.*") if path.suffix in (".json", ".log")]
    before = {path: path.read_bytes() for path in files}
    assert project.snakemake(variants="base,slow,late", **PACED).returncode == 0
    assert {path: path.read_bytes() for path in files} == before
    latest = max(project.sets(), key=lambda each: each["job"])
    assert [each["cell"]["variant"] for each in latest["processes"]] == ["base", "late"]
    now = project.results("variant")
    assert_it_divides(now, "late", 0.25)
    assert_it_divides(now, "slow", 0.5)


def timed_here(project, model, **config):
    (project.folder / "models.py").write_text(MODELS)
    return project.suite(model).measured_here(**config)


@pytest.mark.slow
@pytest.mark.long
def test_on_a_host_that_stays_busy_the_speedup_is_withheld(project):
    spin = f"import os\nos.sched_setaffinity(0, [{max(os.sched_getaffinity(0))}])\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as neighbour:
        try:
            (result,) = timed_here(project, "spins", **TWIN)
        finally:
            neighbour.kill()
    assert (result.row.status, result.row.speedup) == ("ok", None)
    assert "no speed-up: other work kept disturbing its turns: stop" in "\n".join(result.notes)
    assert result.model.untimed == [result.cell]


@pytest.mark.slow
@pytest.mark.long
def test_where_not_all_fit_groups_share_the_control(project, monkeypatch):
    monkeypatch.setattr(model_timer, "need_of", lambda spec, checked: Memory(1))
    monkeypatch.setattr(model_timer, "free_memory", lambda gpu, granted_mb: Memory(2))
    *_, late = timed_here(project, "paced", variants="base,slow,late", **{**PACED, "steps": 12})
    groups = [[each["cell"]["variant"] for each in taken["processes"]] for taken in project.sets()]
    assert sorted(groups) == [["base", "late"]] * 2 + [["base", "slow"]] * 2
    assert (late.row["speedup_fp32"], late.row["paired"]) == (pytest.approx(0.25, rel=0.2), True)


@pytest.mark.slow
@pytest.mark.long
@needs_xla
def test_xla_keeps_a_large_buffer_and_counts_it_once(project):
    (result,) = timed_here(project, "wide", backends="lazy", steps=200, speedup_over="lazy", replicates=2)
    # Its buffer has 18,900 pages. In a few steps the heap still grows by that much.
    assert result.row.page_faults_per_step < 5000
    peaks_mb = [each["peak_mem_mb"] for taken in project.sets() for each in taken["processes"]]
    assert len(peaks_mb) >= 4 and max(peaks_mb) - min(peaks_mb) < 25


@pytest.mark.slow
def test_other_graphs_are_checked_in_full_and_a_control_that_fails_does_not_fail_its_cell(project):
    failing = [{"when": {"backend": "eager"}, "env": {"PYTHONHOME": "/nowhere"}}]
    (result,) = timed_here(project, "branches", variables=failing, **TWIN)
    assert (result.row.status, result.row.step_ms > 0, result.row.speedup) == ("ok", True, None)
    assert "was checked in full itself" in result.record.proofs["timed_code"].seen
    assert "no speed-up: its control ended as crash" in "\n".join(result.notes)
    assert result.model.untimed == []
