"""Whether what a process left still serves. Snakemake cannot tell that from a file's name and time."""

from benchgrid.baselines.table import Baseline
from benchgrid.core.record import FINISHED, Record
from benchgrid.core.run import Slot
from benchgrid.core.spec import includes


def is_failure(record: Record, slot: Slot) -> bool:
    """A cell whose reference failed was never judged, so it is tried again like one that failed."""
    unjudged = includes(slot.spec.measure, "accuracy") and record.get("accuracy", {}).get("retry")
    return record["status"] not in FINISHED or bool(unjudged)


def is_expected(record: Record, slot: Slot, baseline: Baseline | None, settings: dict) -> bool:
    """Whether the baseline expects this failure, under the limits that are now in force."""
    expected = (baseline.expects(slot.spec.cell) if baseline else None) or {}
    if record.get("lost"):
        return False
    if record["status"] in FINISHED:
        return expected.get("accuracy") == record["accuracy"]["verdict"]
    limit = {"timeout": "timeout", "oom": "memory_limit_mb"}.get(record["status"])
    return expected.get("status") == record["status"] and (
        not limit or record["limits"][limit] == settings[limit]
    )
