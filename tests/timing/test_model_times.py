"""Times and verdicts from several sets of rounds."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.core import stats
from benchgrid.core.rounds import ProcessTimes, RoundSet
from benchgrid.timing.model_times import ModelTimes


def a_set(job="first", noise=0.002, paired=True, **steps_ms):
    processes = [
        ProcessTimes(
            name, {}, "", usual_ms=ms, blocks=[noise * math.sin(place * n + n) for n in (1, 2, 3, 4)]
        )
        for place, (name, ms) in enumerate(steps_ms.items())
    ]
    for each in processes:
        each.mean_blocks = each.blocks
    return RoundSet(job, processes, paired, host_blocks=[0.0] * 4)


def verdict(ratios):
    estimate = ModelTimes([a_set(a=1, b=ratio) for ratio in ratios]).ratio_for_verdict("b", "a", 0.99)
    return estimate and stats.decide(estimate, 0.02)


@pytest.mark.parametrize(
    ("ratios", "expected"),
    [
        ([2], None),
        ([2, 2.01], "regressed"),
        ([1.06, 1], "inconclusive"),
        ([1.06, 1.05], "inconclusive"),
        ([1, 1.14, 1, 1, 1], "same"),
        ([1.05, 0.92, 1.05, 1.05, 1.2, 1.05], "regressed"),
        ([1, 1.14, 1, 0.87, 1, 1.14], "inconclusive"),
        ([0.9] * 3, "improved"),
    ],
)
def test_a_verdict_needs_several_processes_that_agree(ratios, expected):
    assert verdict(ratios) == expected


def test_equal_code_gets_no_verdict_though_it_is_looked_at_after_every_set():
    luck, false = random.Random(0), 0
    for _ in range(200):
        ratios = [luck.lognormvariate(0, 0.02) * (1.15 if luck.random() < 0.1 else 1) for _ in range(16)]
        verdicts = (verdict(ratios[:size]) for size in range(2, 17))
        false += next((each for each in verdicts if each != "inconclusive"), "same") != "same"
    assert false <= 2


def test_a_late_cell_joins_the_table_through_the_control_and_the_leader():
    first = [a_set(control=10, leader=5, other=20)] * 2
    times = ModelTimes([*first, *[a_set("later", control=15, leader=7.5, late=12)] * 2])
    assert [times.step(name).value for name in ("control", "other", "late")] == pytest.approx(
        [10, 20, 8], rel=1e-3
    )
    through, direct = (times.ratio("late", name) for name in ("other", "control"))
    assert (through.paired, through.estimate.value) == (True, pytest.approx(0.4, rel=1e-3))
    assert times.by_process("other", "late") == pytest.approx([2.5, 2.5], rel=1e-3)
    assert stats.half_width(through.estimate) > stats.half_width(direct.estimate)


def test_sides_that_no_sets_join_have_no_ratio():
    assert ModelTimes([a_set(a=1, b=2), a_set(c=1, d=2)] * 2).ratio("a", "c") is None


def test_whole_processes_that_alternate_are_unpaired_and_less_sure():
    paired, alternating = (
        ModelTimes([a_set(paired=each, a=1, b=ms) for ms in (2, 2.1)]).ratio("b", "a")
        for each in (True, False)
    )
    assert (paired.paired, alternating.paired) == (True, False)
    assert alternating.estimate.high > 1.2 * paired.estimate.high


@given(st.lists(st.tuples(*[st.floats(0.01, 1e4)] * 3), min_size=2, max_size=7))
def test_every_ratio_is_that_of_two_times_and_inverts(steps):
    times = ModelTimes([a_set(a=a, b=b, c=c) for a, b, c in steps])
    forward, backward = times.ratio("a", "c").estimate, times.ratio("c", "a").estimate
    assert forward.value == pytest.approx(times.step("a").value / times.step("c").value)
    assert forward.low * backward.high == pytest.approx(1)
