"""A step over a list of inputs, in which each call has a time of its own."""

from __future__ import annotations

import time
from typing import Any

from benchgrid.worker.parallel import group
from benchgrid.worker.workloads.base import Workload


class ClockedCalls:
    def __init__(self, workload: Workload) -> None:
        self._workload, self._count = workload, len(workload.batches)
        self._times_ns: list[int] = []

    def step(self, keeps_results: bool) -> list[Any]:
        """A caller holds one call's result at a time, and so does this unless they are to be checked."""
        clock, results, times_ns = time.perf_counter_ns, [], []
        call = self._workload.one_by_one().__next__
        for _ in range(self._count):
            start = clock()
            results.append(call())
            times_ns.append(clock() - start)
            if keeps_results:
                results[-1] = self._workload.device.kept(results[-1])
            else:
                results.clear()
        self._times_ns += times_ns  # of whole steps only
        return results

    def take_times(self) -> list[tuple[float, ...]]:
        """For each step since the last time: the milliseconds of its calls, each on its slowest rank."""
        times, self._times_ns = group.most(*(ns / 1e6 for ns in self._times_ns)), []
        return [times[start : start + self._count] for start in range(0, len(times), self._count)]
