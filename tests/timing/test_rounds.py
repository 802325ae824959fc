"""Rounds and their estimates, on made-up processes and a made-up clock."""

import itertools
import math
import random
import statistics
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.core import stats
from benchgrid.core.rounds import ProcessTimes, RoundSet
from benchgrid.timing import disturbance, participant, rounds
from benchgrid.timing.estimator import estimate, fit
from benchgrid.timing.load import at_equal_load, sets_under_load, sure_shift
from benchgrid.timing.model_times import ModelTimes
from benchgrid.timing.participant import Allowance, Goal, Participant

USUAL = Allowance(500, 3)
DEFAULT = Allowance(500, 5, Goal(0.03, 1, lambda samples: stats.samples_wanted(samples, 1000, 10, 1) / 2))


class World:
    """A step is a function of the time, and of how many steps its process has taken since it woke."""

    def __init__(self, monkeypatch):
        self.now, self.is_busy, self.order = 0.0, lambda seconds, name: False, []
        self.allowances = {}
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=lambda seconds: None)
        for module in (rounds, participant):
            monkeypatch.setattr(module, "time", clock)
        seeds = itertools.count()
        monkeypatch.setattr(rounds, "random", SimpleNamespace(Random=lambda: random.Random(next(seeds))))
        self.disturbance = SimpleNamespace(spoils=lambda usage: usage["busy"])

    def __enter__(self):
        pass

    def __exit__(self, *exception):
        pass

    def between_rounds(self):
        self.order.append([])

    def process(self, name, step):
        def time(steps, untimed, budget_s=math.inf, core=None, is_probe=False):
            samples, end, busy = [], self.now + budget_s, self.is_busy(self.now, name)
            while len(samples) < untimed + steps and self.now < end:
                if (ms := step(self.now, len(samples))) is None:
                    return None
                samples.append(ms * (3 if busy else 1))
                self.now += samples[-1] / 1000
            if self.order:
                self.order[-1].append(name)
            return {"samples_ms": samples[untimed:], "usage": {"busy": busy}}

        return SimpleNamespace(time=time, worker=SimpleNamespace(thaw=lambda: None, freeze=lambda: None))

    def take_set(self, steps, allowance=USUAL, guess_ms=None):
        self.taking = {
            name: Participant(
                self.process(name, step),
                guess_ms or step(self.now, 10**6),
                self.allowances.get(name, allowance),
            )
            for name, step in steps.items()
        }
        rounds.take_rounds(list(self.taking.values()), self)
        found, host = estimate(
            [
                (
                    ProcessTimes(name, {}, ""),
                    each.turns if each.has_enough_turns and not each.has_ended else [],
                )
                for name, each in self.taking.items()
            ]
        )
        return RoundSet("", found, host_blocks=host)

    def times(self, allowance=USUAL, **steps):
        return ModelTimes([self.take_set(steps, allowance) for _ in range(2)])


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch)


def cycling(*durations_ms):
    durations = itertools.cycle(durations_ms)
    return lambda now, awake: min(durations_ms) if awake == 10**6 else next(durations)


def test_all_ratios_divide_and_hold_while_the_host_drifts(world):
    def drifting(ms):
        return lambda now, awake: ms * (1.5 + 0.5 * math.sin(now / 3))

    times = world.times(a=drifting(20), b=drifting(10), c=drifting(200))
    for above, below, truth in [("a", "b", 2), ("c", "a", 10), ("c", "b", 20)]:
        ratio = times.ratio(above, below).estimate
        assert ratio.value == pytest.approx(truth, rel=0.01)
        assert ratio.value == pytest.approx(times.step(above).value / times.step(below).value)
    assert stats.half_width(times.step("a")) > 5 * stats.half_width(times.ratio("a", "b").estimate)


def test_the_order_is_random_and_a_slow_step_sits_rounds_out_evenly(world):
    world.take_set({"a": cycling(1), "b": cycling(1), "slow": cycling(300)})
    firsts = [order[0] for order in world.order]
    assert 30 < firsts.count("a") < 70
    assert [turn.round for turn in world.taking["slow"].turns] == list(range(0, 100, 10))


@pytest.mark.parametrize(("step_ms", "waking_steps"), [(0.05, 1), (0.05, 300), (2, 8)])
def test_a_short_step_is_warmed_until_it_is_steady(world, step_ms, waking_steps):
    times = world.times(a=lambda now, awake: step_ms * (2.5 if awake < waking_steps else 1), b=cycling(150))
    assert times.step("a").value == pytest.approx(step_ms)
    assert world.taking["b"].warm_steps == 0


@pytest.mark.parametrize("period", [2, 3, 4, 5, 6, 7, 10, 16, 20])
def test_a_stall_that_recurs_counts_whatever_its_period(world, period):
    times = world.times(own=cycling(*[0.3] * (period - 1), 20.3), control=cycling(0.3))
    assert times.mean_ms("own") == pytest.approx(0.3 + 20 / period, rel=0.15)
    assert times.ratio("own", "control").estimate.value == pytest.approx(times.mean_ms("own") / 0.3)


