"""Each count of `threads` takes effect, in a cell's check and in its timing."""

import pytest

from benchgrid.core.devices import usable_cores
from projects import read_csv


@pytest.mark.slow
@pytest.mark.skipif(len(usable_cores()) < 2, reason="it needs two cores")
def test_each_cell_runs_with_its_own_count(project):
    done = project.suite("linear").snakemake(backends="eager,aot_eager", threads=[1, 2])
    assert done.returncode == 0
    counts, rows = {"base+1_thread": 1, "base+2_threads": 2}, project.results("backend", "variant")
    assert set(rows) == {(backend, variant) for backend in ("eager", "aot_eager") for variant in counts}
    for (_, variant), row in rows.items():
        assert (row["status"], row["accuracy"], int(row["threads"])) == ("ok", "pass", counts[variant])
        assert len(project.record(row)["cores"]) == counts[variant]
    timed = [process for each in project.sets() for process in each["processes"]]
    assert {(each["cell"]["variant"], each["threads"]) for each in timed} == set(counts.items())
    (advice,) = read_csv(project.run / "deploy.csv")
    assert int(advice["threads"]) == counts[advice["variant"]]
