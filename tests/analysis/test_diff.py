import sys

import pytest

from benchgrid.analysis.results import collect
from benchgrid.baselines import locate
from benchgrid.baselines.csvfile import read_baseline
from benchgrid.baselines.locate import Location
from benchgrid.pipeline import stages

ERROR, WRONG, BROKEN = {"status": "error"}, {"accuracy": "fail"}, {"breaks": [3]}


def accept(project, outcome, lost_too=False, **config):
    run = project.made_up_run(outcome, **{"backends": "inductor", "run": "before", **config})
    return stages.update_baseline(run, collect(run), project.folder / "b.csv", lost_too)


def judge(project, outcome, shipped=False, **config):
    run = project.made_up_run(outcome, **{"backends": "inductor", **config})
    return stages.judge_run(run, Location(project.folder / "b.csv", shipped))


def changes(diff):
    return {each.metric: each.verdict for judged in diff.cells for each in judged.changes}


@pytest.mark.parametrize(
    ("before", "now", "verdicts", "fails", "fails_against_ours"),
    [
        ({}, {}, {}, False, False),
        ({}, BROKEN, {"graph_breaks": "regressed"}, True, True),
        (BROKEN, {}, {"graph_breaks": "improved"}, True, False),
        ({}, ERROR, {"status": "regressed"}, True, True),
        ({}, {"status": "invalid"}, {"status": "regressed"}, True, True),
        (ERROR, ERROR, {}, False, False),
        (ERROR, {"status": "crash"}, {"status": "regressed"}, True, True),
        (ERROR, {}, {"status": "improved"}, True, False),
        (ERROR, WRONG, {"status": "improved"}, True, True),
        ({}, {**WRONG, **BROKEN}, {"accuracy": "regressed", "graph_breaks": "regressed"}, True, True),
        (WRONG, WRONG, {}, False, False),
        (WRONG, {}, {"accuracy": "improved"}, True, False),
        ({}, None, dict.fromkeys(["status", "accuracy", "graph_breaks"], "missing"), True, True),
        (None, {}, dict.fromkeys(["status", "accuracy", "graph_breaks"], "new"), True, False),
        (None, ERROR, dict.fromkeys(["status", "accuracy", "graph_breaks"], "new"), True, True),
    ],
)
def test_verdicts(project, before, now, verdicts, fails, fails_against_ours):
    accept(project.suite("linear"), lambda cell: before)
    diff = judge(project, lambda cell: now)
    assert (changes(diff), diff.fails) == (verdicts, fails)
    assert judge(project, lambda cell: now, shipped=True).fails == fails_against_ours


def test_a_new_model_fails_and_cells_outside_the_selection_are_left_alone(project):
    accept(project.suite("linear", "varied"), lambda cell: {})
    project.suite("linear", "varied", "branches")
    assert not judge(project, lambda cell: {}, models="linear").fails
    assert [
        (each.result.cell.model, each.verdict) for each in judge(project, lambda cell: {}).noteworthy()
    ] == [("branches", "new")]


def test_gate_names_what_fails(project):
    accept(
        project.suite("linear"),
        lambda cell: {"metrics": {"transfers_per_step": 1}},
        gate="transfers_per_step",
    )
    more = {"metrics": {"transfers_per_step": 40}}
    assert not judge(project, lambda cell: more).fails
    assert judge(project, lambda cell: more, gate="status,transfers_per_step").fails
    ungated = judge(project, lambda cell: BROKEN, gate="status")
    assert (changes(ungated), ungated.fails) == ({"graph_breaks": "regressed"}, False)


