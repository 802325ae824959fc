"""The jobs of a plan, and which of their outputs no longer serve."""

import json
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchgrid.analysis.results import collect, identities_in
from benchgrid.core.run import Slot
from benchgrid.pipeline import task_files
from benchgrid.pipeline.jobs import Job
from benchgrid.pipeline.outcomes import Outcomes
from benchgrid.pipeline.wanted import Wanted


def to_run(wanted):
    return sorted((job.rule, job.slots[0].spec.cell.model) for job in wanted.to_run)


def test_a_finished_cell_does_not_ask_for_its_lost_reference(project):
    project.suite("linear", "varied").made_up_run(lambda cell: {} if cell.model == "linear" else None)
    assert to_run(project.wanted()) == [
        ("compute_reference", "varied"),
        ("measure_cell", "varied"),
        ("time_model", "varied"),
    ]


def test_a_record_serves_a_lower_level_and_not_a_higher_one(project):
    project.suite("linear").made_up_run(measure="accuracy")
    assert to_run(project.wanted(measure="counts")) == []
    assert ("measure_cell", "linear") in to_run(project.wanted(measure="time"))
    assert ("measure_cell", "linear") in to_run(project.wanted(measure="accuracy", profile=True))


def test_a_fresh_run_keeps_its_earlier_records_before_any_cell_is_measured(project):
    assert "keep_earlier" not in dict(to_run(project.suite("linear", "varied").wanted(fresh=True)))
    project.made_up_run()
    (keeping,) = (job for job in project.wanted(fresh=True).to_run if job.rule == "keep_earlier")
    measuring = [job for job in project.wanted(fresh=True).to_run if job.rule == "measure_cell"]
    assert [job.after[0].flag for job in measuring] == [keeping.flag] * 2


def test_working_out_what_is_wanted_changes_no_file(project):
    run = project.suite("linear", "varied").made_up_run(lambda cell: {"status": "crash"})
    files = {path: path.stat().st_mtime_ns for path in run.root.rglob("*")}
    assert len(project.wanted().reasons) == 2
    assert {path: path.stat().st_mtime_ns for path in run.root.rglob("*")} == files


def test_exactly_the_jobs_that_are_done_have_a_flag(project):
    run = project.suite("linear", "varied").made_up_run(measure="counts")
    task_files.write_tasks(run.root, project.wanted(measure="counts").jobs)
    run.slots(run.plan.cells[0].spec)[0].record.unlink()
    task_files.write_tasks(run.root, jobs := project.wanted(measure="counts").jobs)
    assert [((run.root / job.task).exists(), (run.root / job.flag).exists()) for job in jobs] == [
        (True, False),
        (True, True),
    ]


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_text(path.read_text().replace("10.0", "11.0"))]
)
def test_a_cell_whose_rounds_are_lost_has_no_time_and_is_only_timed_again(project, damage):
    run = project.suite("linear").made_up_run()
    assert to_run(project.wanted()) == []
    for path in list(run.root.glob("rounds/*/*.json")):
        damage(path)
    (result,) = collect(run)
    assert (result.row.status, result.row.step_ms) == ("missing", None)
    assert to_run(project.wanted()) == [("compute_reference", "linear"), ("time_model", "linear")]


def test_a_cell_is_timed_again_when_its_control_has_changed(project):
    project.suite("linear").made_up_run(backends="inductor")
    assert to_run(project.wanted(backends="inductor")) == []
    jobs = project.wanted(backends="inductor", speedup_over="aot_eager")
    assert list(jobs.timed_again.values()) == ["it was not timed with its control"]


def test_a_job_reads_the_task_that_was_saved(project):
    *_, job, _ = project.suite("linear").wanted(cells_per_job=2, precisions="fp32,bf16").jobs
    task_files.write_tasks(job.root, [job])
    told = Job.read(job.root / job.task)
    assert (told.rule, len(told.slots), told.slots, told.settings) == (
        "measure_cell",
        2,
        job.slots,
        job.settings,
    )


@settings(max_examples=15)
@given(st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_each_process_has_one_job_that_measures_it_and_one_that_times_it(
    project, cells_per_job, replicates, compares
):
    config = {"precisions": "fp32,bf16", "backends": "eager,inductor", "replicates": replicates}
    config |= {"compare": "fp32,bf16"} if compares else {}
    jobs = project.suite("linear", "varied").wanted(cells_per_job, **config).jobs
    for rule in ("measure_cell", "time_model"):
        slots = [slot.relative("") for job in jobs if job.rule == rule for slot in job.slots]
        assert len(slots) == len(set(slots)) == 8 * replicates


def test_a_call_reads_each_record_once(project):
    run = project.suite("linear", "varied").made_up_run(backends="eager,inductor")
    with mock.patch.object(Slot, "outcome", autospec=True, side_effect=Slot.outcome) as read:
        outcomes = Outcomes(project.planning(backends="eager,inductor"))
        lasting, wanted = outcomes.lasting_identities(measures=True), Wanted(outcomes)
    assert (read.call_count, wanted.to_run) == (4, [])
    assert lasting == identities_in(run) == {result.cell: result.identity for result in collect(run)}


def test_a_record_that_the_call_will_replace_does_not_last(project):
    fields = {"linear": {}, "varied": {"status": "crash"}, "branches": {"turns": "busy"}}
    project.suite(*fields).made_up_run(lambda cell: fields[cell.model], backends="inductor")
    outcomes = Outcomes(project.planning(backends="inductor"))
    assert [cell.model for cell in outcomes.lasting_identities(measures=True)] == ["linear"]
    assert [cell.model for cell in outcomes.lasting_identities(measures=False)] == list(fields)


def test_rounds_that_were_laid_out_anew_still_serve(project):
    run = project.suite("linear").made_up_run()
    for path in run.root.glob("rounds/*/*.json"):
        path.write_text(json.dumps(dict(reversed(json.loads(path.read_text()).items())), indent=1) + "\n")
    assert (collect(run)[0].row.step_ms, to_run(project.wanted())) == (pytest.approx(10), [])
