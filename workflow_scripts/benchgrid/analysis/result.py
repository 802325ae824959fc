"""One cell's row, with the records that it was made from."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from benchgrid.core.cell import Cell
from benchgrid.core.record import Record, outcome_word, times_count
from benchgrid.core.run import PlannedCell, Slot
from benchgrid.core.stats import Estimate
from benchgrid.launch import intervals

TERMS = {
    "hardware": "the hardware differs",
    "threads": "thread counts differ",
    "checksum": "weights or inputs differ",
}
Row = dict[str, Any]


class Link(NamedTuple):
    """A cell's speed-up over its control, from their turns."""

    control: Cell
    speedup: Estimate


@dataclass
class Result:
    planned: PlannedCell
    row: Row
    record: Record
    """The replicate that decided the status."""
    replicates: list[Record] = field(default_factory=list)
    """Those whose times count."""
    notes: list[str] = field(default_factory=list)
    recheck_slots: list[Slot] = field(default_factory=list)
    link: Link | None = None
    speedup_is_paired: bool = False
    standing: Estimate | None = None
    """Its speed-up over a cell that all variants and envs of its precision share."""

    @cached_property
    def rechecks(self) -> list[Record]:
        return measured_since(self.recheck_slots, self.replicates)

    @property
    def cell(self) -> Cell:
        return self.planned.cell

    @property
    def sound(self) -> bool:
        return self.row["status"] == "ok" and self.row.get("accuracy") in (None, "pass")

    @property
    def outcome(self) -> str:
        """One word for it."""
        return outcome_word(self.row["status"], self.row.get("accuracy"))

    @property
    def measured_because(self) -> str:
        reason: str = (self.record.spec or {}).get("measured_because", "")
        return reason

    @property
    def table_row(self) -> Row:
        return {**self.row, "notes": " | ".join(self.notes) or None}

    @property
    def withheld(self) -> str:
        """Why its turns gave no speed-up."""
        reasons = (each.pairing.withheld for each in self.replicates if each.pairing and not self.link)
        return next(filter(None, reasons), "")

    @property
    def costs_ms(self) -> list[float]:
        """Each process's step in a long run. An older or imported record has only its usual step."""
        return self.values("step_ms_mean") or self.values("step_ms")

    @property
    def cost_ms(self) -> float:
        cost: float = self.row.get("step_ms_mean") or self.row["step_ms"]
        return cost

    @property
    def calls_ms(self) -> list[float]:
        """Every timed call of every replicate. There are none if an older record kept only a list's means."""
        calls = [each.calls_ms if (each.batches or 1) > 1 else each.samples_ms for each in self.replicates]
        return [ms for own in calls for ms in own] if all(calls) else []

    @property
    def latency_ms(self) -> float | None:
        """With too few calls for a percentile, any of them may be the tail, so the slowest counts."""
        return self.row.get("step_ms_p95") or max(self.calls_ms, default=None)

    def values(self, metric: str) -> list[float]:
        return cost_values(self.replicates, metric)


def cost_values(records: list[Record], metric: str) -> list[float]:
    """One for each process."""
    if metric == "step_ms":
        # An imported record keeps the statistic of its own tool.
        return [each.step_ms or statistics.median(each.samples_ms) for each in records]
    return [value for each in records if (value := each.metrics.get(metric))]


def measured_since(slots: list[Slot], records: list[Record]) -> list[Record]:
    latest = max((record.ended for record in records), default="")
    return [
        each for each in map(Slot.outcome_or_missing, slots) if times_count(each) and each.ended >= latest
    ]


def unequal_terms(one: Record, other: Record, terms: Iterable[str] = TERMS) -> str | None:
    name = next((name for name in terms if getattr(one, name) != getattr(other, name)), None)
    return name and f"{TERMS[name]} ({getattr(one, name)} and {getattr(other, name)})"


def link_of(records: list[Record]) -> Link | None:
    """From those of a cell's processes that took turns with the same control."""
    pairings = [each.pairing for each in records if each.pairing and each.pairing.speedup]
    alike = [
        Estimate(*each.speedup)
        for each in pairings
        if each.fingerprint == pairings[0].fingerprint and each.speedup
    ]
    return Link(Cell.of(pairings[0].cell), intervals.pooled(alike)) if alike else None