def test_a_change_comes_with_what_else_changed(project):
    accept(
        project.suite("linear"),
        lambda cell: {"breaks": [3], "metrics": {"graph_hash": "aa", "transfers_per_step": 1}},
    )
    now = {
        "breaks": [3, 9],
        "metrics": {"calls_captured": 40, "graph_hash": "bb", "transfers_per_step": 5},
        "fallbacks": {"aten::histc": 1},
        "versions": {"torch": "2.10"},
    }
    (difference,) = judge(project, lambda cell: now, variables=[{"env": {"A": 1}}]).cells[0].changes
    assert difference.why.split("; ") == [
        "new graph break at net.py:9 (a branch)",
        "new fallback aten::histc",
        "graphs 2 -> 3",
        "host transfers per step 1 -> 5",
        "calls captured 9 -> 40",
        "graph hash aa -> bb",
        "torch 2.9.0 -> 2.10",
        "A unset -> 1",
    ]


def test_a_flaky_cell_is_reported_and_fails_nothing(project):
    accept(project.suite("linear"), lambda cell: {})
    diff = judge(project, lambda cell: ERROR, flaky=[{"model": "linear", "reason": "a race"}])
    assert not diff.fails
    assert diff.cells[0].changes[0].why.startswith("flaky: a race")
    header, row = (project.folder / "b.csv").read_text().splitlines()
    (project.folder / "b.csv").write_text(f"{header},flaky\n{row},a race\n")
    assert not judge(project, lambda cell: ERROR).fails
    assert accept(project, lambda cell: ERROR, run="third").changes == []


def test_an_update_from_a_partial_run_drops_no_row_and_expects_no_time_out(project):
    accept(project.suite("linear", "varied", "branches", "noisy"), lambda cell: {})
    outcomes = {"linear": BROKEN, "varied": {"status": "timeout"}, "branches": None}

    def expected():
        return {
            row.key[1]: tuple(row.values.values())
            for row in read_baseline(project.folder / "b.csv").rows.values()
        }

    acceptance = accept(project, lambda cell: outcomes[cell.model], exclude="noisy", run="partial")
    assert [result.cell.model for result in acceptance.declined] == ["varied", "branches"]
    assert expected() == {
        **dict.fromkeys(["varied", "branches", "noisy"], ("ok", "pass", 0)),
        "linear": ("ok", "pass", 1),
    }
    accept(project, lambda cell: outcomes[cell.model], lost_too=True, models="varied", run="partial")
    assert expected()["varied"] == ("timeout",)


def test_accepting_one_batch_size_leaves_the_others_as_they_were(project):
    accept(project.suite("linear"), lambda cell: {})
    accept(project, lambda cell: BROKEN, batch_sizes=16, run="large")
    accept(
        project,
        lambda cell: {"status": "oom" if cell.batch_size == 32 else "timeout"},
        batch_sizes="8,32",
        run="x",
    )
    baseline, cell = read_baseline(project.folder / "b.csv"), project.plan(backends="inductor").cells[0].cell
    expected = [tuple(baseline.expects(cell._replace(batch_size=size)).values()) for size in (4, 8, 16, 32)]
    assert [values[0] for values in expected] == ["ok", "ok", "ok", "oom"]
    assert [values[2] for values in expected[:3]] == [0, 0, 1]


def test_accepting_from_a_pull_requests_env_moves_the_row_for_all(project):
    accept(project.suite("linear"), lambda cell: {})
    accept(
        project, lambda cell: BROKEN, envs="pr", define={"envs": {"pr": {"python": sys.executable}}}, run="pr"
    )
    assert (project.folder / "b.csv").read_text().splitlines()[1:] == [
        "mine,linear,eval,cpu,inductor,fp32,base,,,ok,pass,1"
    ]


def test_a_users_first_baseline_starts_from_ours_and_is_strict(project):
    run = project.made_up_run(lambda cell: BROKEN, suite="torchbench", models="resnet18", backends="inductor")
    ours = locate.to_read(run.plan.settings)
    assert project.benchgrid("accept", run.root, "--baseline", "baselines/torchbench-cpu.csv").returncode == 0
    theirs = locate.to_read(run.plan.settings)
    assert (ours.shipped, theirs.shipped) == (True, False)
    assert len(read_baseline(theirs.path).rows) == len(read_baseline(ours.path).rows) >= 24
