"""Compiles and checks one cell, and leaves its record or the note of its failure."""

import shutil
import time
from collections.abc import Callable
from contextlib import closing

from benchgrid.core.record import TRANSIENT_FAULT, Record, may_be_timed
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.launch import kept_code
from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.fork_servers import WorkerKind
from benchgrid.launch.hardware import NoDeviceError, claim, concurrency_on
from benchgrid.launch.log import Log
from benchgrid.launch.outcome import publish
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
            record = cell.check(shares_gpu=concurrency > 1)
            if (
                (spec.measure == "time" or spec.may_be_served)
                and not spec.is_plain_eager
                and may_be_timed(record)
            ):
                kept_code.keep(cell.worker.scratch, record)
            kept_code.keep_for_serving(cell.worker.scratch, record)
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
