"""When timing ends."""

import itertools
import random
import time
import types

import pytest

from benchgrid.core import stats
from benchgrid.worker.timing import steps


@pytest.fixture
def timed(monkeypatch):
    """On a made-up clock, which each step moves by its next duration."""
    now = [0]
    clock = types.SimpleNamespace(perf_counter_ns=lambda: now[0], perf_counter=lambda: now[0] / 1e9)
    monkeypatch.setattr(steps, "time", clock)

    def samples(durations_ms, most=100, budget_s=3, uncertainty=0.02, replicates=1):
        durations = itertools.cycle(durations_ms)

        def step():
            now[0] += int(next(durations) * 1e6)

        spec = types.SimpleNamespace(
            steps=most, budget_s=budget_s, uncertainty=uncertainty, replicates=replicates
        )
        return len(steps.time_until_tight(step, spec))

    return samples


def test_steady_steps_end_early_and_unsteady_ones_use_the_budget(timed):
    assert timed([100]) == 10
    assert timed([80, 100, 120, 90, 110]) == 30
    assert timed([100], uncertainty=0) == 30


def test_stopping_early_costs_no_percentile(timed):
    assert timed([50]) == 40
    assert timed([10], most=300) == 200
    assert timed([100], replicates=2) == 20
    assert timed([10], most=1000) == 50  # nobody asked for the 99th


def test_the_limits_still_hold(timed):
    assert timed([1]) == 100
    assert timed([100], most=7) == 7
    assert timed([5000]) == 1


@pytest.mark.parametrize("size", [10, 40, 100])
def test_a_median_that_is_called_tight_is_so(size):
    draw = random.Random(size)
    trials = [sorted(draw.lognormvariate(0, 0.05) for _ in range(size)) for _ in range(400)]
    held = sum(abs(each[size // 2] - 1) <= stats.median_uncertainty(each) for each in trials)
    assert 0.88 < held / len(trials) < 1


def test_timing_stops_at_the_count_or_the_budget():
    assert len(steps.time_steps(lambda: None, 7, 60)) == 7
    assert len(steps.time_steps(lambda: time.sleep(0.02), 1000, 0.05)) <= 3
