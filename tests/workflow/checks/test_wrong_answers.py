"""Compilers that are wrong on purpose fail, and right ones pass."""

import pytest

from benchgrid.analysis.results import collect
from benchgrid.baselines.locate import Location
from benchgrid.pipeline import stages
from check_cases import entries_of, hiding, outcome
from projects import needs_xla

pytestmark = pytest.mark.xdist_group("checks")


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
        ("seeded_dropout", "skips_dropout", "train", "dropout at p=0.2 drops 0.0%"),
        ("two_dropouts", "keeps_its_masks", "train", "its masks never change"),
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
        ("seeded_dropout", "eager", "train", "fp32"),
        ("seeded_dropout", "draws_its_own_masks", "train", "fp32"),
        ("dropout_in_a_fork", "eager", "train", "fp32"),
        ("dropout_in_a_seeded_fork", "eager", "train", "fp32"),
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


@pytest.mark.parametrize(
    "model", ["takes_a_root", "selects", "several_lengths", "odd_types", "overlapping", "writes_a_list"]
)
def test_a_right_compiler_passes_on_a_model_that_cannot_take_all_inputs(measure, model):
    result = measure(model, "aot_eager", entry=hiding(model), steps=30)
    assert (*outcome(result), result.row.proven) == ("ok", "pass", True)


def test_a_kernel_may_assume_the_range_that_its_entry_states(measure):
    within = hiding("positive", input_range=[0, float("inf")])
    assert outcome(measure("positive", "forgets_relu", entry=within)) == ("ok", "pass")
    with pytest.raises(ValueError, match="no input lies within the entry's input_range"):
        measure("positive", entry=hiding("positive", input_range=[2, 3]))


def test_one_tensor_given_thrice_takes_the_fused_path(measure):
    operators = measure("same_tensor_thrice", precisions="bf16").record.top_operators
    assert "aten::_native_multi_head_attention" in [each["name"] for each in operators]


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
