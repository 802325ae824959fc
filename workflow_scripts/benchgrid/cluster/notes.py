"""The note, with the cause, for each cell of a job that Slurm ended."""

import re
from collections.abc import Iterator
from dataclasses import replace

from benchgrid.cluster.slurm import ENDINGS, Ending
from benchgrid.core.record import TRANSIENT_FAULT, Record
from benchgrid.core.record_parts import Loss
from benchgrid.core.run import Slot

KILLED = re.compile(r"killed by SIG(TERM|KILL)|the kernel killed")


def note_of(ending: Ending, reason: str, asked_mb: int, status: str | None = None) -> Record:
    too_little_mb = asked_mb if ending.status == "oom" else None
    return Record(status or ending.status, reason, lost=Loss(ending.transient, too_little_mb))


def may_pass_next_time(failure: Record) -> bool:
    return "the kernel killed" in failure.reason or bool(TRANSIENT_FAULT.search(failure.reason))


def notes_for(slots: list[Slot], job: str, ending: Ending, asked_mb: int) -> Iterator[tuple[Slot, Record]]:
    """The cells ran in their order. One that failed by itself gets no note."""
    by_slurm, cut_short = ending in ENDINGS.values(), False
    if ending == ENDINGS["CANCELLED"] and not any(slot.log.exists() for slot in slots):
        ending = Ending("missing", "was cancelled before it began")
    reason = f"Slurm job {job} {ending.words}"
    for slot in slots:
        outcome = slot.outcome_or_missing()
        if outcome.finished:
            continue
        if cut_short:
            waited = Ending("missing", "", ending.transient or ending.status == "timeout")
            yield slot, note_of(waited, f"{reason} before its turn", asked_mb)
        elif outcome.status == "missing" or (by_slurm and KILLED.search(outcome.reason)):
            size = f" at {asked_mb} MB" if ending.status == "oom" else ""
            yield slot, note_of(ending, reason + size, asked_mb)
            cut_short = ending.status != "missing"
        elif may_pass_next_time(outcome):
            yield slot, replace(outcome, lost=Loss(True, asked_mb if outcome.status == "oom" else None))
