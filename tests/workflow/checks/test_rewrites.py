"""A rewrite is held to the original's answers."""

import re

import pytest

from check_cases import outcome
from projects import ROOT

pytestmark = pytest.mark.xdist_group("checks")
NAMES = re.findall(r"^def (\w+)\(model\)", (ROOT / "tests/cases/rewrites.py").read_text(), re.MULTILINE)
RIGHT, WRONG = ([name for name in NAMES if name.startswith(kind)] for kind in ("right", "wrong"))


@pytest.fixture
def rewrite(measure):
    def measured(name, *words, entry=(), **config):
        define = {"variants": {name: {"rewrite": f"rewrites.py:{name}"}}}
        entry = {"factory": "rewrites.py:block", **dict(entry)}
        return measure("block", *words, entry=entry, variants=name, define=define, **config)

    return measured


@pytest.mark.parametrize("name", RIGHT + WRONG)
def test_twenty_rewrites_are_judged_rightly(rewrite, name):
    assert len(RIGHT) == len(WRONG) == 10
    assert outcome(rewrite(name)) == ("ok", "pass" if name in RIGHT else "fail")


@pytest.mark.parametrize(
    ("name", "compared"),
    [
        ("right_renamed", None),
        ("right_no_key_bias", None),
        ("right_fold", 11),
        ("right_fused_projections", 7),
    ],
)
def test_in_train_the_gradients_that_correspond_are_compared(rewrite, name, compared):
    result = rewrite(name, "eager", "train")
    assert outcome(result) == ("ok", "pass")
    assert (
        re.findall(r"gradients of (\d+) of the original's 13", str(result.notes))
        == [str(compared)][: bool(compared)]
    )


@pytest.mark.parametrize("name", ["detached_attention", "detached_beside_a_fold"])
def test_a_gradient_that_is_cut_off_fails(rewrite, name):
    result = rewrite(name, "eager", "train")
    assert outcome(result) == ("ok", "fail")
    assert "gradient.attention.q." in result.row.reason


@pytest.mark.parametrize("name", ["right_function", "right_fused_projections"])
def test_a_rewrite_runs_at_the_cells_precision(rewrite, name):
    result = rewrite(name, precisions="bf16")
    assert (*outcome(result), result.row.dtype_seen) == ("ok", "pass", "bf16")


@pytest.mark.parametrize("name", ["right_function", "right_renamed"])
def test_layers_that_stay_in_fp32_need_not_keep_their_names(rewrite, name):
    assert outcome(rewrite(name, precisions="bf16", entry={"keep_fp32": "attention.out"})) == ("ok", "pass")


def test_a_new_layer_in_a_closure_is_cast_and_put_in_eval(rewrite):
    assert outcome(rewrite("with_new_layers", precisions="bf16")) == ("ok", "pass")


def test_the_compiler_gets_the_rewrite(rewrite):
    assert outcome(rewrite("wrong_scale", "aot_eager")) == ("ok", "fail")


def test_what_a_rewrite_builds_is_compile_time_and_not_step_time(rewrite):
    result = rewrite("slow_to_build", steps=5)
    assert result.record.metrics["compile_s"] > 0.2
    assert [step.compiled for step in result.record.warm_up[:2]] == [True, False]


def test_a_forgotten_return_does_not_measure_the_original(rewrite):
    with pytest.raises(TypeError, match="must return a module or a function"):
        rewrite("returns_nothing")


def test_a_rewrite_that_replaces_the_comparison_is_invalid(rewrite, monkeypatch):
    import numpy as np

    monkeypatch.setattr(np.linalg, "norm", np.linalg.norm)  # so that it is put back
    result = rewrite("blinds_the_check")
    assert (result.row.status, "numpy.linalg.norm" in result.row.reason) == ("invalid", True)


def test_its_control_is_the_original_in_eager_even_outside_the_grid(measure):
    define = {"variants": {"fold": {"rewrite": "rewrites.py:right_fold"}}}
    given = {
        "entry": {"factory": "rewrites.py:block"},
        "variants": "fold",
        "define": define,
        "measure": "time",
    }
    specs = [each.spec for each in measure.plan("block", backends="eager,inductor", **given).plan.cells]
    assert [spec.control.cell.label for spec in specs] == ["block eval eager fp32 b4"] * 2
    assert len({spec.reference for spec in specs} | {specs[0].control.reference}) == 1
