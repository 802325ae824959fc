"""Measures one cell, and leaves its record or the note of its failure."""

import os
import platform
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

from benchgrid.core.files import write_json
from benchgrid.core.host import cpu_name
from benchgrid.core.record import TRANSIENT_FAULT, Record, times_count
from benchgrid.core.record_parts import ProcessLimits
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.control import NO_MEMORY, Control
from benchgrid.launch.hardware import NoDeviceError, claim, concurrency_on
from benchgrid.launch.log import Log
from benchgrid.launch.turns import Turns

# A chip or a port can stay busy for a moment after the last cell has ended.
WAITS_S = (0, 2, 8)


def with_retries(attempt: Callable[[], Record]) -> Record:
    """Tries again while the reason is a transient fault."""
    for wait_s in WAITS_S:
        time.sleep(wait_s)
        result = attempt()
        if not TRANSIENT_FAULT.search(result.reason):
            break
    return result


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


def measure_once(cell: CellProcess, obstacle: str = "") -> tuple[Record, bool]:
    """The record, and whether a control was alive beside the cell."""
    with cell.alive(), Control(cell, obstacle) as control:
        control.build_beside_the_cell()
        if cell.prepare():
            control.time_the_cell()
        return control.add_to(cell.finish()), control.process is not None


def failure_to_start(slot: Slot, error: Exception) -> Record:
    with closing(Log(slot.log)) as log:
        log.say(str(error))
    return Record("error", str(error))


def measure_with_retries(
    slot: Slot,
    settings: Settings,
    turns: Turns,
    unit: str | None,
    shares_gpu: bool = False,
    may_fork: bool = False,
) -> Record:
    def measure(watched: bool) -> tuple[Record, bool]:
        cell = CellProcess(slot, settings, turns, unit, shares_gpu, may_fork=may_fork, watched=watched)
        record, had_company = measure_once(cell)
        if had_company and record.status == "oom" and "memory_limit_mb" not in record.reason:
            cell = CellProcess(slot, settings, turns, unit, shares_gpu, watched=watched)
            record, _ = measure_once(cell, NO_MEMORY)
        return record, cell.met_the_watcher

    def attempt() -> Record:
        record, met_the_watcher = measure(watched=True)
        if met_the_watcher and times_count(record):
            return replace(measure(watched=False)[0], dependencies=record.dependencies)
        return record

    return with_retries(attempt)


def measure_on_a_unit(slot: Slot, settings: Settings, concurrency: int) -> Record:
    with claim(slot.spec.cell.device, slot.spec.device_row, concurrency, slot.spec.most_devices) as unit:
        return measure_with_retries(slot, settings, Turns(), unit, shares_gpu=concurrency > 1, may_fork=True)


def measure_cell(slot: Slot, settings: Settings) -> Record:
    concurrency = concurrency_on(slot.spec.cell.device, settings) if slot.spec.most_devices == 1 else 1
    try:
        result = measure_on_a_unit(slot, settings, concurrency)
        if concurrency > 1 and result.status == "oom":  # its neighbours may have had the memory
            result = measure_on_a_unit(slot, settings, 1)
    except (NoDeviceError, FileNotFoundError) as error:
        result = failure_to_start(slot, error)
    return publish(slot, result, settings)
