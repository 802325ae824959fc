"""Measures one cell, and leaves its record or the note of its failure."""

import os
import platform
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from benchgrid.core.devices import usable_cores
from benchgrid.core.files import write_json
from benchgrid.core.host import cpu_name
from benchgrid.core.record import TRANSIENT_FAULT, Record
from benchgrid.core.record_parts import ProcessLimits
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.core.worker_task import WorkerTask
from benchgrid.launch.clocks import locked_clocks
from benchgrid.launch.conditions import (
    Conditions,
    LoadMonitor,
    advice,
    compiled_under_load,
    gpu_in_use,
    has_neighbours,
    wait_for_quiet,
)
from benchgrid.launch.environment import cores_for, own_variables
from benchgrid.launch.hardware import NoDeviceError, claim, concurrency_on
from benchgrid.launch.log import Log
from benchgrid.launch.process import Event, Worker
from benchgrid.launch.turns import Turns, wait_until

# A chip or a port can stay busy for a moment after the last cell has ended.
WAITS_S = (0, 2, 8)
DRAINING_S = 5


def with_retries(attempt: Callable[[], Record]) -> Record:
    """Tries again while the reason is a transient fault."""
    for wait_s in WAITS_S:
        time.sleep(wait_s)
        result = attempt()
        if not TRANSIENT_FAULT.search(result.reason):
            break
    return result


def worker_task(slot: Slot, scratch: Path) -> WorkerTask:
    return WorkerTask(slot.spec, cores_for(slot.spec), slot.root / slot.spec.reference, scratch, slot.dumps)


def publish(slot: Slot, record: Record, settings: Settings) -> Record:
    """Writes the slot's record or failure note. One that is published again keeps its time and host."""
    spec = slot.spec
    record = replace(
        record,
        cell=spec.cell,
        fingerprint=spec.fingerprint,
        replicate=slot.replicate,
        measure=spec.measure,
        extras=spec.extras,
        variables=spec.variables,
        ended=record.ended or datetime.now(UTC).isoformat(timespec="milliseconds"),
        host=record.host or {"name": os.uname().nodename, "cpu": cpu_name(), "system": platform.platform()},
        limits=ProcessLimits(settings.timeout, settings.memory_limit_mb),
        spec=spec.to_json(),
    )
    write_json(slot.record if record.finished else slot.failure, record.to_json())
    # A record of a lower level stays, but none may stand in for this failure.
    if record.finished:
        slot.failure.unlink(missing_ok=True)
    elif slot.outcome_or_missing().status != record.status:
        slot.record.unlink(missing_ok=True)
    return record


class CellProcess:
    """A cell's worker, with what the launcher adds to its record."""

    def __init__(
        self, slot: Slot, settings: Settings, turns: Turns, unit: str | None, shares_gpu: bool = False
    ) -> None:
        self.slot, self.settings, self.unit = slot, settings, unit
        self.shares_gpu = shares_gpu
        self.cores = cores_for(slot.spec)
        self.gpu = unit if slot.spec.cell.device == "cuda" else None
        self.conditions: Conditions = {"shares_gpu": True} if shares_gpu else {}
        self.notes: list[str] = []
        self.paired = False
        self.log = Log(slot.log)
        self.worker = Worker(self.log, turns, settings.timeout, settings.memory_limit_mb)

    @contextmanager
    def alive(self, check_gpu: bool = True) -> Iterator[None]:
        spec = self.slot.spec
        if spec.extras:
            shutil.rmtree(self.slot.dumps, ignore_errors=True)
            self.slot.dumps.mkdir(parents=True)
        if self.gpu and check_gpu and not self.shares_gpu:
            # Before we start, any use is another's. In a container, process ids would not tell.
            self.conditions["gpu_shared"] = gpu_in_use(self.gpu)
        with closing(self.log), self.worker:
            self.variables = own_variables(spec, self.worker.scratch, self.unit)
            self.worker.start(spec.python, worker_task(self.slot, self.worker.scratch), self.variables)
            yield

    def prepare(self) -> Event | None:
        """Waits until the worker is ready to be timed. None means that it has ended."""
        monitor = LoadMonitor(usable_cores(), self.worker.cpu_seconds)
        ready = self.worker.next_event()
        if ready:
            self.conditions["load_while_compiling"] = monitor.other_load()
            self.worker.phase, self.warm_step_ms = "being timed", ready["step_ms"]
        return ready

    def time(self, **limits: float) -> list[float] | None:
        self.worker.order(go=True, **limits)
        answer = self.worker.next_event()
        return answer["samples_ms"] if answer else None

    @contextmanager
    def steady_host(self) -> Iterator[None]:
        with self.worker.turns.alone(), ExitStack() as stack:
            if self.settings.lock_clocks:
                self.notes += stack.enter_context(locked_clocks(self.cores, self.gpu))
            yield

    def time_alone(self) -> None:
        with self.steady_host():
            if self.shares_gpu and (gpu := self.gpu):  # a stopped cell's queued kernels still run
                self.conditions["gpu_shared"] = not wait_until(lambda: not gpu_in_use(gpu), DRAINING_S)
            if has_neighbours(self.conditions):
                wait_for_quiet(self.cores)
            monitor = LoadMonitor(self.cores, self.worker.cpu_seconds, self.gpu)
            self.time()
            self.conditions |= monitor.read()

    def measure(self) -> Record:
        with self.alive():
            if self.prepare():
                self.time_alone()
            return self.finish()

    def finish(self) -> Record:
        self.worker.order(stop=True)
        result = self.worker.result()
        if result.finished and result.samples_ms:
            # In turns, noise is cancelled or shows in the interval.
            samples = [] if self.paired else result.samples_ms
            result.notes += [*self.notes, *advice(self.conditions, samples, self.slot.spec)]
            if compiled_under_load(self.conditions) and result.metrics.get("compile_s"):
                result.notes.append("compile_s was taken beside other work: use --cores 1 on an idle host")
        return replace(
            result,
            conditions=self.conditions,
            wall_s=round(self.worker.working_s, 2),
            phases_s={phase: round(seconds, 3) for phase, seconds in self.worker.phases_s.items()},
            cores=self.cores,
            environment=self.variables,
        )


def failure_to_start(slot: Slot, error: Exception) -> Record:
    with closing(Log(slot.log)) as log:
        log.say(str(error))
    return Record("error", str(error))


def measure_with_retries(
    slot: Slot, settings: Settings, turns: Turns, unit: str | None, shares_gpu: bool = False
) -> Record:
    return with_retries(lambda: CellProcess(slot, settings, turns, unit, shares_gpu).measure())


def measure_on_a_unit(slot: Slot, settings: Settings, concurrency: int) -> Record:
    with claim(slot.spec.cell.device, slot.spec.device_row, concurrency) as unit:
        return measure_with_retries(slot, settings, Turns(), unit, shares_gpu=concurrency > 1)


def measure_cell(slot: Slot, settings: Settings) -> Record:
    concurrency = concurrency_on(slot.spec.cell.device, settings)
    try:
        result = measure_on_a_unit(slot, settings, concurrency)
        if concurrency > 1 and result.status == "oom":  # its neighbours may have had the memory
            result = measure_on_a_unit(slot, settings, 1)
    except (NoDeviceError, FileNotFoundError) as error:
        result = failure_to_start(slot, error)
    return publish(slot, result, settings)
