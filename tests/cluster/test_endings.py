"""Verdicts that the tests' own Slurm cannot give: it has no cgroups, and limits time by the minute."""

import shutil

import pytest

from benchgrid.analysis.results import collect
from benchgrid.cluster import slurm
from benchgrid.cluster.profile import Site
from benchgrid.grid.config import load_config
from benchgrid.pipeline.resources import request_of
from benchgrid.pipeline.submissions import Submissions
from benchgrid.pipeline.task_files import write_tasks

SITE = Site({"benchgrid_device": "cpu", "mem_mb": "8000"})


def submitted(wanted, monkeypatch, state):
    """The run's last job, which only accounting still remembers."""
    *_, job = wanted.jobs
    write_tasks(job.root, [job])
    (submissions := Submissions(job.root)).add("7", job, 8000)
    monkeypatch.setattr(slurm, "ask", lambda tool, *rest: f"7|{state}\n" if tool == "sacct" else "")
    return job, submissions


def test_a_cell_that_uses_up_a_shared_jobs_time_costs_the_others_nothing(project, monkeypatch):
    jobs = project.suite("linear").wanted(cells_per_job=2, measure="counts", precisions="fp32,bf16")
    bundle, submissions = submitted(jobs, monkeypatch, "TIMEOUT")
    submissions.close()
    notes = [slot.outcome() for slot in bundle.slots]
    assert [(note.status, note.lost.transient) for note in notes] == [("timeout", False), ("missing", True)]


def test_a_lost_timing_job_leaves_its_cause_in_the_rows_and_the_cells_their_records(project, monkeypatch):
    run = project.suite("linear").made_up_run()
    shutil.rmtree(run.root / "rounds")
    submitted(project.wanted(), monkeypatch, "TIMEOUT")[1].close()
    (result,) = collect(run)
    assert (result.row.status, bool(result.record.lost)) == ("timeout", True)
    assert result.row.reason == "Slurm job 7, which was to time it, reached its time limit"
    assert "measure_cell" not in [job.rule for job in project.wanted().to_run]


def test_a_silent_controller_does_not_mean_that_jobs_have_ended(project, monkeypatch):
    job, submissions = submitted(project.suite("linear").wanted(measure="counts"), monkeypatch, "RUNNING")
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(slurm, "ask", lambda *command: None)
    submissions.close()
    assert (submissions.ids, job.slots[0].outcome()) == (["7"], None)


@pytest.mark.parametrize(
    ("state", "status", "reason", "transient", "next_mb"),
    [
        ("OUT_OF_MEMORY", "oom", "Slurm job 7 ran out of memory at 8000 MB", True, 16000),
        ("TIMEOUT", "timeout", "Slurm job 7 reached its time limit", False, 8000),
        ("BOOT_FAIL", "crash", "Slurm job 7 got a node that did not boot", True, 8000),
        ("CANCELLED by 1000", "missing", "Slurm job 7 was cancelled before it began", False, 8000),
    ],
)
def test_a_cell_keeps_slurms_cause_and_only_transient_faults_are_retried(
    project, monkeypatch, state, status, reason, transient, next_mb
):
    job, submissions = submitted(project.suite("linear").wanted(measure="counts"), monkeypatch, state)
    submissions.close()
    note = job.slots[0].outcome()
    assert (note.status, note.reason, note.lost.transient) == (status, reason, transient)
    assert submissions.ids == []
    (again,) = project.wanted(measure="counts").to_run
    assert request_of(again, SITE, load_config({}))["mem_mb"] == next_mb
