"""Times steps turn by turn, as the launcher says."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from benchgrid.core.record import Record
from benchgrid.core.spec import Spec
from benchgrid.worker.channel import Channel
from benchgrid.worker.timing.calls import ClockedCalls
from benchgrid.worker.timing.series import Series
from benchgrid.worker.timing.steps import timed_turn
from benchgrid.worker.timing.upkeep import DIVERGES
from benchgrid.worker.timing.usage import Usage

# Faults dominate if the kernel took this share of the CPU time, and there were enough of them to explain it.
KERNEL_SHARE, DEAREST_FAULT_MS = 0.3, 0.02


class TimedStep(NamedTuple):
    sample_ms: float
    calls_ms: Sequence[float]
    """Only of a list of inputs."""
    metrics: dict[str, float]
    """The workload's own."""


class Timer:
    """A step runs each batch once, and its sample is the mean of those calls."""

    def __init__(self, series: Series, spec: Spec, cores: list[int]) -> None:
        self.series, self.upkeep, self.spec, self.cores = series, series.upkeep, spec, cores
        workload = self.upkeep.state.workload
        self.batches = len(workload.batches)
        calls = self._calls = ClockedCalls(workload) if self.batches > 1 else None
        self.step = (lambda: calls.step(bool(series.checking))) if calls else workload.step
        self.steps_taken = 0
        self._turns: list[tuple[Usage, list[TimedStep]]] = []

    def serve(self, channel: Channel, warm_step_ms: float, once_alone: Callable[[], None]) -> None:
        """Keeps the turns that the launcher names when it says stop. With no launcher there is one turn."""
        order = channel.ask("ready", step_ms=warm_step_ms * self.batches)
        if not order.get("stop"):
            once_alone()
        if not order:
            self._take_turn(steps=self.spec.steps, untimed=0, budget_s=self.spec.budget_s)
        while order and not order.get("stop"):
            usage, steps = self._take_turn(**order)
            samples = [step.sample_ms for step in steps]
            order = channel.ask("timed", samples_ms=samples, calls=self.batches, usage=usage._asdict())
        if order:
            self._turns = [self._turns[number] for number in order.get("turns", [])]

    def _take_turn(self, **order: Any) -> tuple[Usage, list[TimedStep]]:
        while not (turn := self.series.attempt(lambda: self._take(**order))):
            pass
        if self.upkeep.has_just_diverged():
            return self._take_turn(**order)
        self._turns.append(turn)
        return turn

    def _take(self, is_probe: bool = False, **order: Any) -> tuple[Usage, list[TimedStep]]:
        if not is_probe:
            self.series.begin_turn(order["steps"], order["untimed"])
        self.series.own_page_faults = 0
        taken, usage = timed_turn(self.step, self.series, self.cores, **order)
        usage = usage._replace(page_faults=max(usage.page_faults - self.series.own_page_faults, 0))
        usage = usage.of_the_worst_rank(self.cores)
        self.steps_taken += order["untimed"] + len(taken)
        # Both begin with the untimed steps.
        calls = self._calls.take_times() if self._calls else []
        metrics = self.upkeep.state.workload.take_step_metrics()
        return usage, [
            TimedStep(taken[at] / self.batches, calls[at] if calls else (), metrics[at] if metrics else {})
            for at in range(-len(taken), 0)
        ]

    def describe(self, record: Record) -> None:
        if not self._turns:
            return
        if self.upkeep.diverges:
            record.notes.append(DIVERGES)
        total = Usage._make(map(sum, zip(*(usage for usage, _ in self._turns))))
        counted = [step for _, steps in self._turns for step in steps]
        record.samples_ms = [step.sample_ms for step in counted]
        record.calls_ms = [ms for step in counted for ms in step.calls_ms]
        shares = {}
        for name in counted[0].metrics:
            record.metrics[name] = statistics.median(step.metrics[name] for step in counted) or None
            shares[name] = [
                statistics.median(step.metrics[name] / step.sample_ms for step in steps)
                for _, steps in self._turns
                if steps
            ]
        record.shares_by_turn = shares or None
        record.metrics["page_faults_per_step"] = round(total.page_faults / len(counted) / self.batches, 1)
        dominant_ms = KERNEL_SHARE * max(total.cpu_ms, total.wall_ms)
        if dominant_ms < total.system_ms < DEAREST_FAULT_MS * total.page_faults:
            record.notes.append(
                "page faults dominate its time: the step takes fresh memory from the system, "
                "so see page_faults_per_step, and reuse buffers or try another allocator"
            )
