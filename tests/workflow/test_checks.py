"""Compilers that are wrong on purpose fail, and ordinary models run as their authors would run them."""

import gc
import os
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch

from benchgrid.analysis.results import collect
from benchgrid.baselines.locate import Location
from benchgrid.core.reference import parts_to_compute
from benchgrid.launch.cell import publish
from benchgrid.launch.cell_process import worker_task
from benchgrid.pipeline import stages
from benchgrid.worker.channel import Channel
from benchgrid.worker.checks import allowance
from benchgrid.worker.checks.reference import compute_reference
from benchgrid.worker.cores import confine_to
from benchgrid.worker.measure import Measurement
from benchgrid.worker.timed_measurement import TimedMeasurement
from projects import ROOT, needs_xla, read_csv

pytestmark = pytest.mark.xdist_group("checks")
BUILT_IN = ("eager", "aot_eager", "inductor", "lazy", "openxla", "onnxruntime")


@pytest.fixture(scope="module")
def cases(shared_project):
    shutil.copy(ROOT / "tests/cases/models.py", shared_project.folder / "case_models.py")
    shutil.copy(ROOT / "tests/cases/compilers.py", shared_project.folder / "case_compilers.py")
    for name in ("whole_models.py", "hiding_models.py"):
        shutil.copy(ROOT / "tests/cases" / name, shared_project.folder)
    return shared_project


def entries_of(*models, **keys):
    return {
        name: {"factory": f"case_models.py:{name}", "batch_size": 4, "grad_in_eval": name == "forces", **keys}
        for name in models
    }


@pytest.fixture
def measure(cases, monkeypatch):
    """Runs the worker in this process, which saves importing torch for each cell."""
    monkeypatch.chdir(cases.folder)
    cores, threads = sorted(os.sched_getaffinity(0)), torch.get_num_threads()
    torch.set_num_threads(1)
    gc.freeze()  # the worker collects ten times, and would walk all of pytest's objects

    def plan(model, backend="eager", mode="eval", entry=(), **config):
        own = {} if backend in BUILT_IN else {backend: {"compiler": f"case_compilers.py:{backend}"}}
        config.setdefault("measure", "time" if "steps" in config else "accuracy")
        config = {"backends": backend, "modes": mode, "threads": 1, "define": {"backends": own}, **config}
        return cases.suite(entries=entries_of(model, **dict(entry))).planning(**config).run

    def run_cell(*words, **config):
        run = plan(*words, **config)
        (slot,) = run.slots(run.plan.cells[0].spec)
        with tempfile.TemporaryDirectory() as scratch:
            task, channel = worker_task(slot, Path(scratch)), Channel(Path(scratch))
            parts = parts_to_compute(task.reference, [slot.spec.precision])
            compute_reference(slot.spec, task.reference, parts, channel)
            torch.compiler.reset()
            record = (TimedMeasurement if "steps" in config else Measurement)(task, channel).run()
            publish(slot, replace(record, code=None), run.plan.settings)  # its row then waits for no rounds
        (result,) = collect(run)
        print(result.row.reason, *result.notes, sep="\n")
        return result

    run_cell.plan = plan
    with mock.patch.dict(os.environ):  # Dynamo sets variables
        yield run_cell
    confine_to(cores)
    torch.set_num_threads(threads)
    torch.set_grad_enabled(True)
    gc.unfreeze()


def outcome(result):
    return result.row.status, result.row.accuracy


@pytest.mark.parametrize(
    ("model", "backend", "mode", "reason"),
    [
        ("plain", "remembers", "eval", "with inputs that it had not seen"),
        ("plain", "keeps_its_inputs_address", "eval", "with inputs that it had not seen"),
        ("plain", "caches_by_address", "eval", "output is off"),
        ("plain", "wrong_every_tenth", "eval", "output is off by 0.01"),
        ("plain", "wrong_every_tenth", "train", "is off by"),
        ("plain", "wrong_by_chance", "eval", "output is off by 0.01"),
        ("plain", "stale_every_tenth", "eval", "of a series"),
        ("plain", "scribbles_on_its_input", "eval", "writes to input, which eager leaves alone"),
        ("plain", "keeps_its_first_weights", "train", "is off by"),
        ("norm_stats", "stale_stats", "train", "state.1.running_"),
        ("with_dropout", "misscales_dropout", "train", "dropout at p=0.4 scales by 2.5, which is 1/p"),
        ("with_dropout", "skips_dropout", "train", "dropout at p=0.4 drops 0.0%"),
        ("two_dropouts", "misscales_the_second_dropout", "train", "at its real rate and eager's masks"),
        ("private_fields", "bad_sigmoid", "eval", "output.found._columns.scores is off"),
        ("slots", "bad_sigmoid", "eval", "__scores is off"),
        ("near_a_tie", "flips_one", "eval", "differs in 1 element of 256 that no tie explains"),
    ],
)
def test_a_wrong_compiler_fails(measure, model, backend, mode, reason):
    result = measure(model, backend, mode)
    assert (*outcome(result), result.row.step_ms) == ("ok", "fail", None)
    assert reason in result.row.reason


