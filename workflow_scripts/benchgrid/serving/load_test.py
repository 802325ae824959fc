"""Puts servers under load in turns, each near the rate that its earlier windows suggest."""

import itertools
import math
import random
import statistics
from collections.abc import Iterator, Sequence

from benchgrid.core.serving import AtLength, Served
from benchgrid.core.traffic import with_both_ends
from benchgrid.serving.kept_folder import NotServedError, TransientError
from benchgrid.serving.live import LiveServer, Window
from benchgrid.serving.replay import LEAST_LOAD, MANY, Trace, at_rate

WINDOWS = 10
# So that all windows together have enough for a 99th percentile, and that one fits in memory.
FEWEST_REQUESTS, MOST_REQUESTS = 20, 20_000
SINGLE_REQUESTS, LENGTH_BINS = 200, 8
# Of its capacity. With less load, a window would mostly wait.
LEAST_OFFERED = 0.15
CURVE = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
BUSY = "other work kept disturbing its load: stop that work, and type the same command again"


def by_length(window: Window) -> Iterator[AtLength]:
    """In bins of about equally many requests."""
    pairs = sorted(zip(window.lengths, window.latencies_s, strict=True))
    edges = sorted(set(with_both_ends([length for length, _ in pairs], LENGTH_BINS + 1)[1:])) or [pairs[0][0]]
    for _, group in itertools.groupby(pairs, lambda pair: next(edge for edge in edges if pair[0] <= edge)):
        lengths, seconds = zip(*group, strict=True)
        yield AtLength(
            lengths[0], lengths[-1], len(lengths), 1000 * statistics.median(seconds), 1000 * max(seconds)
        )


def note_failure(served: Served, error: NotServedError) -> None:
    served.why, served.is_retried = str(error), isinstance(error, TransientError)


def trace_of(windows: Sequence[Window]) -> Trace:
    return Trace([batch for window in windows for batch in window.batches])


class LoadTest:
    """Of one server."""

    def __init__(self, server: LiveServer, served: Served, limit_ms: float | None, seconds: float) -> None:
        self.server, self.served, self.limit_ms, self.window_s = server, served, limit_ms, seconds / WINDOWS
        self.deployment, self.chance = server.deployment, random.Random()
        self.windows: list[Window] = []
        self._spare_windows = WINDOWS

    def _send(self, requests: int, rate: float | None) -> Window:
        """Again while it is disturbed."""
        deployment = self.deployment if rate else self.deployment._replace(max_batch=1, wait_ms=0)
        while (window := self.server.send(requests, rate, self.chance, deployment)).is_disturbed:
            if not self._spare_windows:
                raise TransientError(BUSY)
            self._spare_windows -= 1
        return window

    def time_singly(self) -> None:
        self._singly = window = self._send(SINGLE_REQUESTS, None)
        self.served.single = at_rate(len(window.lengths) / window.seconds, window.latencies_s)
        self.served.by_length, self.served.start_s = list(by_length(window)), self.server.start_s

    def take_window(self) -> None:
        trace, deployment = trace_of(self.windows or [self._singly]), self.deployment
        rate = max(trace.highest_rate(deployment, self.limit_ms), LEAST_OFFERED * trace.capacity(deployment))
        requests = min(max(round(rate * self.window_s), FEWEST_REQUESTS), MOST_REQUESTS)
        self.windows.append(self._send(requests, rate if self.limit_ms else math.inf))

    @property
    def is_hopeless(self) -> bool:
        """Whether even a usual request of the longest tenth takes too long by itself."""
        longest = sorted(zip(self._singly.lengths, self._singly.latencies_s, strict=True))[
            -SINGLE_REQUESTS // 10 :
        ]
        return 1000 * statistics.median(seconds for _, seconds in longest) > (self.limit_ms or math.inf)

    def conclude(self) -> None:
        served, deployment, windows = self.served, self.deployment, self.windows
        trace = trace_of(windows or [self._singly])
        capacity = trace.capacity(deployment)
        served.curve = [trace.at(deployment, share * capacity) for share in (LEAST_LOAD, *CURVE)]
        computed = sum(len(each.lengths) * max(each.lengths) for each in trace.batches)
        served.padding_share = 1 - sum(sum(each.lengths) for each in windows or [self._singly]) / computed
        served.memory_mb = self.server.memory_mb()
        if windows:
            latencies, seconds = (
                [s for each in windows for s in each.latencies_s],
                sum(w.seconds for w in windows),
            )
            served.requests = len(latencies)
            served.observed = at_rate(len(latencies) / seconds, latencies) if self.limit_ms else None
            served.generator_cores = sum(each.generator_cpu_s for each in windows) / seconds
        if windows and (rate := trace.highest_rate(deployment, self.limit_ms, MANY)):
            served.requests_per_s = rate
            served.by_window = [trace_of([each]).highest_rate(deployment, self.limit_ms) for each in windows]
        else:
            served.why = f"its p99 is {served.curve[0].p99_ms:.3g} ms even with hardly any load"


def take_windows(tests: list[LoadTest]) -> None:
    """One that fails keeps the reason, and costs only itself."""

    def attempt(test: LoadTest, action: str) -> None:
        try:
            getattr(test, action)()
        except NotServedError as error:
            note_failure(test.served, error)

    for test in tests:
        attempt(test, "time_singly")
    for _ in range(WINDOWS):
        for test in random.sample(tests, len(tests)):
            if not (test.served.why or test.is_hopeless):
                attempt(test, "take_window")
    for test in tests:
        if not test.served.why:
            test.conclude()
