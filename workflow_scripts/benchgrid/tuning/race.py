"""Cheap rounds, in which live servers take turns and the slower half is dropped again and again."""

import math
import random
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from benchgrid.core.cell import Cell
from benchgrid.core.serving import Deployment
from benchgrid.serving.kept_folder import NotServedError
from benchgrid.serving.live import LiveServer, Window
from benchgrid.serving.replay import LEAST_LOAD, ServedBatch, Trace

SURVIVORS = 3
ROUNDS, ROUND_S = 2, 0.3
# Of a turn. It has fewer than the usual number only where time is short.
FEWEST_REQUESTS, USUAL_REQUESTS, MOST_REQUESTS = 12, 48, 2048


class Score(NamedTuple):
    """More is better. Where the limit cannot be met, the lower p99 comes nearer."""

    requests_per_s: float
    negative_p99_ms: float

    def behind(self, best: "Score") -> str:
        if not self.requests_per_s:
            return f"its p99 would be {-self.negative_p99_ms:.3g} ms even with hardly any load"
        return f"short rounds gave it {self.requests_per_s / best.requests_per_s:.0%} of the leader's rate"


class Contender:
    """A server whose batching is still open. All its replicas are kept busy, and a replay tells its rate."""

    def __init__(
        self, server: LiveServer, limit_ms: float | None, sizes: list[int], waits_ms: list[float]
    ) -> None:
        self.server, self.limit_ms, self.waits_ms = server, limit_ms, waits_ms
        self.allowed_sizes, self.sizes = sizes, sizes[:1]
        """The second are those of the batch sizes that are tried."""
        self.has_tried_batches = False
        self.deployment: Deployment = server.deployment
        self.score, self.failure = Score(0, -math.inf), ""
        self.capacity = 0.0
        self._windows: dict[int, list[Window]] = {}

    @property
    def cell(self) -> Cell:
        return self.server.slot.spec.cell

    @property
    def is_disturbed(self) -> bool:
        """In most of its turns."""
        turns = [each.is_disturbed for own in self._windows.values() for each in own]
        return 2 * sum(turns) > len(turns)

    def forget_rounds(self) -> None:
        self._windows = {}

    def take_turn(self, requests: int, sizes: Sequence[int] = ()) -> None:
        """Every turn of every contender has the same requests."""
        try:
            for size in sizes or sorted({1, *self.sizes}):
                deployment = self.deployment._replace(max_batch=size, wait_ms=1000 * (size > 1))
                whole = math.ceil(requests / size) * size
                window = self.server.send(whole, math.inf, random.Random(0), deployment)
                self._windows.setdefault(size, []).append(window)
        except NotServedError as error:
            self.failure = str(error)

    def _usual_batches(self, size: int) -> list[ServedBatch]:
        """So few requests would make one stall of the host the whole tail."""
        turns = zip(*(each.batches for each in self._windows[size]), strict=False)
        return [
            ServedBatch(own[0].lengths, statistics.median_low(each.seconds for each in own)) for own in turns
        ]

    def rate(self) -> None:
        """Finds its score, and the batching that gives it."""
        options = []
        for size in () if self.failure else self.sizes:
            trace = Trace(
                [batch for own in self._windows if own <= size for batch in self._usual_batches(own)]
            )
            for wait_ms in self.waits_ms if size > 1 else [0]:
                deployment = self.deployment._replace(max_batch=size, wait_ms=wait_ms)
                self.capacity = max(self.capacity, capacity := trace.capacity(deployment))
                rate = trace.highest_rate(deployment, self.limit_ms)
                options.append((Score(rate, -trace.at(deployment, LEAST_LOAD * capacity).p99_ms), deployment))
        self.score, self.deployment = max(
            options, key=lambda each: each[0], default=(Score(0, -math.inf), self.deployment)
        )

    def try_batches(self, requests: int) -> None:
        """Larger and larger ones, for as long as they are better."""
        self.has_tried_batches = True
        for size in self.allowed_sizes:
            if size not in self.sizes:
                self.sizes = sorted([*self.sizes, size])
                for _ in range(ROUNDS):
                    self.take_turn(requests, [size])
                self.rate()
            if self.deployment.max_batch < size:
                break
        self.sizes = [self.deployment.max_batch]


def best_of(contenders: list[Contender], number: int) -> list[Contender]:
    """Cheap rounds leave out stalls, which cost a slower replica more. So the quickest by p99 stays too."""
    ranked = sorted(
        (each for each in contenders if not each.failure), key=lambda each: each.score, reverse=True
    )
    if len(ranked) > number and ranked[0].limit_ms:
        quickest = max(ranked, key=lambda each: each.score.negative_p99_ms)
        if quickest not in ranked[:number]:
            return [*ranked[: number - 1], quickest]
    return ranked[:number]


def requests_in_a_turn(contenders: list[Contender], seconds: float) -> int:
    """Each halving leaves half the work, so the whole race takes about twice its first rounds."""
    capacities = [each.capacity for each in contenders if each.capacity] or [1.0]
    affordable = seconds / (2 * ROUNDS * sum(1 / each for each in capacities))
    wanted = min(max(max(capacities) * ROUND_S, USUAL_REQUESTS), MOST_REQUESTS)
    return round(max(min(wanted, affordable), FEWEST_REQUESTS))


def race(contenders: list[Contender], seconds: float = math.inf) -> list[Contender]:
    """Returns the survivors. Earlier rounds are forgotten, since the host has changed since."""
    sizes = {each.deployment.max_batch for each in contenders if each.has_tried_batches}
    for each in contenders:
        each.sizes = each.sizes if each.has_tried_batches else sorted({*each.sizes, *sizes})
        if not each.capacity:
            each.forget_rounds()
            each.take_turn(FEWEST_REQUESTS)
            each.rate()
        each.forget_rounds()
    requests, left = requests_in_a_turn(contenders, seconds), contenders
    while left:
        for _ in range(ROUNDS):
            for each in random.sample(left, len(left)):
                each.take_turn(requests)
        for each in left:
            each.rate()
        left = best_of(left, max(len(left) // 2, SURVIVORS))
        if len(left) <= SURVIVORS:
            break
    for each in left:
        if not each.has_tried_batches:
            each.try_batches(requests)
    return best_of(left, SURVIVORS)
