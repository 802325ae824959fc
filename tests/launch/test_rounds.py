"""Turns with a control, on made-up processes and a made-up clock."""

import itertools
import math
import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.core import stats
from benchgrid.core.backends import Backend
from benchgrid.launch import conditions, intervals, rounds

CALM = {"wall_ms": 10, "waited_ms": 0, "stolen_ms": 0, "foreign_ms": 0}
BUSY = {**CALM, "waited_ms": 5, "foreign_ms": 5}


@pytest.fixture
def take_turns(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(rounds, "time", SimpleNamespace(monotonic=lambda: now[0]))

    class Process:
        def __init__(self, durations_ms, is_busy, **limits):
            self.durations, self.is_busy = itertools.cycle(durations_ms), is_busy
            self.warm_step_ms, self.turns_taken, self.cores = min(durations_ms), 0, [0]
            self.conditions = {}
            if slowed_by := limits.pop("slowed_by", 0):
                self.conditions, self.warm_step_ms = (
                    {"load_while_compiling": 0.5},
                    slowed_by * self.warm_step_ms,
                )
            self.worker = SimpleNamespace(thaw=lambda: None, freeze=lambda: None)
            spec = {"steps": 100, "budget_s": 3, "uncertainty": 0, "replicates": 1, **limits}
            spec |= {"cell": SimpleNamespace(device="cpu"), "backend": Backend()}
            self.slot = SimpleNamespace(spec=SimpleNamespace(**spec))

        def time(self, steps, untimed):
            busy = self.is_busy(now[0])
            samples = [next(self.durations) * (3 if busy else 1) for _ in range(untimed + steps)]
            now[0] += sum(samples) / 1000
            usage = BUSY if busy else {**CALM, "wall_ms": sum(samples[untimed:])}
            return {"samples_ms": samples[untimed:], "usage": usage}

    def run(own_ms, control_ms, is_busy=lambda seconds: False, others_work=True, **limits):
        load = SimpleNamespace(note=lambda: None, exceeds=lambda share: others_work)
        monkeypatch.setattr(rounds, "RecentLoad", lambda cores, own_seconds: load)
        return rounds.time_against_control(Process(own_ms, is_busy, **limits), Process(control_ms, is_busy))

    return run


@pytest.mark.parametrize("period", [2, 3, 4, 5, 6, 7, 10, 16, 20])
def test_a_stall_that_recurs_counts_whatever_its_period(take_turns, period):
    taken = take_turns([0.3] * (period - 1) + [20.3], [0.3], steps=400)
    cost = 0.3 + 20 / period
    speedup = taken.speedup()
    assert stats.long_run_mean(taken.samples_ms) == pytest.approx(cost, rel=0.15)
    assert speedup.low < 0.3 / cost < speedup.high


def test_a_single_interruption_does_not_count(take_turns):
    taken = take_turns([1] * 52 + [500] + [1] * 999, [2])
    assert 500 in taken.samples_ms
    assert (taken.speedup().value, stats.long_run_mean(taken.samples_ms)) == pytest.approx((2, 1))


def test_disturbed_turns_are_taken_again(take_turns):
    taken = take_turns([1], [2], lambda seconds: seconds % 0.1 < 0.05)
    assert (taken.samples_ms, taken.too_disturbed) == ([1] * 100, False)
    assert taken.retaken > 10
    assert taken.speedup().value == pytest.approx(2)


def test_a_warm_up_beside_other_work_does_not_size_the_turns(take_turns):
    turns = take_turns([1], [1], slowed_by=100).calm[0]
    assert [len(turn.samples_ms) for turn in turns] == [4, 4]


def test_a_host_that_stays_busy_gives_no_rounds(take_turns):
    assert take_turns([1], [2], lambda seconds: True).too_disturbed


@pytest.mark.parametrize(("step_ms", "samples"), [(100, 30), (1000, 4), (10_000, 1)])
def test_the_budget_holds_and_even_one_round_has_an_interval(take_turns, step_ms, samples):
    taken = take_turns([step_ms], [step_ms])
    assert len(taken.samples_ms) == samples
    assert taken.speedup().low < 0.98


def test_threads_that_wait_for_each_other_are_not_disturbed():
    assert not rounds.is_disturbed({**BUSY, "foreign_ms": 0})


def test_a_short_turn_is_not_taken_again_if_nobody_else_has_worked(take_turns):
    taken = take_turns([1], [2], lambda seconds: True, others_work=False)
    assert (taken.retaken, taken.too_disturbed) == (0, False)


def test_recent_load_is_that_of_others_and_is_soon_forgotten(monkeypatch):
    now, idle, own = [0.0], [0.0], [0.0]
    monkeypatch.setattr(conditions, "time", SimpleNamespace(monotonic=lambda: now[0], process_time=lambda: 0))
    monkeypatch.setattr(conditions, "ticks_of", lambda cores: [[0, 0, 0, int(idle[0] * 100), 0]])
    load = conditions.RecentLoad([0], lambda: own[0])

    def after(seconds, ours, theirs):
        for _ in range(int(seconds * 100)):
            now[0], own[0], idle[0] = now[0] + 0.01, own[0] + ours / 100, idle[0] + (1 - ours - theirs) / 100
            load.note()
        return load.exceeds(0.08)

    assert [after(2, 0.7, 0), after(0.2, 0.5, 0.5), after(0.8, 0.7, 0)] == [False, True, False]
    now[0], own[0] = now[0] + 2, own[0] + 1  # one long turn, half of which was another's
    assert load.exceeds(0.08)


def test_rounds_end_sooner_where_luck_makes_most_of_the_interval(take_turns, monkeypatch):
    draw = random.Random(0)
    noisy = [ms for _ in range(250) for ms in [draw.lognormvariate(0, 0.1)] * 5]
    lengths = []
    for luck in (0.01, 0.06):
        monkeypatch.setattr(rounds, "luck_of", lambda cell, control, luck=luck: luck)
        lengths.append(len(take_turns(noisy, [1], steps=1000, uncertainty=0.02).calm))
    assert lengths[0] > lengths[1] == 30


@pytest.mark.parametrize("count", [3, 10, 100])
def test_the_interval_covers_the_truth_despite_a_processs_luck(count):
    draw, covered = random.Random(count), 0
    for _ in range(500):
        luck = draw.gauss(0, 0.015)
        _, low, high = intervals.paired_speedup([luck + draw.gauss(0, 0.06) for _ in range(count)])
        covered += low <= 1 <= high
    assert covered / 500 >= 0.94


def test_a_geomean_narrows_with_the_models_down_to_the_luck_that_they_share():
    means = [intervals.geomean([intervals.around(0, 0.1)] * models) for models in (4, 400)]
    assert list(map(stats.half_width, means)) == pytest.approx([0.05, 0.0196])


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=40))
def test_swapping_the_sides_inverts_the_speedup(log_ratios):
    value, low, high = intervals.paired_speedup(log_ratios)
    swapped = intervals.paired_speedup([-each for each in log_ratios])
    assert low < value < high
    assert list(map(math.log, swapped)) == pytest.approx([-math.log(x) for x in (value, high, low)], abs=1e-6)


@pytest.mark.parametrize(("step_ms", "stall_ms", "period"), [(0.4, 120, 30), (100, 1000, 15), (500, 1000, 5)])
def test_at_the_default_limits_a_rare_stall_is_waited_for(take_turns, step_ms, stall_ms, period):
    taken = take_turns(
        [step_ms] * (period - 1) + [step_ms + stall_ms], [step_ms], steps=1000, uncertainty=0.02
    )
    speedup = taken.speedup()
    assert speedup.low < step_ms / (step_ms + stall_ms / period) < speedup.high
