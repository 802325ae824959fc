"""Times steps when the launcher says: all at once on a quiet host, or turn by turn."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchgrid.core.record import Record
from benchgrid.core.spec import Spec
from benchgrid.core.stats import long_run_mean
from benchgrid.worker.channel import Channel
from benchgrid.worker.models.decoding import TokenTimes
from benchgrid.worker.timing.calls import ClockedCalls
from benchgrid.worker.timing.steps import time_steps, time_until_tight
from benchgrid.worker.timing.upkeep import DIVERGES, Upkeep
from benchgrid.worker.timing.usage import Usage

# Faults dominate if the kernel took this share of the CPU time, and there were enough of them to explain it.
KERNEL_SHARE, DEAREST_FAULT_MS = 0.3, 0.02


class TimedStep(NamedTuple):
    sample_ms: float
    calls_ms: Sequence[float]
    """Only of a list of inputs."""
    tokens: TokenTimes | None


def steps_behind(samples_ms: list[float], timed: list[TimedStep]) -> list[TimedStep]:
    """The launcher names the samples that count in their order, and leaves out those of disturbed turns."""
    remaining = iter(timed)
    return [next(step for step in remaining if step.sample_ms == ms) for ms in samples_ms]


class Timer:
    """A step runs each batch once, and its sample is the mean of those calls."""

    def __init__(self, upkeep: Upkeep, spec: Spec, cores: list[int]) -> None:
        self.upkeep, self.spec, self.cores = upkeep, spec, cores
        workload = upkeep.state.workload
        self.batches = len(workload.batches)
        self._calls = ClockedCalls(workload) if self.batches > 1 else None
        self.step = self._calls.step if self._calls else workload.step
        self.steps_taken = 0
        self._usage: list[Usage] = []
        self._timed: list[TimedStep] = []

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
        samples = [ms / self.batches for ms in taken]
        # Both begin with the untimed steps.
        calls = self._calls.take_times() if self._calls else []
        tokens = self.upkeep.state.workload.token_times()
        self._timed += [
            TimedStep(samples[at], calls[at] if calls else (), tokens[at] if tokens else None)
            for at in range(-len(samples), 0)
        ]
        return samples

    def describe(self, record: Record) -> None:
        if not record.samples_ms:
            return
        if self.upkeep.diverges:
            record.notes.append(DIVERGES)
        total = Usage._make(map(sum, zip(*self._usage)))
        record.metrics["step_ms_mean"] = long_run_mean(record.samples_ms)
        counted = steps_behind(record.samples_ms, self._timed)
        record.calls_ms = [ms for step in counted for ms in step.calls_ms]
        tokens = [step.tokens for step in counted if step.tokens]
        for name, times in zip(TokenTimes._fields, zip(*tokens)):
            record.metrics[name] = statistics.median(times) or None
        record.metrics["page_faults_per_step"] = round(total.page_faults / len(self._timed) / self.batches, 1)
        if (
            KERNEL_SHARE * max(total.cpu_ms, total.wall_ms)
            < total.system_ms
            < DEAREST_FAULT_MS * total.page_faults
        ):
            record.notes.append(
                "page faults dominate its time: the step takes fresh memory from the system, "
                "so see page_faults_per_step, and reuse buffers or try another allocator"
            )
