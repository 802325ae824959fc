"""A step over a list of inputs, in which each call has a time of its own."""

from __future__ import annotations

import time

from benchgrid.worker.models.workload import Workload
from benchgrid.worker.parallel import group


class ClockedCalls:
    def __init__(self, workload: Workload) -> None:
        self._call, self._count = workload.one_by_one().__next__, len(workload.batches)
        self._times_ns: list[int] = []

    def step(self) -> None:
        clock = time.perf_counter_ns
        for _ in range(self._count):
            start = clock()
            self._call()
            self._times_ns.append(clock() - start)

    def take_times(self) -> list[tuple[float, ...]]:
        """For each step since the last time: the milliseconds of its calls, each on its slowest rank."""
        times, self._times_ns = group.most(*(ns / 1e6 for ns in self._times_ns)), []
        return [times[start : start + self._count] for start in range(0, len(times), self._count)]