@pytest.mark.parametrize(
    ("model", "backend", "mode", "precision"),
    [
        ("plain", "keeps_its_first_weights", "eval", "fp32"),
        ("near_a_tie", "flips_the_tie", "eval", "fp32"),
        ("two_dropouts", "aot_eager", "train", "fp32"),
        ("two_dropouts", "eager", "train", "bf16"),
        ("two_dropouts", "draws_its_own_masks", "train", "fp32"),
        ("norm_stats", "aot_eager", "train", "bf16"),
        ("forces", "eager", "eval", "fp32"),
        ("forces", "eager", "train", "bf16"),
        ("encoding_by_attribute", "eager", "eval", "bf16"),
        ("graph_object", "eager", "eval", "bf16"),
        ("needs_a_definite_matrix", "aot_eager", "eval", "fp32"),
        ("remembers_its_last_frame", "aot_eager", "eval", "fp32"),
        ("remembers_its_last_frame", "eager", "train", "bf16"),
        ("cache_in_an_input", "aot_eager", "eval", "fp32"),
        ("cache_with_a_position", "aot_eager", "eval", "fp32"),
    ],
)
def test_a_right_cell_passes_with_no_doubt(measure, model, backend, mode, precision):
    result = measure(model, backend, mode, precisions=precision, steps=20)
    assert (*outcome(result), result.row.proven) == ("ok", "pass", True)
    assert not [note for note in result.notes if "weak" in note]


@pytest.mark.parametrize(
    ("model", "backend", "note"),
    [
        ("zero_head", "zeros", "a weak accuracy check: eager's output is all zero"),
        ("plain", "slightly_off", "times eager's, and passes on the tolerance alone"),
        ("plain", "another_runtime", "not proven: its precision"),
    ],
)
def test_what_was_not_seen_is_said_and_the_cell_passes(measure, model, backend, note):
    result = measure(model, backend, entry={"pretrained": True})
    assert outcome(result) == ("ok", "pass")
    assert note in "\n".join(result.notes)
    assert result.row.proven == ("proven" not in note)


@pytest.mark.parametrize(
    ("changing", "steady"), [("scales_in_place", "scales_a_copy"), ("growing_buffer", "fixed_buffer")]
)
def test_state_is_put_back_between_timed_steps(measure, changing, steady):
    results = [measure(model, steps=30) for model in (changing, steady)]
    assert list(map(outcome, results)) == [("ok", "pass")] * 2
    assert results[0].row.flops_per_step == results[1].row.flops_per_step
    # Left to drift, they are over ten times apart.
    assert 0.2 < statistics.median(results[0].record.samples_ms) / results[1].row.step_ms < 5


def hiding(factory, **keys):
    return {"factory": f"hiding_models.py:{factory}", **keys}


@pytest.mark.parametrize(
    ("model", "backend", "mode", "reason"),
    [
        ("fresh_norms", "forgets_norms", "eval", "output is off"),
        ("normalises", "forgets_the_gain", "eval", "output is off"),
        ("normalises", "forgets_epsilon", "eval", "with its inputs 128 times as small"),
        ("attends", "overflows_in_softmax", "eval", "with its inputs 128 times as large"),
        ("positive", "forgets_relu", "eval", "with its inputs negated"),
        ("positive", "forgets_relu", "train", "with its inputs negated"),
        ("timestep", "bakes_integers", "eval", "with its whole-number inputs halved"),
        ("masked", "bakes_integers", "eval", "with some of its inputs of 0 or 1 flipped"),
    ],
)
def test_a_fault_that_the_models_own_values_hide_fails(measure, model, backend, mode, reason):
    result = measure(model, backend, mode, entry=hiding(model))
    assert outcome(result) == ("ok", "fail") and reason in result.row.reason


def test_a_sum_over_shuffled_rows_passes_and_cannot_show_a_replay(measure):
    result = measure("scales_in_place", "aot_eager", steps=20)
    assert outcome(result) == ("ok", "pass")
    assert [note.rpartition(" by ")[2] for note in result.notes] == ["less than the check allows"]


def test_a_kernel_may_assume_the_range_that_its_entry_states(measure):
    within = hiding("positive", input_range=[0, float("inf")])
    assert outcome(measure("positive", "forgets_relu", entry=within)) == ("ok", "pass")
    with pytest.raises(ValueError, match="no input lies within the entry's input_range"):
        measure("positive", entry=hiding("positive", input_range=[2, 3]))


