"""Compiles and checks one cell, and leaves its record or the note of its failure."""

import os
import platform
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

from benchgrid.core.files import write_json
from benchgrid.core.host import cpu_name
from benchgrid.core.record import TRANSIENT_FAULT, Record, may_be_timed
from benchgrid.core.record_parts import ProcessLimits
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.launch import kept_code
from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.fork_servers import WorkerKind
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


def identified(slot: Slot, record: Record, settings: Settings) -> Record:
    """One that has its time and host keeps them."""
    spec = slot.spec
    return replace(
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


def publish(slot: Slot, record: Record, settings: Settings) -> Record:
    """Writes the slot's record or failure note."""
    record = identified(slot, record, settings)
    write_json(slot.record if record.finished else slot.failure, record.to_json())
    # A record of a lower level stays, but none may stand in for this failure.
    if record.finished:
        slot.failure.unlink(missing_ok=True)
    elif slot.outcome_or_missing().status != record.status:
        slot.record.unlink(missing_ok=True)
    return record


def failure_to_start(slot: Slot, error: Exception) -> Record:
    with closing(Log(slot.log)) as log:
        log.say(str(error))
    if isinstance(error, FileNotFoundError) and not shutil.which(slot.spec.python):
        return Record("missing", f"its env, {slot.spec.cell.env}, has no Python at {slot.spec.python}")
    return Record("error", str(error))


def measure_on_a_unit(slot: Slot, settings: Settings, concurrency: int) -> Record:
    spec = slot.spec

    def attempt() -> Record:
        cell = CellProcess(slot, settings, turns, unit, kind=WorkerKind.of(spec, generation=slot.replicate))
        with cell.alive():
            record = identified(slot, cell.check(shares_gpu=concurrency > 1), settings)
            if spec.measure == "time" and spec.backend.compiles and may_be_timed(record):
                kept_code.keep(cell.worker.scratch, record)
        return record

    with (
        claim(spec.cell.device, spec.device_row, concurrency, spec.variant.devices) as unit,
        closing(Turns()) as turns,
    ):
        return with_retries(attempt)


def measure_cell(slot: Slot, settings: Settings) -> Record:
    concurrency = concurrency_on(slot.spec.cell.device, settings) if slot.spec.variant.devices == 1 else 1
    try:
        result = measure_on_a_unit(slot, settings, concurrency)
        if concurrency > 1 and result.status == "oom":  # its neighbours may have had the memory
            result = measure_on_a_unit(slot, settings, 1)
    except (NoDeviceError, FileNotFoundError) as error:
        result = failure_to_start(slot, error)
    return publish(slot, result, settings)
