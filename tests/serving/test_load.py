import itertools
import math
import random
import runpy

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchgrid.analysis.serving import lead_in_rate, rate_of
from benchgrid.core.serving import Deployment, Served
from benchgrid.serving.kept_folder import NotServedError, TransientError
from benchgrid.serving.load_test import LoadTest, take_windows
from benchgrid.serving.replay import Trace, batches_served
from projects import ROOT
from simulated_server import CELL, SimulatedServer, served_in_events

THEORY = runpy.run_path(ROOT / "benchmarks" / "queueing.py")
ONE = Deployment(1, 1)


def measured(server, limit_ms, seconds=40):
    test = LoadTest(server, Served(CELL, server.deployment), limit_ms, seconds)
    test.chance = random.Random(0)
    take_windows([test])
    return test.served


@pytest.mark.parametrize("limit", [2.5, 5, 10])
def test_with_a_fixed_service_time_the_rate_is_that_of_theory(limit):
    load = THEORY["highest_load"](lambda load: THEORY["late_with_fixed_service"](load, limit))
    served = measured(SimulatedServer(ONE, lambda lengths: 0.01), 10 * limit)
    assert served.requests_per_s == pytest.approx(100 * load, rel=0.05)
    assert served.observed.requests_per_s == pytest.approx(served.requests_per_s, rel=0.1)


@pytest.mark.parametrize(("replicas", "limit"), [(1, 15), (2, 10), (4, 8)])
def test_with_exponential_service_times_the_rate_is_that_of_theory(replicas, limit):
    microseconds = [-2000 * math.log(1 - (part + 0.5) / 2000) for part in range(2000)]
    server = SimulatedServer(Deployment(1, replicas), lambda lengths: lengths[0] / 1e6, microseconds)
    load = THEORY["highest_load"](lambda load: THEORY["late_with_exponential_service"](load, limit, replicas))
    assert measured(server, 2 * limit).requests_per_s == pytest.approx(500 * replicas * load, rel=0.05)


def test_with_batches_the_limit_is_met_below_the_rate_found_and_missed_above_it():
    deployment = Deployment(1, 2, 8, 3)
    server = SimulatedServer(deployment, lambda own: 0.004 + 1e-5 * len(own) * max(own), range(10, 200))
    rate = measured(server, 40, seconds=10).requests_per_s
    shares = (server.send(20_000, share * rate, random.Random(1), deployment) for share in (0.9, 1.1))
    below, above = (numpy.quantile(each.latencies_s, 0.99) for each in shares)
    assert below < 0.04 < above


@settings(max_examples=40)
@given(st.integers(1, 3), st.integers(1, 5), st.sampled_from([0, 2, 20]), st.integers(0, 100))
def test_the_service_times_are_told_from_the_waits_and_replay_as_they_were(
    replicas, max_batch, wait_ms, seed
):
    chance, deployment = random.Random(seed), Deployment(1, replicas, max_batch, wait_ms)
    arrivals = list(itertools.accumulate(chance.expovariate(200) for _ in range(max_batch * 20)))
    batches = served_in_events(arrivals, deployment, lambda first, size: 0.003 + 0.001 * size)
    served = batches_served([1] * len(arrivals), arrivals, batches, deployment)
    # With several replicas, one may also wait for another to gather its batch.
    if replicas == 1 or max_batch == 1:
        assert [each.seconds for each in served] == pytest.approx([0.003 + 0.001 * b[1] for b in batches])
        done = [at for _, size, _, at in batches for _ in range(size)]
        replayed = Trace(served).latencies(deployment, arrivals)
        assert replayed[:-max_batch] == pytest.approx(numpy.subtract(done, arrivals)[:-max_batch])
    assert all(each.seconds >= 0.004 - 1e-9 for each in served)


def test_a_stall_that_recurs_lowers_the_rate():
    calls = itertools.count(1)
    steady = measured(SimulatedServer(ONE, lambda _: 0.01), 100)
    stalling = measured(SimulatedServer(ONE, lambda _: 0.01 if next(calls) % 300 else 0.13), 100)
    assert 0 < stalling.requests_per_s < 0.8 * steady.requests_per_s


def test_a_limit_that_single_requests_miss_gives_no_rate_and_sends_no_load():
    server = SimulatedServer(ONE, lambda lengths: lengths[0] / 1000, range(1, 101))
    served = measured(server, 50)
    assert (served.requests_per_s, served.requests) == (
        None,
        0,
    ) and "ms even with hardly any load" in served.why
    assert [round(each.median_ms) in range(each.shortest, each.longest + 1) for each in served.by_length] == [
        True
    ] * 8


def test_with_no_limit_the_rate_is_the_capacity():
    served = measured(
        SimulatedServer(Deployment(1, 2, 4), lambda own: 0.01 + 0.01 * len(own)), None, seconds=5
    )
    assert served.requests_per_s == pytest.approx(2 * 4 / 0.05, rel=0.02)


def test_disturbed_windows_are_taken_again_and_a_host_that_stays_busy_gives_no_rate():
    servers = [SimulatedServer(ONE, lambda _: 0.01) for _ in range(2)]
    servers[0].disturbed, servers[1].disturbed = iter([False, True, True]), itertools.repeat(True)
    twice, always = (measured(each, 50, seconds=5) for each in servers)
    assert len(twice.by_window) == 10 and not twice.is_retried
    assert always.is_retried and always.requests_per_s is None and "other work" in always.why


@pytest.mark.parametrize(("error", "is_retried"), [(TransientError, True), (NotServedError, False)])
def test_a_server_that_dies_is_tried_again_and_one_that_answers_wrongly_is_not(error, is_retried):
    def fail(lengths):
        raise error("why")

    served = measured(SimulatedServer(ONE, fail), 50)
    assert (served.why, served.requests_per_s, served.is_retried) == ("why", None, is_retried)


def test_the_drift_of_the_host_widens_a_rate_and_not_a_lead_from_turns():
    drift = [0.7, 0.8, 0.9, 1, 1, 1, 1, 1.1, 1.2, 1.3]
    slow, fast = (Served(CELL, ONE, "", rate, [rate * each for each in drift]) for rate in (100, 105))
    assert rate_of(fast).low < 100 and lead_in_rate(fast, slow).low == pytest.approx(1.05)
    fast.group = 1
    assert lead_in_rate(fast, slow).low < 1