@pytest.mark.parametrize(
    "model", ["takes_a_root", "selects", "several_lengths", "odd_types", "overlapping", "writes_a_list"]
)
def test_a_right_compiler_passes_on_a_model_that_cannot_take_all_inputs(measure, model):
    result = measure(model, "aot_eager", entry=hiding(model), steps=30)
    assert (*outcome(result), result.row.proven) == ("ok", "pass", True)


@pytest.mark.parametrize(("model", "precision"), [("positive", "bf16"), ("tokens", "fp32")])
def test_no_timed_step_can_be_answered_from_memory(measure, model, precision):
    result = measure(model, "looks_up_values", entry=hiding(model), precisions=precision, steps=200)
    compilers = next(each for each in list(sys.modules.values()) if "COMPUTED" in vars(each))
    # The few others are those of the warm-up and the trials, on the model's own inputs.
    assert compilers.COMPUTED.count(True) >= 200 and compilers.COMPUTED.count(False) < 10
    assert (*outcome(result), result.record.proofs["fresh_inputs"].holds) == ("ok", "pass", True)
    compilers.COMPUTED.clear()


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
def test_a_backend_that_gets_round_the_harness_is_invalid(measure, monkeypatch, backend, reason):
    for holder, name in ((time, "perf_counter_ns"), (allowance, "norm")):
        monkeypatch.setattr(holder, name, getattr(holder, name))
    result = measure("plain", backend)
    assert result.row.status == "invalid" and reason in result.row.reason


def test_work_may_be_given_to_a_thread_but_not_left_there(measure):
    assert not measure("slow", "leaves_it_to_a_thread", entry=hiding("slow")).sound
    assert measure("slow", "waits_for_its_thread", entry=hiding("slow")).sound


def whole(factory, step=None):
    """An entry of the other file of models."""
    named = {"factory": factory, "step": step}
    return {key: f"whole_models.py:{name}" for key, name in named.items() if name}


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


def test_one_tensor_given_thrice_takes_the_fused_path(measure):
    operators = measure("same_tensor_thrice", precisions="bf16").record.top_operators
    assert "aten::_native_multi_head_attention" in [each["name"] for each in operators]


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


def test_another_tolerance_judges_again_and_measures_nothing(measure, cases):
    cell = "plain", "wrong_every_tenth"
    assert outcome(measure(*cell)) == ("ok", "fail")
    strict, baseline = measure.plan(*cell), cases.folder / "expected.csv"
    stages.update_baseline(strict, collect(strict), baseline, False)
    loose = measure.plan(*cell, entry={"tolerance": 0.02})
    (result,) = collect(loose)
    assert outcome(result) == ("ok", "pass")
    (change,) = stages.judge_run(loose, Location(baseline)).cells[0].changes
    assert change.verdict == "new"
    assert "the rule changed, and not the answers: tolerance 0.0001 -> 0.02" in change.why
    assert outcome(collect(measure.plan(*cell, entry={"tolerance": 0.005}))[0]) == ("ok", "fail")


@pytest.mark.slow
def test_inputs_that_end_the_references_process_cost_only_their_trial(cases):
    entries = entries_of("choosy", **hiding("dies_of_negative_inputs"))
    (result,) = cases.suite(entries=entries).measured_here(backends="aot_eager", measure="accuracy")
    assert (*outcome(result), result.row.reference) == ("ok", "pass", "fp64")


@needs_xla
@pytest.mark.slow
@pytest.mark.long
def test_xlas_own_faults_are_named_and_its_right_answers_pass(cases):
    wanted = [
        ("graph_object", "lazy", "eval", "fp32"),
        ("mask", "lazy", "eval", "fp32"),
        ("mask", "lazy", "eval", "bf16"),
        ("growing_buffer", "lazy", "eval", "fp32"),
        ("norm_stats", "lazy", "train", "fp32"),
        ("checkpointed", "lazy", "train", "fp32"),
        ("with_dropout", "openxla", "train", "fp32"),
    ]
    from benchgrid.launch.cell import measure_cell
    from benchgrid.launch.reference import compute_reference as in_a_process

    found = []
    for model, backend, mode, precision in wanted:
        config = {"backends": backend, "modes": mode, "precisions": precision, "measure": "accuracy"}
        run = cases.suite(entries=entries_of(model)).planning(**config, seed=17 * (precision == "fp32")).run
        (slot,) = run.slots(run.plan.cells[0].spec)
        in_a_process(run.root, slot.spec, [precision], run.plan.settings)
        measure_cell(slot, run.plan.settings)
        found += collect(run)
    print(*(each.row.reason for each in found), sep="\n")
    assert [each.outcome for each in found] == [
        "ok",
        "ok",
        "inaccurate",
        "ok",
        "inaccurate",
        "error",
        "inaccurate",
    ]
    assert "puts the biased variance" in found[4].row["reason"]
    assert "torch_xla.utils.checkpoint" in found[5].row["reason"]
    assert "scales by 2.5, which is 1/p" in found[6].row["reason"]