@pytest.mark.parametrize(("step_ms", "stall_ms", "period"), [(0.4, 120, 30), (100, 1000, 15), (500, 1000, 5)])
def test_at_the_default_limits_a_rare_stall_is_waited_for(world, step_ms, stall_ms, period):
    own = cycling(*[step_ms] * (period - 1), step_ms + stall_ms)
    times = world.times(DEFAULT, own=own, control=cycling(step_ms))
    _, low, high = times.ratio("own", "control").estimate
    assert low < (step_ms + stall_ms / period) / step_ms < high


def noisy(ms, share, seed=0):
    noise = random.Random(seed)
    return lambda now, awake: ms * noise.lognormvariate(0, share)


def test_only_a_noisy_process_uses_its_whole_allowance(world):
    steady = {name: noisy(ms, 0.01) for name, ms in {"a": 100, "b": 130, "c": 160}.items()}
    taken = world.take_set({**steady, "x": noisy(200, 0.3, 1), "y": noisy(200, 0.3, 2)}, DEFAULT)
    assert all(20 <= world.taking[name].steps_timed <= 24 for name in steady)  # half of those for a p95
    assert min(world.taking[name].timed_s for name in "xy") > 4
    assert all(None not in each.blocks for each in taken.processes)


def test_a_single_noisy_process_has_company_in_all_its_turns(world):
    steady = {name: noisy(ms, 0.01) for name, ms in {"a": 150, "b": 160, "c": 170}.items()}
    world.take_set({**steady, "x": noisy(160, 0.2, 1)}, DEFAULT)
    assert all(len(order) > 1 for order in world.order if "x" in order)
    assert [len(world.taking[name].turns) > 22 for name in "abcx"] == [False, True, False, True]


def test_a_quick_step_beside_a_slow_one_is_watched_for_a_quarter_of_its_budget(world):
    world.take_set({"slow": cycling(54), "quick": cycling(4)}, DEFAULT)
    assert 1.2 < world.taking["quick"].timed_s < 2


def test_a_step_too_slow_for_a_pilot_keeps_its_turns_apart(world):
    world.take_set({"a": noisy(50, 0.3), "b": noisy(60, 0.3, 1), "slow": cycling(2000)}, DEFAULT)
    first, second = (turn.round for turn in world.taking["slow"].turns)
    assert second - first > len(world.order) / 3


def test_a_drift_that_all_share_costs_no_turns(world):
    def drifting(ms):
        return lambda now, awake: ms * (1.5 + 0.5 * math.sin(now / 5))

    world.take_set({"a": drifting(100), "b": drifting(120), "c": drifting(140)}, DEFAULT)
    assert world.taking["a"].timed_s < 4


@pytest.mark.parametrize(("batch_size", "is_close"), [(1, True), (2, False)])
def test_a_close_race_for_the_most_throughput_gets_more_turns(world, batch_size, is_close):
    goal = DEFAULT.goal._replace(error=0.02)
    world.allowances["a"] = DEFAULT._replace(goal=goal._replace(batch_size=batch_size))
    steps = {"a": cycling(100, 103, 106), "b": cycling(106, 100, 103), "c": cycling(150), "d": cycling(150)}
    world.take_set(steps, DEFAULT._replace(goal=goal))
    assert (len(world.taking["b"].turns) > 25) == is_close


def test_a_short_step_keeps_all_its_steps_however_steady_it_is(world):
    world.take_set({"a": cycling(0.5), "b": cycling(1)}, DEFAULT)
    assert [each.steps_timed for each in world.taking.values()] == [500, 500]


def test_a_single_interruption_does_not_count(world):
    times = world.times(Allowance(50, 3), own=cycling(*[40] * 20, 900, *[40] * 999), control=cycling(80))
    assert (times.ratio("control", "own").estimate.value, times.mean_ms("own")) == pytest.approx((2, 40))


def test_disturbed_turns_are_taken_again(world):
    world.is_busy = lambda seconds, name: seconds % 0.3 < 0.15
    world.take_set({"a": cycling(1), "b": cycling(2)}, Allowance(100, 3))
    own = world.taking["a"]
    assert [ms for turn in own.turns for ms in turn.samples_ms] == [1] * 100
    assert len(own.disturbed) > 5


def test_a_process_that_stays_disturbed_or_ends_costs_only_itself(world):
    world.is_busy = lambda seconds, name: name == "busy"
    times = world.times(
        a=cycling(1),
        b=cycling(2),
        busy=cycling(1),
        ends=lambda now, awake: 1 if awake > 999 or now < 2 else None,
    )
    assert ["busy" in times, "ends" in times] == [False, False]
    assert times.ratio("b", "a").estimate.value == pytest.approx(2)


def test_a_slow_probe_does_not_cost_a_process_its_turns_or_its_warm_step(world):
    steps = {"a": cycling(400, *[50] * 999), "b": cycling(50), "c": cycling(50)}
    world.take_set(steps, guess_ms=900)
    assert (world.taking["a"].steps_timed, world.taking["a"].warm_steps) == (60, 1)


