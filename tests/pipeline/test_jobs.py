"""The jobs of a plan, and which of their outputs no longer serve."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchgrid.analysis.results import collect
from benchgrid.pipeline.task import Task


def pending(jobs):
    return sorted((job.rule, job.slots[0].spec.cell.model) for job in jobs.by_output.values() if job.pending)


def test_a_finished_cell_does_not_ask_for_its_lost_reference(project):
    project.suite("linear", "varied").made_up_run(lambda cell: {} if cell.model == "linear" else None)
    assert pending(project.jobs()) == [
        ("compute_reference", "varied"),
        ("measure_cell", "varied"),
        ("time_model", "varied"),
    ]


def test_a_record_serves_a_lower_level_and_not_a_higher_one(project):
    project.suite("linear").made_up_run(measure="accuracy")
    assert pending(project.jobs(measure="counts")) == []
    assert ("measure_cell", "linear") in pending(project.jobs(measure="time"))
    assert ("measure_cell", "linear") in pending(project.jobs(measure="accuracy", profile=True))


def test_a_forced_reference_is_renewed_and_its_cells_are_measured_again(project):
    project.suite("linear", "varied").made_up_run()
    jobs = project.jobs(is_forced=lambda rule, output: output.startswith("references/linear/"))
    assert pending(jobs) == [
        ("compute_reference", "linear"),
        ("measure_cell", "linear"),
        ("time_model", "linear"),
    ]
    assert [job.renew for job in jobs.by_output.values() if job.rule == "compute_reference"] == [True, False]


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_text(path.read_text().replace("10.0", "11.0"))]
)
def test_a_cell_whose_rounds_are_lost_has_no_time_and_is_only_timed_again(project, damage):
    run = project.suite("linear").made_up_run()
    assert pending(project.jobs()) == []
    for path in list(run.root.glob("rounds/*/*.json")):
        damage(path)
    (result,) = collect(run)
    assert (result.row["status"], result.row.get("step_ms")) == ("missing", None)
    assert pending(project.jobs()) == [("compute_reference", "linear"), ("time_model", "linear")]


def test_a_cell_is_timed_again_when_its_control_has_changed(project):
    project.suite("linear").made_up_run(backends="inductor")
    assert pending(project.jobs(backends="inductor")) == []
    jobs = project.jobs(backends="inductor", speedup_over="aot_eager")
    assert list(jobs.timed_again.values()) == ["it was not timed with its control"]


def test_a_job_reads_the_task_that_was_saved(project):
    *_, job, _ = project.suite("linear").jobs(cells_per_job=2, precisions="fp32,bf16").by_output.values()
    job.save()
    task = Task.for_output(job.root / job.output)
    assert (task.rule, task.slots, task.settings) == ("measure_bundle", job.slots, job.settings)


@settings(max_examples=15)
@given(st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_each_process_has_one_job_among_the_tables_inputs(project, cells_per_job, replicates, compares):
    config = {"precisions": "fp32,bf16", "backends": "eager,inductor", "replicates": replicates}
    config |= {"compare": "fp32,bf16"} if compares else {}
    jobs = project.suite("linear", "varied").jobs(cells_per_job, **config)
    for timing in (False, True):
        own = [job for job in map(jobs.by_output.get, jobs.results()) if (job.rule == "time_model") == timing]
        slots = [slot.relative("") for job in own for slot in job.slots]
        assert len(slots) == len(set(slots)) == 8 * replicates
