"""Verdicts that the tests' own Slurm cannot give: it has no cgroups, and limits time by the minute."""

import json
import shutil

import pytest

from benchgrid.cluster import slurm
from benchgrid.cluster.profile import Site
from benchgrid.grid.config import load_config
from benchgrid.pipeline.jobs import Again, needed_jobs
from benchgrid.pipeline.submissions import Submissions

SITE = Site({"benchgrid_device": "cpu", "mem_mb": "8000"})


def jobs_of(planning, only_passing=False, cells_per_job=1):
    again = Again.PASSING_FAULTS if only_passing else Again.UNEXPECTED
    return needed_jobs(planning.run, planning.axes.envs, None, again, cells_per_job).by_name


def submit(planning, folder, monkeypatch, state, cells_per_job=1):
    """The run's one job, which only accounting still remembers."""
    ((name, job),) = jobs_of(planning, cells_per_job=cells_per_job).items()
    (folder / "call" / "cell").mkdir(parents=True)
    task = {**job.task, "resources": SITE.request(job, load_config({}))}
    (folder / "call" / f"{name}.json").write_text(json.dumps(task))
    submissions = Submissions(folder / "call")
    log = f"/logs/rule_measure_cell/call_{name.partition('/')[2]}/7.log"
    assert submissions.notice(f"Job 3 has been submitted with SLURM jobid 7 (log: {log}).")
    monkeypatch.setattr(slurm, "ask", lambda tool, *rest: f"7|{state}\n" if tool == "sacct" else None)
    return submissions


def test_a_cell_that_uses_up_a_shared_jobs_time_costs_the_others_nothing(project, monkeypatch):
    planning = project.suite("linear").planning(measure="counts", precisions="fp32,bf16")
    assert submit(planning, project.folder, monkeypatch, "TIMEOUT", cells_per_job=2).explain() == 1
    assert [job.label for job in jobs_of(planning, True).values()] == ["linear eval eager bf16 b4"]


def test_a_silent_controller_does_not_mean_that_jobs_have_ended(project, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    planning = project.suite("linear").planning(measure="counts")
    assert submit(planning, project.folder, monkeypatch, "RUNNING").alive() == ["7"]


@pytest.mark.parametrize(
    ("state", "status", "reason", "next_mb"),
    [
        ("OUT_OF_MEMORY", "oom", "Slurm job 7 ran out of memory at 8000 MB", [16000]),
        ("TIMEOUT", "timeout", "Slurm job 7 reached its time limit", []),
        ("BOOT_FAIL", "crash", "Slurm job 7 got a node that did not boot", [8000]),
        ("CANCELLED by 1000", "missing", "Slurm job 7 was cancelled before it began", []),
    ],
)
def test_a_cell_keeps_slurms_cause_and_only_passing_faults_are_retried(
    project, monkeypatch, state, status, reason, next_mb
):
    planning, config = project.suite("linear").planning(measure="counts"), load_config({})
    assert submit(planning, project.folder, monkeypatch, state).explain() == len(next_mb)
    note = planning.run.slots(planning.run.plan.cells[0].spec)[0].outcome()
    assert (note.status, note.reason) == (status, reason)
    assert [SITE.request(job, config)["mem_mb"] for job in jobs_of(planning, True).values()] == next_mb
    assert len(jobs_of(planning)) == 1
