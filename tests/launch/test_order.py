"""Which job starts first, and how the time left is told."""

from benchgrid.pipeline.jobs import needed_jobs
from benchgrid.report import progress


def test_long_cells_start_first_each_after_its_reference(project):
    entries = {
        name: {"factory": "models.py:linear", "parameters": n} for name, n in (("small", 1), ("big", 300))
    }
    planning = project.suite(entries=entries).planning(backends="eager,inductor")
    jobs = needed_jobs(planning.run, planning.axes.envs, None)
    jobs.put_long_ones_first()
    assert [job.label for job in sorted(jobs.by_name.values(), key=lambda job: job.position)] == [
        "reference for big eval b1",
        "big eval inductor fp32 b1",
        "big eval eager fp32 b1",
        "reference for small eval b1",
        "small eval inductor fp32 b1",
        "small eval eager fp32 b1",
    ]


def test_the_time_left_allows_for_the_long_cell_having_gone_first(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress.time, "monotonic", iter([0, 600]).__next__)
    progress.Progress(tmp_path / "feed", ["long", "short"], {"long": 30, "short": 2}).show("ok", "long")
    monkeypatch.undo()
    assert "(about 40 s left)" in capsys.readouterr().err
