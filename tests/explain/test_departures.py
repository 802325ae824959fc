"""The search for the first module that departs, with both sides' workers in this process."""

import json
import os
import shutil
from dataclasses import replace
from unittest import mock

import pytest
import torch
from torch import nn

from benchgrid.core.findings import Findings
from benchgrid.core.run import Slot
from benchgrid.core.variants import Variant
from benchgrid.explain.departures import DepartureSearch, culprits_of
from benchgrid.explain.other_side import differ_in_code, other_side
from benchgrid.launch.cell_process import worker_task
from benchgrid.launch.repro import spec_of
from benchgrid.report.findings import findings_text
from benchgrid.worker.channel import Channel
from benchgrid.worker.cores import OneThread
from benchgrid.worker.explain.module_pairs import Layout, module_pairs
from benchgrid.worker.explain.server import Server
from projects import ROOT

SOURCE = (ROOT / "tests/cases/rewrites.py").read_text().splitlines()
NEGATED, SMALL, LARGE = (
    f"its inputs {how}" for how in ("negated", "128 times as small", "128 times as large")
)
RIGHT = [line[4 : line.index("(")] for line in SOURCE if line.startswith("def right_")]


class SideHere:
    def __init__(self, slot, scratch, failed_because=""):
        scratch.mkdir()
        self.slot, self.spec, self.failed_because = slot, slot.spec, failed_because
        self.questions = Server(worker_task(slot, scratch), Channel(scratch)).modules

    def ask(self, question, **arguments):
        return json.loads(json.dumps(getattr(self.questions, question)(**arguments)))


@pytest.fixture(scope="module")
def run(shared_project):
    for name in ("rewrites.py", "more_rewrites.py"):
        shutil.copy(ROOT / "tests/cases" / name, shared_project.folder)
    shared_project.suite(entries={"block": {"factory": "rewrites.py:block", "batch_size": 4}})
    define = {"variants": {"fold": {"rewrite": f"{shared_project.folder}/rewrites.py:right_fold"}}}
    return shared_project.planning(
        backends="eager,aot_eager",
        precisions="fp32,bf16",
        modes="eval,train",
        variants="base,fold",
        measure="accuracy",
        define=define,
    ).run


@pytest.fixture
def explain(run, shared_project, tmp_path):
    def explain(rewrite, mode="eval", reason="", precision="fp32", **changes):
        original = replace(
            spec_of(run, f"{mode} eager {precision} base"), directory=str(shared_project.folder)
        )
        file = "rewrites.py" if f"def {rewrite}(model):" in SOURCE else "more_rewrites.py"
        spec = replace(original, variant=Variant(rewrite=f"{file}:{rewrite}"), **changes)
        ours = SideHere(Slot(run.root, spec, 1), tmp_path / "ours", reason)
        theirs = SideHere(Slot(run.root, original, 1), tmp_path / "theirs")
        findings = Findings(rewrite, "wrong")
        findings.departure = DepartureSearch(ours, theirs, findings, lambda line: None).run()
        print(findings_text(findings))
        return findings

    # Each import of a user's file ends with a collection, which is slow in this process.
    with mock.patch.dict(os.environ), mock.patch("gc.collect"), OneThread(), torch.enable_grad():
        yield explain


@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize(
    ("rewrite", "reason", "modules"),
    [
        ("wrong_dropped_gain", "", ["norm"]),
        ("wrong_folded_into_the_bias_too", "", ["norm", "up"]),
        ("wrong_epsilon", SMALL, ["norm"]),
        ("wrong_sigmoid_gelu", "", ["act"]),
        ("wrong_scale", "", ["attention"]),
        ("wrong_mask", "", ["attention"]),
        ("wrong_unshifted_softmax", LARGE, ["attention"]),
        ("wrong_order_of_projections", "", ["attention"]),
        ("wrong_remembered_keys", NEGATED, ["attention"]),
        ("wrong_in_a_wrapper", "", ["up"]),
    ],
)
def test_the_module_at_fault_is_named(explain, rewrite, reason, modules, mode):
    departure = explain(rewrite, mode, reason).departure
    assert [each.module for each in culprits_of(departure)] == modules
    assert (departure.kind, departure.inputs.removeprefix("with ")) == ("output", reason)


