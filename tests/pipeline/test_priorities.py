"""Which job starts first, and how the time left is told."""

from benchgrid.pipeline.priorities import prioritise
from benchgrid.report import progress


def in_order(wanted, replicates=1):
    listed = wanted.jobs
    prioritise(listed, replicates, side_by_side=True)
    return sorted((job for job in listed if job.rule != "time_model"), key=lambda job: -job.priority)


def test_long_cells_start_first_each_after_its_reference(project):
    entries = {
        name: {"factory": "models.py:linear", "parameters": n} for name, n in (("small", 1), ("big", 300))
    }
    jobs = in_order(project.suite(entries=entries).wanted(backends="eager,openxla"))
    cells = [(job.rule, job.slots[0].spec.cell) for job in jobs]
    assert [(cell.model, cell.backend if rule == "measure_cell" else rule) for rule, cell in cells] == [
        (model, step) for model in ("big", "small") for step in ("compute_reference", "openxla", "eager")
    ]


def test_other_backends_run_while_the_first_cell_on_inductor_starts_the_toolchain(project):
    jobs = in_order(project.suite("linear", "varied", "noisy").wanted(backends="eager,inductor,lazy,openxla"))
    cells = [job.slots[0].spec.cell for job in jobs if job.rule == "measure_cell"]
    first, second, *_ = (place for place, cell in enumerate(cells) if cell.backend == "inductor")
    assert first == 0 and second > 2


def test_replicates_are_spread_through_the_sweep(project):
    jobs = in_order(project.suite("linear", "varied", "sleeps", "noisy").wanted(replicates=3), replicates=3)
    slots = [job.slots[0] for job in jobs if job.rule == "measure_cell"]
    assert [slot.replicate for slot in slots] == [1] * 4 + [2] * 4 + [3] * 4
    assert len({tuple(slot.spec.cell.model for slot in slots[start : start + 4]) for start in (0, 4, 8)}) > 1


def test_the_time_left_allows_for_the_long_cell_having_gone_first(project, monkeypatch, capsys):
    run = project.suite("linear", "varied").made_up_run()
    long, short = (run.slots(planned.spec) for planned in run.plan.cells)
    monkeypatch.setattr(progress.time, "monotonic", iter([0, 600]).__next__)
    shown = progress.Progress(run, long + short, effort=32)
    shown.spent = 30
    shown.show(long)
    monkeypatch.undo()
    assert "(about 40 s left)" in capsys.readouterr().err
