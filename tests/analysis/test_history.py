"""History, trends, and the advice on what to deploy."""

import shutil

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from benchgrid.analysis.deploy import advise
from benchgrid.analysis.history import add_to_history, read_points
from benchgrid.analysis.previous import settle_previous
from benchgrid.analysis.results import collect, identities_in
from benchgrid.analysis.trends import find_trends, step_changes
from benchgrid.core.settings import DeployLimits
from benchgrid.report.commands import compare_command


def night(project, outcome, fresh=True, **config):
    if fresh:
        shutil.rmtree(project.run, ignore_errors=True)
    run = project.made_up_run(outcome, **config)
    add_to_history(run, collect(run), project.folder / "history")
    return run


def trends_of(project, latest=False):
    return find_trends(read_points(project.folder / "history"), latest, 0.02)


def test_a_trend_is_over_a_constant_set_of_models(project):
    project.suite("linear", "other_linear", "raises")
    night(project, lambda cell: {"ms": 10})
    night(project, lambda cell: {"ms": 1 if cell.model == "raises" else 5})
    night(project, lambda cell: {"status": "error"} if cell.model == "raises" else {"ms": 5})
    night(project, lambda cell: {"status": "error"})
    rows = trends_of(project).rows
    assert [row.get("geomean") for row in rows] == pytest.approx([1, 2, 2, None])
    assert [row["pass_rate"] for row in rows] == pytest.approx([1, 1, 2 / 3, 0])
    assert trends_of(project, latest=True).rows[0]["geomean"] == pytest.approx(0.5)


def test_the_shared_geomean_is_over_the_newest_runs_models_unless_most_runs_lack_one(project):
    project.suite("linear", "raises")
    night(project, lambda cell: {"ms": 10})
    night(project, lambda cell: {"status": "error"} if cell.model == "raises" else {})
    project.suite("linear", "raises", "varied")
    night(project, lambda cell: {"ms": {"linear": 10, "raises": 2.5, "varied": 1}[cell.model]})
    rows = trends_of(project).rows
    assert [row.get("shared_models") for row in rows] == [2, None, 2]
    assert [row.get("shared_geomean") for row in rows] == pytest.approx([1, None, 2])


def test_a_redone_failure_completes_its_point_and_a_reused_record_is_no_new_one(project):
    project.suite("linear", "raises")
    night(project, lambda cell: {"status": "error"} if cell.model == "raises" else {})
    night(project, lambda cell: {} if cell.model == "raises" else None, fresh=False)
    night(project, lambda cell: None, fresh=False)
    assert [row["pass_rate"] for row in trends_of(project).rows] == [1]
    night(project, lambda cell: {"ms": 5} if cell.model == "raises" else None, fresh=False)
    assert [row["model"] for row in trends_of(project).models] == ["linear", "raises", "raises"]


def test_a_step_change_names_what_changed(project):
    project.suite("linear")
    for ms, torch in [(10, "2.8"), (10.1, "2.8"), (9.9, "2.8"), (13, "2.9"), (13.1, "2.9"), (12.9, "2.9")]:
        night(project, lambda cell, ms=ms, torch=torch: {"ms": ms, "versions": {"torch": torch}})
    marks = {
        index: row["what_changed"]
        for index, row in enumerate(trends_of(project).rows)
        if "step_change" in row
    }
    assert marks == {3: "torch 2.8 -> 2.9"}


def test_previous_passes_over_a_run_of_only_some_cells(project):
    project.suite("linear", "other_linear")
    night(project, lambda cell: {})
    night(project, lambda cell: {}, models="linear")
    run = project.planning(history=str(project.folder / "history"), baseline="previous").run
    settle_previous(run, {}, True)
    assert run.plan.settings.baseline == str(read_points(project.folder / "history")[0].folder)


