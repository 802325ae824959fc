"""Stores what became of a process: its record, or the note of its failure."""

import os
import platform
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from benchgrid.core.files import write_json
from benchgrid.core.host import cpu_name
from benchgrid.core.record import DamagedRecordError, Record
from benchgrid.core.record_file import read_record
from benchgrid.core.record_parts import Origin, ProcessLimits
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings


def origin_of(slot: Slot, settings: Settings) -> Origin:
    """Of a process that ends here and now."""
    spec = slot.spec
    return Origin(
        spec.cell,
        spec.fingerprint,
        slot.replicate,
        spec.measure,
        spec.extras,
        spec.variables,
        ended=datetime.now(UTC).isoformat(timespec="milliseconds"),
        host={"name": os.uname().nodename, "cpu": cpu_name(), "system": platform.platform()},
        limits=ProcessLimits(settings.timeout, settings.memory_limit_mb),
        spec=spec.to_json(),
    )


def clear_outcome(slot: Slot) -> None:
    """Nothing older may answer for a process that dies. A record of a lower level does not, and stays."""
    slot.failure.unlink(missing_ok=True)
    with suppress(DamagedRecordError):
        if (record := read_record(slot.record)) and not slot.is_served_by(record):
            return
    slot.record.unlink(missing_ok=True)


def publish(slot: Slot, record: Record, settings: Settings) -> Record:
    if not record.origin.cell:  # no process left it
        record = replace(record, origin=origin_of(slot, settings))
    if not record.finished:
        clear_outcome(slot)
    write_json(slot.record if record.finished else slot.failure, record.to_json())
    if record.finished:
        slot.failure.unlink(missing_ok=True)
    return record
