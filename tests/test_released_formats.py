"""Files that a released version wrote still open, and give the figures that it gave."""

import json
import shutil

import pytest

from benchgrid.analysis.history import read_points
from benchgrid.analysis.results import collect
from benchgrid.baselines import locate
from benchgrid.core.record_file import read_record
from benchgrid.core.reference import ReferenceNote
from benchgrid.core.run import Run
from benchgrid.core.typed_json import parsed
from benchgrid.pipeline import stages
from benchgrid.report import trend_files
from projects import ROOT, read_csv
from strategies import through_json

RELEASED = ROOT / "tests" / "released" / "format-1"
POINTS = sorted(path.parent.relative_to(RELEASED) for path in RELEASED.glob("history/*/point.json"))


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Without the tables that the tests compare, so that none passes by writing nothing."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    for table in tmp_path.glob("*/**/*.csv"):
        table.unlink()
    for record in tmp_path.glob("**/cells/*/*/*.json"):
        record.with_name(record.name.removesuffix(".json").removesuffix(".failed") + ".log").touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_as_released(copy, table):
    """A later version may add columns, and gives an interval to a speed-up that had none."""
    released, now = read_csv(RELEASED / table), read_csv(copy / table)
    assert released
    for before, row in zip(released, now, strict=True):
        added = {name for name in ("speedup_low", "speedup_high") if before.get(name) == ""}
        assert {name: "" if name in added else row[name] for name in before} == before
        assert row.get("paired") != "true"


def stored(path):
    return json.loads(path.read_text())


def holds(now, before):
    """All that was stored, at any depth."""
    if isinstance(before, dict):
        return all(name in now and holds(now[name], value) for name, value in before.items())
    return (
        len(now) == len(before) and all(map(holds, now, before))
        if isinstance(before, list)
        else now == before
    )


def write_diff(run):
    diff = stages.judge_run(run, locate.to_read(run.plan.settings))
    stages.write_diff(run, diff)
    return diff


@pytest.mark.parametrize("folder", ["run", "comparison", *map(str, POINTS)], ids=lambda name: name[:10])
def test_records_give_the_same_results(copy, folder):
    run = Run.open(copy / folder)
    stages.aggregate(run)
    assert_as_released(copy, f"{folder}/results.csv")


def test_a_baseline_and_its_context_give_the_same_verdicts(copy):
    assert write_diff(Run.open(copy / "run")).fails
    assert_as_released(copy, "run/diff.csv")
    (regressed,) = (row for row in read_csv(copy / "run/diff.csv") if row["verdict"] == "regressed")
    assert regressed["why"].count("new graph break") == 1


def test_a_pairs_rounds_give_the_same_comparison(copy):
    write_diff(Run.open(copy / "comparison"))
    assert_as_released(copy, "comparison/compare.csv")


def test_a_history_gives_the_same_trends_and_knows_its_run_again(copy):
    run = Run.open(copy / "run")
    results = collect(run)
    trend_files.follow_history(run, results)
    assert_as_released(copy, "history/trends.csv")
    assert_as_released(copy, "history/model_trends.csv")
    _, second = read_points(copy / "history")
    assert [row["record"] for row in second.rows] == [result.identity for result in results]


def test_a_record_is_written_back_with_all_that_it_held():
    paths = list(RELEASED.parent.glob("**/cells/*/*/*.json"))
    assert {read_record(path).status for path in paths} == {"ok", "error"}
    for path in paths:
        assert holds(through_json(read_record(path).to_json()), stored(path))


def test_a_references_note_is_written_back_with_all_that_it_held():
    notes = list(map(stored, RELEASED.glob("*/references/*/*/*.json")))
    assert {"failure" in note for note in notes} == {True, False}
    assert holds([parsed(ReferenceNote, note).to_json() for note in notes], notes)


def test_a_plan_is_written_back_with_all_that_it_held(copy):
    run = Run.open(copy / "comparison")
    run.save()
    assert holds(stored(run.root / "plan.json"), stored(RELEASED / "comparison/plan.json"))


@pytest.mark.parametrize("folder", ["run", "comparison"])
def test_cells_that_had_controls_of_their_own_keep_all_their_figures(tmp_path, folder):
    released = RELEASED.with_name("format-1-controls") / folder
    shutil.copytree(released, tmp_path / folder, ignore=shutil.ignore_patterns("*.csv"))
    stages.report(Run.open(tmp_path / folder), None)
    for table in released.glob("*.csv"):
        for before, row in zip(read_csv(table), read_csv(tmp_path / folder / table.name), strict=True):
            assert {name: row[name] for name in before if name != "log"}.items() <= before.items()
    assert len(list(released.glob("*.csv"))) >= 3


def test_such_times_give_no_verdict_on_those_of_today(project):
    location = locate.Location(RELEASED.with_name("format-1-controls") / "run")
    record = collect(Run.open(location.path))[0].record
    slower = {"ms": 1000, "hardware": record.hardware, "threads": record.threads}
    run = project.suite("linear").made_up_run(lambda cell: slower, backends="aot_eager")
    (step,) = (
        each for each in stages.judge_run(run, location).cells[0].differences if each.metric == "step_ms"
    )
    assert (step.verdict, "earlier method" in step.why) == ("incomparable", True)
