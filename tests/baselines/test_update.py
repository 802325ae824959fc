import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchgrid.baselines import locate
from benchgrid.baselines.table import Baseline
from benchgrid.baselines.update import accept, holds
from benchgrid.core.cell import Cell
from benchgrid.core.errors import UsageError
from projects import settings_with


def cell(model="a", variant="base", env="current", size=4):
    return Cell("mine", model, "eval", "cpu", "inductor", "fp32", variant, env, size)


def ok(breaks=0):
    return {"status": "ok", "accuracy": "pass", "graph_breaks": breaks}


def rows(baseline):
    return {(row.key[1], *row.key[6:]): row.values.get("graph_breaks") for row in baseline.rows.values()}


def accepted(*runs):
    baseline = Baseline()
    for observed in runs:
        accept(baseline, observed)
    return baseline


def test_rows_name_no_env_or_size_unless_they_differ():
    same = {cell(env=env, size=size): ok() for env in ("old", "new") for size in (4, 8)}
    assert rows(accepted(same)) == {("a", "base", "", ""): 0}
    assert accepted(same).expects(cell(env="a pull request", size=16)) == ok()
    by_env = {each: ok(each.env == "new") for each in same}
    assert rows(accepted(same, by_env)) == {("a", "base", "", ""): 0, ("a", "base", "new", ""): 1}
    by_size = {each: ok(each.batch_size == 8) for each in same}
    assert rows(accepted(same, by_size)) == {("a", "base", "", ""): 0, ("a", "base", "", "8"): 1}
    assert rows(accepted(same, by_env, same)) == {("a", "base", "", ""): 0}


def test_a_variant_lists_only_its_differences():
    run = {cell("a", "dynamic"): ok(), cell("b", "dynamic"): ok(3), cell("a"): ok(), cell("b"): ok()}
    assert rows(accepted(run)) == {
        ("a", "base", "", ""): 0,
        ("b", "base", "", ""): 0,
        ("b", "dynamic", "", ""): 3,
    }
    assert len(accepted(run, {cell("b", "dynamic"): ok()}).rows) == 2


def test_what_a_run_did_not_measure_is_kept():
    baseline = accepted({cell("a"): ok(), cell("b"): ok(5)}, {cell("a"): {"status": "ok", "graph_breaks": 1}})
    assert (baseline.expects(cell("a")), baseline.expects(cell("b"))) == (ok(1), ok(5))


cells = st.builds(cell, *map(st.sampled_from, ("ab", ["base", "dynamic"], ["old", "new"], [4, 8])))
runs = st.dictionaries(cells, st.sampled_from([ok(0), ok(1), ok(2), {"status": "error"}]))


@settings(max_examples=400)
@given(st.lists(runs, max_size=3), runs)
def test_after_accepting_a_run_it_passes_and_other_models_are_untouched(earlier, run):
    baseline = accepted(*earlier)
    before = copy.deepcopy(baseline)
    accept(baseline, run)
    assert all(holds(baseline.expects(each), observed) for each, observed in run.items())
    ran = {each.model for each in run}
    assert all(baseline.rows[key] == row for key, row in before.rows.items() if key[1] not in ran)
    settled = copy.deepcopy(baseline)
    assert accept(baseline, run) == []
    assert baseline == settled


def test_the_installed_package_is_never_written_to(monkeypatch):
    monkeypatch.setattr(locate, "INSTALLED", True)
    with pytest.raises(UsageError, match="part of the installed package"):
        locate.to_write(
            settings_with(baseline=str(locate.PACKAGE / "bundled" / "baselines" / "torchbench-cpu.csv"))
        )
