"""Two versions of a model are compared by the answers that their references hold."""

from dataclasses import replace
from pathlib import Path

import pytest

from benchgrid.analysis.accepted_answers import accept_answers, is_accepted
from benchgrid.analysis.answers import ON_COMMON_TERMS, change_between
from benchgrid.analysis.compare import are_other_answers, read_answers
from benchgrid.analysis.stored import StoredRun
from benchgrid.analysis.stored_answers import copy_main_answers
from benchgrid.baselines.locate import accepted_answers_path

pytestmark = pytest.mark.xdist_group("checks")
MEASURED = {}


@pytest.fixture
def version(measure):
    def measured(mode="eval", **edits):
        if (key := str([mode, edits])) not in MEASURED:
            MEASURED[key] = measure("net", "eager", mode, entry={"factory": "versions.py:net", "args": edits})
        return MEASURED[key]

    return measured


@pytest.mark.parametrize(
    ("edits", "verdict", "why"),
    [
        ({"act": "erf"}, "same", ""),
        ({"act": "silu"}, "regressed", "output has moved by 0."),
        ({"eps": 1e-4}, "regressed", "output has moved by"),
        ({"base": 1.1}, "regressed", "output has moved by"),
        ({"pitch": 2.0}, "regressed", "output has moved by"),
        ({"limit": 50}, "regressed", "with its inputs 128 times as large"),
        ({"order": "ba"}, "same", ON_COMMON_TERMS),
        ({"draws": 3}, "same", ON_COMMON_TERMS),
        ({"names": "xy"}, "same", ON_COMMON_TERMS),
        ({"order": "ba", "act": "silu"}, "regressed", ON_COMMON_TERMS),
        ({"names": "xy", "draws": 3, "act": "silu"}, "regressed", ON_COMMON_TERMS),
        ({"width": 8}, "incomparable", "their weights differ in number or shape"),
    ],
)
def test_changed_answers_are_told_from_other_draws(version, edits, verdict, why):
    change = change_between(version().reference, version(**edits).reference, None)
    assert change.verdict == verdict
    assert why in change.why


@pytest.mark.parametrize(
    ("edits", "verdict"),
    [({"names": "xy"}, "same"), ({"act": "silu"}, "regressed"), ({"rate": 0.1}, "regressed")],
)
def test_in_train_gradients_and_dropout_count(version, edits, verdict):
    assert (
        change_between(version("train").reference, version("train", **edits).reference, None).verdict
        == verdict
    )


def test_another_checkpoint_changes_the_answers(version):
    change = change_between(version(checkpoint=1.5).reference, version(checkpoint=2).reference, None)
    assert change.verdict == "regressed"


def test_answers_that_cannot_be_compared_must_be_accepted_only_between_revisions(version):
    def in_env(result, env):
        return replace(result, planned=replace(result.planned, cell=result.cell._replace(env=env)))

    for env in ("git:main", "previous"):
        a = in_env(version(), env)
        assert are_other_answers(read_answers(a, version(width=8)), a) == (env == "git:main")


def test_an_entrys_tolerance_applies(version):
    assert change_between(version().reference, version(base=1.1).reference, 0.9).verdict == "same"


def test_a_stored_run_gates_answers(version, measure):
    settings = measure.plan("plain").plan.settings
    differences = StoredRun([version()]).differences(version(act="silu"), settings, 1)
    assert "answers" in settings.gate
    assert {each.metric: each.verdict for each in differences}["answers"] == "regressed"


def test_what_a_history_keeps_still_shows_a_change(version, tmp_path):
    copy_main_answers(Path(version().reference), tmp_path)
    edits = ({"act": "erf"}, {"act": "silu"}, {"order": "ba"})
    verdicts = [change_between(str(tmp_path), version(**each).reference, None).verdict for each in edits]
    assert verdicts == ["same", "regressed", "same"]


def test_accepting_one_change_accepts_no_other(version, tmp_path, monkeypatch):
    main, silu, other, rewritten = version(), version(act="silu"), version(limit=50), version(act="erf")
    monkeypatch.chdir(tmp_path)
    assert not is_accepted(main, silu)
    accept_answers(accepted_answers_path("mine"), [(main, silu)])
    assert is_accepted(main, silu)
    assert is_accepted(rewritten, silu)
    assert not any(is_accepted(*pair) for pair in [(main, other), (silu, main), (other, silu)])
