"""Models that keep state, or that train, run as their authors would run them."""

import statistics

import pytest
import torch

from benchgrid.pipeline import stages
from check_cases import hiding, outcome, whole
from projects import read_csv

pytestmark = pytest.mark.xdist_group("checks")


@pytest.mark.parametrize(
    ("changing", "steady"), [("scales_in_place", "scales_a_copy"), ("growing_buffer", "fixed_buffer")]
)
def test_state_is_put_back_between_timed_steps(measure, changing, steady):
    results = [measure(model, steps=30) for model in (changing, steady)]
    assert list(map(outcome, results)) == [("ok", "pass")] * 2
    assert results[0].row.flops_per_step == results[1].row.flops_per_step
    # Left to drift, they are over ten times apart.
    assert 0.2 < statistics.median(results[0].record.samples_ms) / results[1].row.step_ms < 5


@pytest.mark.parametrize(
    "entry",
    [
        hiding("positive", optimizer={"name": "SGD", "momentum": 0.9, "nesterov": True, "foreach": True}),
        hiding("seldom_random"),
    ],
)
def test_a_checked_timed_step_trains_as_the_references_does(measure, entry):
    assert outcome(measure("trained", "aot_eager", "train", entry=entry, steps=30)) == ("ok", "pass")


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        ("onnxruntime", "an ONNX file keeps no state"),
        ("forgets_state", "the state that the step before left"),
    ],
)
def test_a_backend_that_loses_the_models_state_fails(measure, backend, reason):
    define = {"backends": {"forgets_state": {"compiler": "whole_models.py:forgets_state"}}}
    result = measure(
        "smoothed_once", backend, entry=whole("smoothed_once"), define=define, measure="accuracy"
    )
    assert outcome(result) == ("ok", "fail") and reason in result.row.reason


def test_work_that_grows_out_of_reach_is_invalid(measure):
    result = measure("cache_in_a_global", steps=5)
    assert (result.row.status, result.row.step_ms) == ("invalid", None)
    assert "its work differs from step to step" in result.row.reason


def test_training_that_diverges_is_timed_on_finite_weights(measure):
    result = measure("blows_up", "eager", "train", steps=30)
    assert outcome(result) == ("ok", "pass")
    assert "the weights were put back before each timed step" in "\n".join(result.notes)


def test_a_layer_that_the_factory_put_in_eval_stays_there(measure):
    assert outcome(measure("frozen_norm", "stale_stats", "train")) == ("ok", "pass")


def test_the_losses_of_the_checked_steps_are_those_of_plain_training(measure):
    measure("plain", "aot_eager", "train", check_steps=5)
    run = measure.plan("plain", "aot_eager", "train", check_steps=5)
    stages.aggregate(run)
    rows = read_csv(run.root / "losses.csv")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256))
    batch, optimizer = torch.randn(4, 256), torch.optim.SGD(model.parameters(), lr=0.01)
    assert [row["step"] for row in rows] == list("12345")
    for row in rows:
        optimizer.zero_grad()
        (loss := model(batch).square().log1p().mean()).backward()
        optimizer.step()
        assert [float(row["loss"]), float(row["reference_loss"])] == pytest.approx(
            [loss.item()] * 2, rel=1e-5
        )
