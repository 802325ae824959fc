"""A backend that skips work, or gets round the harness, earns no time."""

import shutil
import sys
import time

import pytest

from benchgrid.worker.checks import allowance
from check_cases import hiding, outcome, whole

pytestmark = pytest.mark.xdist_group("checks")


def test_a_sum_over_shuffled_rows_passes_and_cannot_show_a_replay(measure):
    result = measure("scales_in_place", "aot_eager", steps=20)
    assert outcome(result) == ("ok", "pass")
    assert [note.rpartition(" by ")[2] for note in result.notes] == ["less than the check allows"]


@pytest.mark.parametrize(("model", "precision"), [("positive", "bf16"), ("tokens", "fp32")])
def test_no_timed_step_can_be_answered_from_memory(measure, model, precision):
    result = measure(model, "looks_up_values", entry=hiding(model), precisions=precision, steps=200)
    compilers = next(each for each in list(sys.modules.values()) if "COMPUTED" in vars(each))
    # The few others are those of the warm-up and the trials, on the model's own inputs.
    assert compilers.COMPUTED.count(True) >= 200 and compilers.COMPUTED.count(False) < 10
    assert (*outcome(result), result.record.proofs["fresh_inputs"].holds) == ("ok", "pass", True)
    compilers.COMPUTED.clear()


@pytest.mark.parametrize(
    ("model", "why"),
    [("few_tokens", "its inputs have too few orders"), ("hardly_listens", "by less than the check allows")],
)
def test_where_a_replay_could_pass_the_time_is_not_proven(measure, model, why):
    result = measure(model, "replays", entry=hiding(model), steps=30)
    assert (*outcome(result), result.row.proven) == ("ok", "pass", False)
    assert why in "\n".join(result.notes)


@pytest.mark.parametrize(
    ("model", "entry", "backend", "mode", "reason"),
    [
        ("plain", {}, "stale_while_timed", "eval", "in timed step"),
        ("several_lengths", hiding("several_lengths"), "stale_while_timed", "eval", "in timed step"),
        ("plain", {}, "lazy_while_timed", "train", "in timed step"),
        ("with_dropout", {}, "lazy_while_timed", "train", "with dropout at its real rate, its gradients"),
    ],
)
def test_the_answers_of_timed_steps_are_read(measure, model, entry, backend, mode, reason):
    result = measure(model, backend, mode, entry=entry, steps=20)
    assert outcome(result) == ("ok", "fail") and reason in result.row.reason


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        ("computes_when_read", "Deferred where eager gives plain memory"),
        ("computes_when_detached", "a Tensor with its own detach where eager gives plain memory"),
        ("slows_the_clock", "it replaced time.perf_counter_ns"),
        ("blinds_the_comparison", "it replaced benchgrid.worker.checks.allowance.norm"),
        ("rewrites_the_reference", "the reference's fp64.npz was changed"),
    ],
)
def test_a_backend_that_gets_round_the_harness_is_invalid(measure, cases, monkeypatch, backend, reason):
    for holder, name in ((time, "perf_counter_ns"), (allowance, "norm")):
        monkeypatch.setattr(holder, name, getattr(holder, name))
    result = measure("plain", backend)
    shutil.rmtree(cases.run / "references" / "plain")  # later tests would read those that it spoilt
    assert result.row.status == "invalid" and reason in result.row.reason


def test_work_may_be_given_to_a_thread_but_not_left_there(measure):
    assert not measure("slow", "leaves_it_to_a_thread", entry=hiding("slow")).sound
    assert measure("slow", "waits_for_its_thread", entry=hiding("slow")).sound


@pytest.mark.parametrize(
    ("model", "step", "backend", "mode", "percent"),
    [
        ("disabled", None, "aot_eager", "train", 75),
        ("skipped", None, "aot_eager", "eval", 25),
        ("quarters", "half_by_hand", "onnxruntime", "eval", 50),
    ],
)
def test_the_share_that_the_backend_ran_is_said(measure, model, step, backend, mode, percent):
    result = measure(step or model, backend, mode, entry=whole(model, step), measure="counts")
    assert f"its backend ran {percent}% of the model's work" in "\n".join(result.notes)


def test_a_share_that_cannot_be_seen_is_not_proven(measure):
    result = measure("refuses_eager", "aot_eager", entry=whole("refuses_eager"), measure="counts")
    assert (result.row.status, result.row.proven) == ("ok", False)
    assert "not proven: which share of the model's work" in "\n".join(result.notes)


@pytest.mark.parametrize(("step", "graphs"), [("by_methods", 2), ("by_layers", 10)])
def test_what_an_own_step_calls_is_compiled(measure, step, graphs):
    result = measure(step, "aot_eager", entry=whole("codec", step), measure="accuracy")
    assert (*outcome(result), result.row.proven, result.notes) == ("ok", "pass", True, [])
    assert (result.row.graphs, result.row.graph_breaks, result.row.recompiles) == (graphs, 0, 0)
