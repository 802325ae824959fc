"""Replays measured service times through a server's queue, under many more random arrivals than were sent.

The 99th percentile of a minute of load mostly shows its luck with bursts of arrivals. A replay keeps
what only the real server can tell, which is how long it took for each batch, stalls included and in order.
"""

import bisect
import heapq
import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from benchgrid.core.serving import PERCENTILE, AtRate, Deployment

# Arrivals in a replay: for a stated rate, and for one that only steers or gives an interval.
MANY, FEW = 100_000, 10_000
# Of the rate at which the queue never empties. The search halves its range so many times.
LEAST_LOAD, HALVINGS = 0.01, 9


class ServedBatch(NamedTuple):
    lengths: Sequence[int]
    """Of its requests, each as it would be padded if it came alone."""
    seconds: float


def batches_served(
    lengths: Sequence[int],
    arrivals_s: Sequence[float],
    batches: Sequence[Sequence[float]],
    deployment: Deployment,
) -> list[ServedBatch]:
    """Each of `batches` has its first request, its size, its replica and the time of its answers.

    Its service starts when it could have started. So it holds every delay of the generator and of the server.
    """
    free_at, served = dict[float, float](), []
    for first, size, replica, done_s in batches:
        own = slice(int(first), int(first + size))
        waited_s = arrivals_s[own.start] + deployment.wait_ms / 1000 if size < deployment.max_batch else 0
        start_s = max(free_at.get(replica, 0), arrivals_s[own.stop - 1], waited_s)
        served.append(ServedBatch(lengths[own], max(done_s - start_s, 1e-7)))
        free_at[replica] = done_s
    return served


def at_rate(rate: float, latencies_s: Sequence[float] | np.ndarray) -> AtRate:
    median, tail = np.quantile(latencies_s, [0.5, PERCENTILE], method="inverted_cdf")
    return AtRate(rate, 1000 * float(median), 1000 * float(tail))


@cache
def arrivals_at_one_a_second(requests: int) -> np.ndarray:
    """The same for every deployment and rate, so that their differences are not the arrivals'."""
    times = np.random.default_rng(0).exponential(size=requests).cumsum()
    return times * requests / times[-1]


def cost_terms(size: int, length: int) -> list[float]:
    return [1, size, length, length**2, size * length, size * length**2]


class Trace:
    """Batches in the order in which they were served."""

    def __init__(self, batches: Sequence[ServedBatch]) -> None:
        self.batches = batches
        self.lengths = [length for each in batches for length in each.lengths]
        self.seconds = [each.seconds / len(each.lengths) for each in batches for _ in each.lengths]
        """Each request's share of its batch's."""
        self.usual_seconds = cache(self._usual_seconds)

    @cached_property
    def _weights(self) -> np.ndarray:
        from scipy.optimize import nnls

        terms = np.array([cost_terms(len(each.lengths), max(each.lengths)) for each in self.batches], float)
        scale = terms.max(axis=0)
        return nnls(terms / scale, np.array([each.seconds for each in self.batches]), maxiter=1000)[0] / scale

    def _usual_seconds(self, size: int, length: int) -> float:
        return float(self._weights @ cost_terms(size, length))

    @cached_property
    def _usual_shares(self) -> list[float]:
        sizes = ((len(each.lengths), max(each.lengths)) for each in self.batches)
        return [self.usual_seconds(size, length) / size for size, length in sizes for _ in range(size)]

    def latencies(self, deployment: Deployment, arrivals: list[float]) -> np.ndarray:
        """A batch that forms in another way takes its usual time, times its requests' observed luck."""
        requests, free, done = len(arrivals), [0.0] * deployment.replicas, list[float]()
        rounds = math.ceil(requests / len(self.lengths))
        if deployment.max_batch == 1 and len(self.batches) == len(self.lengths):
            for arrival, seconds in zip(arrivals, self.seconds * rounds, strict=False):
                done.append(end := (arrival if arrival > free[0] else free[0]) + seconds)
                heapq.heapreplace(free, end)
            return np.subtract(done, arrivals)
        lengths, observed, usual = self.lengths * rounds, self.seconds * rounds, self._usual_shares * rounds
        first, start, wait_s = 0, 0.0, deployment.wait_ms / 1000
        while first < requests:
            most = min(first + deployment.max_batch, requests)
            start = max(start, free[0], min(arrivals[most - 1], arrivals[first] + wait_s))
            last = bisect.bisect_right(arrivals, start, first + 1, most)
            luck = sum(observed[first:last]) / sum(usual[first:last])
            end = start + luck * self.usual_seconds(last - first, max(lengths[first:last]))
            heapq.heapreplace(free, end)
            done += [end] * (last - first)
            first = last
        return np.subtract(done, arrivals)

    def capacity(self, deployment: Deployment) -> float:
        """The rate at which it empties a long queue."""
        requests = len(self.lengths) * math.ceil(FEW / len(self.lengths))
        return requests / float(self.latencies(deployment, [0.0] * requests).max())

    def at(self, deployment: Deployment, rate: float, requests: int = FEW) -> AtRate:
        return at_rate(rate, self.latencies(deployment, (arrivals_at_one_a_second(requests) / rate).tolist()))

    def highest_rate(self, deployment: Deployment, limit_ms: float | None, requests: int = FEW) -> float:
        """At which the 99th percentile keeps to the limit. 0 if it does not even with hardly any load."""
        high = self.capacity(deployment)
        if limit_ms is None:
            return high
        if self.at(deployment, low := LEAST_LOAD * high, requests).p99_ms > limit_ms:
            return 0
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if self.at(deployment, middle, requests).p99_ms <= limit_ms else (low, middle)
            )
        return low