@pytest.mark.parametrize(("mode", "precision"), [("eval", "fp32"), ("train", "fp32"), ("eval", "bf16")])
@pytest.mark.parametrize("rewrite", RIGHT)
def test_a_right_rewrite_has_no_departure(explain, rewrite, mode, precision):
    findings = explain(rewrite, mode, precision=precision)
    assert findings.departure is None
    assert "No module departs" in findings_text(findings)


@pytest.mark.parametrize(
    ("rewrite", "module", "made_good"),
    [("wrong_after_a_fold", "down", ["norm"]), ("wrong_beside_permuted_units", "", ["up", "act"])],
)
def test_a_departure_that_is_made_good_is_no_culprit(explain, rewrite, module, made_good):
    departure = explain(rewrite).departure
    assert (departure.module, departure.made_good) == (module, made_good)


def test_a_fault_between_layers_is_their_callers_and_has_the_rewrites_line(explain):
    departure = explain("wrong_scale").departure
    assert departure.input_of == "attention.out"
    assert departure.agreeing == ["attention.q", "attention.k", "attention.v"]
    assert "scale=scale" in SOURCE[int(departure.source.removeprefix("rewrites.py:")) - 1]


def test_a_renamed_module_is_known_by_its_weights(explain):
    departure = explain("wrong_and_renamed").departure
    assert (departure.module, departure.own_name) == ("attention", "mixer")


@pytest.mark.long
def test_a_rewrite_that_compiles_itself_is_looked_into(explain):
    departure = explain("wrong_and_compiled").departure
    assert (departure.module, departure.own_name) == ("attention", "_orig_mod.attention")


def test_a_layer_that_a_function_has_replaced_is_listed(explain):
    departure = explain("wrong_in_a_function").departure
    assert (departure.module, departure.input_of) == ("", "down")
    assert (departure.agreeing, departure.uncompared) == (["up"], ["act"])


def test_it_says_so_if_nothing_inside_can_be_compared(explain):
    assert "No module inside the model could be compared" in findings_text(explain("wrong_in_halves"))


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_a_write_to_an_input_is_named_as_such(explain, mode):
    departure = explain("wrong_writes_to_its_input", mode).departure
    assert (departure.kind, departure.tensor) == ("write", "input")
    assert "x +=" in SOURCE[int(departure.source.removeprefix("rewrites.py:")) - 1]


@pytest.mark.parametrize("rewrite", ["detached_attention", "detached_beside_a_fold"])
def test_where_outputs_agree_the_gradient_nearest_the_loss_is_named(explain, rewrite):
    departure = explain(rewrite, "train").departure
    assert (departure.kind, departure.module) == ("gradient", "attention.q")


def test_an_error_has_its_module(explain):
    departure = explain("raises_in_a_layer").departure
    assert (departure.kind, departure.module) == ("raises", "act")


def test_sides_with_other_weights_are_not_compared(explain):
    findings = explain("right_copy", seed=5)
    assert (findings.departure, findings.compared_modules) == (None, None)
    assert "other weights or inputs" in findings.notes[0]


def test_numbered_layers_that_have_moved_are_paired_only_by_their_weights():
    original = nn.Sequential(nn.Linear(2, 2), nn.Dropout(), nn.ReLU(), nn.Linear(2, 2))
    shorter = nn.Sequential(original[0], original[2], original[3])
    assert module_pairs(Layout.of(shorter), Layout.of(original), {*"012"}) == {"": "", "0": "0", "2": "3"}


@pytest.mark.parametrize(
    ("backend", "against", "other", "is_rewritten"),
    [
        ("eager", None, "eager fp32", False),
        ("aot_eager", None, "eager fp32", False),
        ("aot_eager", "base", "aot_eager fp32", False),
        ("aot_eager", "fullgraph", "aot_eager fp32 fullgraph", False),
        ("aot_eager", "eager", "eager fp32 fold", True),
        ("eager", "inductor", "inductor fp32 fold", True),
        ("eager", "eager", "eager fp32", False),
    ],
)
def test_another_backend_runs_the_rewrite_and_a_variant_takes_its_place(
    run, backend, against, other, is_rewritten
):
    spec = spec_of(run, f"eval {backend} fp32 fold")
    side = other_side(run, spec, against)
    assert (side.name, bool(side.spec.variant.rewrite)) == (f"block eval {other} b4", is_rewritten)
    assert differ_in_code(spec, side.spec) != is_rewritten