def test_a_warm_up_beside_other_work_does_not_size_the_turns(world):
    world.take_set({"a": cycling(1), "b": cycling(1)}, guess_ms=100)
    assert world.taking["a"].steps_timed == 500


@pytest.mark.parametrize(
    ("step_ms", "steps", "taken"),
    [(100, 500, 30), (1000, 500, 3), (2000, 500, 2), (10_000, 500, 1), (1, 7, 7), (1, 333, 333)],
)
def test_steps_and_budget_hold(world, step_ms, steps, taken):
    world.take_set({"a": cycling(step_ms), "b": cycling(1)}, Allowance(steps, 3))
    assert world.taking["a"].steps_timed == taken


def test_a_ratio_that_depends_on_the_load_is_told_from_one_that_does_not(world):
    noise = random.Random(0)

    def step(calm_ms, busy_ms):
        return lambda now, awake: (calm_ms if now % 1 < 0.5 else busy_ms) * noise.lognormvariate(0, 0.03)

    times = world.times(eager=step(2, 3), alike=step(1, 1.5), lazy=step(2.5, 3))
    shifts = [sure_shift(sets_under_load(times, "eager", name)) for name in ("lazy", "alike")]
    assert shifts == [pytest.approx(math.log(1 / 0.8), rel=0.25), 0]


@pytest.mark.parametrize("slowdown", [1, 1.1])
def test_two_runs_are_compared_at_equal_load(world, slowdown):
    noise = random.Random(0)

    def run(usual_load, factor):
        def step(ms, sensitivity):
            return lambda now, awake: (
                ms * (usual_load * 1.3 ** math.sin(now * 3)) ** sensitivity * noise.lognormvariate(0, 0.02)
            )

        return sets_under_load(world.times(eager=step(2, 1), lazy=step(3 * factor, 0.5)), "eager", "lazy")

    before, now = run(1, 1), run(1.3, slowdown)
    assert now[0].speedup > before[0].speedup  # though it is no faster
    (then, _), (later, _) = at_equal_load(before, now)
    assert then.value / later.value == pytest.approx(slowdown, rel=0.02)


@pytest.mark.parametrize(
    ("allowance", "luck", "least"),
    [(Allowance(40, 3), 0, 0.94), (Allowance(40, 3), 0.01, 0.9), (DEFAULT, 0, 0.94)],
)
def test_the_interval_covers_the_truth_though_the_noise_has_spells(world, allowance, luck, least):
    noise, covered = random.Random(1), []

    def process():
        state = {"at": world.now, "level": noise.gauss(0, 0.04), "luck": noise.gauss(0, luck)}

        def step(now, awake):
            kept = math.exp((state["at"] - now) / 0.3)
            state.update(at=now, level=kept * state["level"] + noise.gauss(0, 0.04 * math.sqrt(1 - kept**2)))
            return 50 * math.exp(state["level"] + state["luck"] + noise.gauss(0, 0.05))

        return step

    for _ in range(300):
        sets = [world.take_set({"a": process(), "b": process()}, allowance) for _ in range(2)]
        _, low, high = ModelTimes(sets).ratio("a", "b").estimate
        covered.append(low <= 1 <= high)
    assert statistics.fmean(covered) >= least


@given(
    st.lists(st.floats(-5, 5), min_size=2, max_size=6),
    st.lists(st.floats(-1, 1), min_size=1, max_size=20),
)
def test_the_fit_finds_each_process_whatever_the_rounds_did(own, of_rounds):
    found, _ = fit([{key: part + host for key, part in enumerate(own)} for host in of_rounds])
    assert [found[key] - found[0] for key in found] == pytest.approx(
        [part - own[0] for part in own], abs=1e-6
    )


def test_only_others_work_spoils_a_turn_and_it_is_soon_forgotten(monkeypatch):
    now, idle, own = [0.0], [0.0], [0.0]
    monkeypatch.setattr(
        disturbance, "time", SimpleNamespace(monotonic=lambda: now[0], process_time=lambda: 0)
    )
    monkeypatch.setattr(disturbance, "idle_seconds", lambda cores: int(idle[0] * 100) / 100)
    judge = disturbance.Disturbance([0], lambda: own[0])
    waited = {"wall_ms": 10, "waited_ms": 5, "stolen_ms": 0, "foreign_ms": 5}

    def after(seconds, ours, theirs):
        for _ in range(int(seconds * 100)):
            now[0], own[0], idle[0] = now[0] + 0.01, own[0] + ours / 100, idle[0] + (1 - ours - theirs) / 100
            spoilt = judge.spoils(waited)
        return spoilt

    assert [after(2, 0.7, 0), after(0.2, 0.5, 0.5)] == [False, True]
    assert not judge.spoils({**waited, "foreign_ms": 0})  # its threads waited for each other
    assert not after(0.8, 0.7, 0)
