"""Whether what a process left still serves. Snakemake cannot tell that from a file's name and time."""

from benchgrid.baselines.table import Baseline
from benchgrid.core.record import Record
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.core.spec import includes


def is_failure(record: Record, slot: Slot) -> bool:
    """A cell whose reference failed was never judged, so it is tried again like one that failed."""
    unjudged = includes(slot.spec.measure, "accuracy") and record.accuracy and record.accuracy.retry
    return not record.finished or bool(unjudged)


def is_expected(record: Record, slot: Slot, baseline: Baseline | None, settings: Settings) -> bool:
    """Whether the baseline expects this failure, under the limits that are now in force."""
    expected = (baseline.expects(slot.spec.cell) if baseline else None) or {}
    if record.lost or record.found_the_disk_full:
        return False
    if record.finished:
        return bool(record.accuracy and expected.get("accuracy") == record.accuracy.verdict)
    limit = {"timeout": "timeout", "oom": "memory_limit_mb"}.get(record.status)
    same_limit = not limit or getattr(record.limits, limit, None) == getattr(settings, limit)
    return expected.get("status") == record.status and same_limit
