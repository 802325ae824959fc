"""Times steps when the launcher says: all at once on a quiet host, or turn by turn."""

from __future__ import annotations

import math
import statistics
from typing import Any

from benchgrid.core.record import Record
from benchgrid.core.spec import Spec
from benchgrid.core.stats import long_run_mean
from benchgrid.worker.channel import Channel
from benchgrid.worker.models.decoding import TokenTimes
from benchgrid.worker.timing.steps import time_steps, time_until_tight
from benchgrid.worker.timing.upkeep import DIVERGES, Upkeep
from benchgrid.worker.timing.usage import Usage

# Faults dominate if the kernel took this share of the CPU time, and there were enough of them to explain it.
KERNEL_SHARE, DEAREST_FAULT_MS = 0.3, 0.02


class Timer:
    """A step runs each batch once, and a sample is the time of one."""

    def __init__(self, upkeep: Upkeep, spec: Spec, cores: list[int]) -> None:
        self.upkeep, self.spec, self.cores = upkeep, spec, cores
        self.step, self.batches = upkeep.state.workload.step, len(upkeep.state.workload.batches)
        self.steps_taken = self._steps_timed = 0
        self._usage: list[Usage] = []
        self._token_times: dict[float, TokenTimes] = {}
        """By the sample that they are part of."""

    def serve(self, channel: Channel, warm_step_ms: float) -> list[float]:
        """Returns the samples that count, which after turns are those that the launcher names."""
        samples: list[float] = []
        order = channel.ask("ready", step_ms=warm_step_ms * self.batches)
        while not order.get("stop"):
            taken = self._take(order)
            if self.upkeep.has_just_diverged():
                taken = self._take(order)
            samples += taken
            order = channel.ask("timed", samples_ms=taken, usage=self._usage[-1]._asdict()) or {"stop": True}
        return order.get("samples_ms") or samples[-self.spec.steps :]

    def _take(self, order: dict[str, Any]) -> list[float]:
        # Threads that wake wait for each other, which is no disturbance of the steps that count.
        self.steps_taken += len(
            time_steps(self.step, order.get("untimed", 0), math.inf, self.upkeep.before_step)
        )
        before = Usage.now(self.cores)
        if "steps" in order:
            taken = time_steps(self.step, order["steps"], math.inf, self.upkeep.before_step)
        else:
            taken = time_until_tight(self.step, self.spec, self.upkeep.before_step)
        self._usage.append(Usage.now(self.cores).since(before).of_the_worst_rank(self.cores))
        self.steps_taken += len(taken)
        self._steps_timed += len(taken)
        samples = [ms / self.batches for ms in taken]
        self._token_times.update(zip(reversed(samples), reversed(self.upkeep.state.workload.token_times())))
        return samples

    def describe(self, record: Record) -> None:
        if not record.samples_ms:
            return
        record.notes += [DIVERGES] * self.upkeep.diverges
        total = Usage._make(map(sum, zip(*self._usage)))
        record.metrics["step_ms_mean"] = long_run_mean(record.samples_ms)
        tokens = [self._token_times[ms] for ms in record.samples_ms if ms in self._token_times]
        for name, times in zip(TokenTimes._fields, zip(*tokens)):
            record.metrics[name] = statistics.median(times) or None
        record.metrics["page_faults_per_step"] = round(
            total.page_faults / self._steps_timed / self.batches, 1
        )
        if (
            KERNEL_SHARE * max(total.cpu_ms, total.wall_ms)
            < total.system_ms
            < DEAREST_FAULT_MS * total.page_faults
        ):
            record.notes.append(
                "page faults dominate its time: the step takes fresh memory from the system, "
                "so see page_faults_per_step, and reuse buffers or try another allocator"
            )
