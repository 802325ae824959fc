import pytest

from benchgrid.analysis import aggregate
from benchgrid.analysis.results import collect
from benchgrid.analysis.summary import summarize

BACKENDS = "eager,inductor,aot_eager"


def test_a_geomean_covers_only_the_models_that_all_columns_have(project):
    times = {"linear": 5, "varied": 1.25, "branches": 0.001}

    def outcome(cell):
        if (cell.model, cell.backend) == ("branches", "aot_eager"):
            return {"accuracy": "fail"}
        return {"ms": 10 if cell.backend == "eager" else times[cell.model]}

    summary = summarize(collect(project.suite(*times).made_up_run(outcome, backends=BACKENDS)))
    assert [(row.geomean_speedup, row.models, row.passed) for row in summary] == [
        (1, 2, 3),
        (pytest.approx(4), 2, 3),
        (pytest.approx(4), 2, 2),
    ]


@pytest.mark.parametrize("difference", [{"threads": 8}, {"checksum": "1"}])
def test_unequal_terms_give_no_speedup(project, difference):
    run = project.suite("linear").made_up_run(
        lambda cell: difference if cell.backend == "eager" else {}, backends="eager,inductor"
    )
    result = collect(run)[1]
    assert result.row.speedup is None
    assert "differ" in result.notes[0]


def test_the_base_of_speedups_can_be_chosen(project):
    run = project.suite("linear").made_up_run(
        lambda cell: {"ms": 10 if cell.backend == "eager" else 5},
        backends="eager,inductor",
        speedup_over="Inductor",
    )
    assert [result.row.speedup for result in collect(run)] == [pytest.approx(0.5), 1]
    assert project.plan(device="tpu").settings.speedup_over == "lazy"


def test_replicates_give_an_interval_and_the_worst_decides_the_status(project):
    outcomes = {"linear": [{"ms": 9}, {"ms": 10}, {"ms": 11}], "varied": [{}, {"status": "crash"}, {}]}
    steady, crashing = collect(
        project.suite(*outcomes).made_up_run(lambda cell: outcomes[cell.model], replicates=3)
    )
    assert [steady.row[f"step_ms{end}"] for end in ("_low", "", "_high")] == pytest.approx(
        [8.29, 9.97, 12.0], abs=0.01
    )
    assert (crashing.row.status, crashing.row.step_ms) == ("crash", None)


def test_a_fuller_record_serves_a_lower_level_but_not_the_reverse(project):
    project.suite("linear").made_up_run(measure="accuracy")
    rows = {level: collect(project.planning(measure=level).run)[0].row for level in ("counts", "time")}
    assert (rows["counts"].status, rows["counts"].accuracy) == ("ok", None)
    assert rows["time"].status == "missing"


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_several_cores_give_the_same_aggregate(project, monkeypatch):
    run = project.suite("linear", "varied", "branches").made_up_run(
        lambda cell: {"ms": len(cell.model + cell.backend)}, backends=BACKENDS, compare="eager,inductor"
    )
    monkeypatch.setattr(aggregate, "CELLS_FOR_A_CORE", 1)
    forked = aggregate.Aggregate.of(run, cores=2)
    assert forked == aggregate.Aggregate.of(run) and len(forked.compared) == 3
    assert {id(each.best) for each in forked.advice} < set(map(id, forked.results))