def test_a_failure_that_is_mended_under_another_label_stays_in_the_history(project):
    project.suite("linear", "raises")
    night(project, lambda cell: {"status": "error"} if cell.model == "raises" else {}, label="monday")
    night(project, lambda cell: {} if cell.model == "raises" else None, fresh=False, label="friday")
    assert [(row["label"], row["pass_rate"]) for row in trends_of(project).rows] == [
        ("monday", 0.5),
        ("friday", 1),
    ]


def test_previous_is_never_the_run_itself(project):
    project.suite("linear")
    night(project, lambda cell: {"ms": 10})
    night(project, lambda cell: {"ms": 20})
    folders = [str(point.folder) for point in read_points(project.folder / "history")]
    for fresh, wanted in zip((False, True), folders, strict=True):
        run = project.planning(history=str(project.folder / "history"), baseline="previous").run
        settle_previous(run, {} if fresh else identities_in(run), True)
        assert run.plan.settings.baseline == wanted


@pytest.mark.parametrize("length", [6, 15, 60])
def test_noise_is_rarely_a_step(length):
    draws = np.exp(np.random.default_rng(0).normal(0, 0.05, (200, length)))
    assert sum(bool(step_changes(list(values), 0.02)) for values in draws) <= 6


@given(st.integers(2, 20), st.integers(3, 20), st.sampled_from([0.5, 0.8, 1.2]), st.floats(0.01, 100))
def test_a_clear_step_is_found_where_it_is(before, after, ratio, scale):
    noise = np.exp(np.random.default_rng(before).normal(0, 0.005, before + after))
    values = scale * noise * ([1] * before + [ratio] * after)
    assert step_changes(list(values), 0.02) == pytest.approx({before: ratio}, rel=0.03)


@given(st.integers(5, 40), st.integers(-1, 3), st.sampled_from([0.3, 0.6, 1.5]))
@example(6, -1, 0.6)
def test_one_odd_run_is_no_step_and_is_not_blamed_on_its_neighbour(length, odd, ratio):
    values = [1.0] * length
    values[odd] = ratio
    assert step_changes(values, 0.02) == {}


def test_changes_in_two_runs_in_a_row_are_each_found_in_their_own():
    assert step_changes([1] * 12 + [0.8] + [0.4] * 12, 0.02) == pytest.approx({12: 0.8, 13: 0.5})


def test_the_advice_is_the_fastest_accurate_cell_within_the_limits(project):
    cells = {
        ("eager", 4): {"ms": 10},
        ("eager", 32): {"ms": 60},
        ("inductor", 4): {"ms": 9.9},
        ("inductor", 32): {"ms": 20},
        ("aot_eager", 4): {"ms": 1, "accuracy": "fail"},
    }
    run = project.suite("linear").made_up_run(
        lambda cell: cells.get((cell.backend, cell.batch_size)),
        backends="eager,inductor,aot_eager",
        batch_sizes="4,32",
    )
    (free,), (bound,), (none,) = (
        advise(collect(run), [], DeployLimits(latency_ms=ms)) for ms in (None, 15, 2)
    )
    assert (free.best.cell.label, free.within_noise, free.repaid_after_steps) == (
        "linear eval inductor fp32 b32",
        False,
        50,
    )
    assert (bound.best.cell.label, bound.within_noise) == ("linear eval inductor fp32 b4", True)
    assert "batch_sizes=4 envs=current run=compare baseline=none compare=eager,inductor" in compare_command(
        run.plan, bound
    )
    assert (none.best, none.why) == (None, "no accurate cell keeps to latency_ms=2")


@pytest.mark.parametrize(("samples", "tails"), [(39, [None, None]), (40, [38, None]), (200, [190, 198])])
def test_a_tail_needs_enough_samples(project, samples, tails):
    run = project.suite("linear").made_up_run(lambda cell: {"samples_ms": list(range(1, samples + 1))})
    assert [collect(run)[0].row[name] for name in ("step_ms_p95", "step_ms_p99")] == tails
