import collections
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.reference import ReferenceNote
from benchgrid.core.typed_json import parsed
from benchgrid.worker.checks.accuracy import Judge
from benchgrid.worker.checks.answers import Part
from benchgrid.worker.checks.sketch import SIZE, sketch_all

TRUTH = torch.linspace(-1, 1, 3000, dtype=torch.float64)


def verdict_and_notes(cell, eager=TRUTH, truth=TRUTH, name="output", **note):
    parts = {
        "fp64": Part(sketch_all(truth, name), ReferenceNote()),
        "fp32": Part(sketch_all(eager, name), parsed(ReferenceNote, note)),
    }
    judge = Judge(parts, "fp32", PRECISIONS["fp32"])
    return judge.verdict(sketch_all(cell, name)), judge.notes


def verdict(*arguments, **keywords):
    return verdict_and_notes(*arguments, **keywords)[0]


@settings(max_examples=20)
@given(st.integers(1, 700_000), st.sampled_from(["everywhere", "constant", "one element"]))
def test_a_sketch_keeps_the_size_of_any_error(elements, kind):
    error = torch.randn(elements, generator=torch.Generator().manual_seed(0))
    if kind != "everywhere":
        error = (
            torch.ones(elements)
            if kind == "constant"
            else torch.zeros(elements).index_fill(0, torch.tensor(elements - 1), 1)
        )
    (sketch,) = sketch_all(error, "output").values()
    assert len(sketch.values) <= SIZE
    assert np.linalg.norm(sketch.values) == pytest.approx(error.norm().item(), rel=0.1)


def test_the_allowance_follows_eagers_own_error():
    assert verdict(TRUTH * 1.00005).verdict == "pass"
    assert verdict(TRUTH * 1.001).verdict == "fail"
    assert verdict(TRUTH * 1.019, eager=TRUTH * 0.99).verdict == "pass"
    judged = verdict(TRUTH * 1.021, eager=TRUTH * 0.99)
    assert (judged.verdict, judged.error, judged.eager_error) == (
        "fail",
        pytest.approx(0.021),
        pytest.approx(0.01),
    )


def test_nan_is_never_a_pass():
    nan = TRUTH.index_fill(0, torch.tensor(2999), math.nan)
    assert verdict(nan).verdict == "fail"
    assert verdict(nan, eager=nan, truth=nan).verdict == "eager_failed"


def test_infinities_must_match():
    masked = TRUTH.index_fill(0, torch.tensor(7), -math.inf)
    assert verdict(masked, masked, masked).verdict == "pass"
    assert verdict(masked).verdict == verdict(masked.abs(), masked, masked).verdict == "fail"
    assert verdict(masked, eager=masked).verdict == "eager_failed"


@pytest.mark.parametrize("mask", [-1e4, -65504, -1e9, torch.finfo(torch.float32).min])
def test_a_mask_does_not_drown_a_wrong_output(mask):
    right, wrong = (each.index_fill(0, torch.tensor(7), mask) for each in (TRUTH, TRUTH * 1.01))
    assert verdict(right.float(), right, right).verdict == "pass"
    assert verdict(wrong, right, right).verdict == "fail"


def test_a_random_output_is_wrong_if_far_beyond_its_own_variation():
    note = {"variation": {"output": 0.1}}
    assert verdict(TRUTH + 1000, **note).verdict == "fail"
    assert verdict(TRUTH + 1000, drift={"output": math.inf}, **note).verdict == "nondeterministic"


def test_noise_under_the_same_seed_does_not_leave_a_random_output_unjudged():
    note = {"variation": {"output": 0.1}}
    assert verdict(TRUTH + 1000, drift={"output": 1e-5}, **note).verdict == "fail"
    assert verdict(TRUTH + 1000, drift={"output": 0.1}, **note).verdict == "nondeterministic"


@pytest.mark.parametrize(
    ("variation", "drift", "off", "expected"),
    [
        (0.001, 0, 0.002, "pass"),
        (0.001, 0, 0.02, "fail"),
        (0.05, 0, 0.02, "nondeterministic"),
        (0.001, 0.001, 0.02, "nondeterministic"),
    ],
)
def test_a_rare_dropped_element_does_not_make_a_gradient_random(variation, drift, off, expected):
    size = TRUTH.norm().item()
    note = {"variation": {"gradient": variation * size}, "drift": {"gradient": drift * size}}
    assert verdict(TRUTH * (1 + off), name="gradient", **note).verdict == expected


@pytest.mark.parametrize(("off", "noted"), [(0, False), (0.002, True)])
def test_a_pass_that_rests_on_a_gradients_noise_says_so(off, noted):
    found, notes = verdict_and_notes(
        TRUTH * (1 + off), name="gradient", variation={"gradient": 0.001 * TRUTH.norm().item()}
    )
    assert found.verdict == "pass"
    assert any("varies between eager runs" in note for note in notes) == noted


def test_a_wrong_shape_a_lost_output_and_a_wrong_index_fail():
    assert "has shape [1, 3000]" in verdict(TRUTH[None]).reason
    assert "output[1]: only eager has it" in verdict([TRUTH], [TRUTH, TRUTH], [TRUTH, TRUTH]).reason
    ids = torch.arange(50_000, 50_100)
    assert verdict(ids + (ids == 50_007), ids, ids).verdict == "fail"


def test_a_random_output_does_not_hide_a_wrong_steady_one():
    pair, note = [TRUTH, TRUTH], {"variation": {"output[0]": 50.0}}
    assert verdict([TRUTH + 1, TRUTH], pair, pair, **note).verdict == "nondeterministic"
    assert verdict([TRUTH, TRUTH + 1], pair, pair, **note).verdict == "fail"


def test_a_gradient_that_is_zero_in_theory_may_be_noise_but_no_more():
    truth = {"weight": TRUTH, "bias": torch.zeros(4)}
    assert verdict({**truth, "bias": torch.full((4,), 1e-7)}, truth, truth, "gradient").verdict == "pass"
    assert verdict({**truth, "bias": torch.full((4,), 1e-2)}, truth, truth, "gradient").verdict == "fail"


def test_every_kind_of_output_is_reached():
    class Cache:
        def __init__(self):
            self.keys = [torch.ones(2).to_sparse()]

    pair = collections.namedtuple("Pair", "a b")(torch.ones(2, dtype=torch.complex64), np.ones(2))
    names = list(sketch_all({"cache": Cache(), "pair": pair, "n": 3, "text": "hi", "none": None}, "output"))
    assert names == ["output.cache.keys[0]", "output.pair[0]", "output.pair[1]", "output.n", "output.text"]


def test_a_tensor_that_is_folded_in_threads_has_the_same_sketch(monkeypatch):
    tensor = torch.randn(3 * 2**18 + 5, generator=torch.Generator().manual_seed(0))
    tensor[-1] = -math.inf
    alone = sketch_all(tensor, "output")
    monkeypatch.setattr("benchgrid.worker.checks.sketch.CHUNKS_PER_TASK", 1)
    threaded = sketch_all(tensor, "output")
    assert list(threaded) == list(alone) == ["infinities in output", "output"]
    assert all(np.array_equal(threaded[name].values, alone[name].values) for name in alone)
