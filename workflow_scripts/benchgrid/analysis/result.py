"""One cell's row, with the records that it was made from."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from benchgrid.core.cell import Cell
from benchgrid.core.record import Record, may_be_timed, outcome_word
from benchgrid.core.run import PlannedCell, Slot
from benchgrid.core.stats import Estimate
from benchgrid.timing.load import UnderLoad, sets_under_load
from benchgrid.timing.side import PROCESSES
from benchgrid.timing.timed_model import TimedModel

TERMS = {
    "hardware": "the hardware differs",
    "threads": "thread counts differ",
    "checksum": "weights or inputs differ",
}
OF_TIMED_PROCESSES = ("step_ms", "peak_mem_mb")
Row = dict[str, Any]


class Link(NamedTuple):
    """A cell's speed-up over its control, from their turns."""

    control: Cell
    speedup: Estimate
    by_process: list[float]
    """What each pair of their processes gave."""
    under_load: Sequence[UnderLoad] = ()

    @classmethod
    def of(cls, fields: Sequence[Any]) -> "Link":
        control, speedup, by_process, under_load = fields
        return cls(Cell(*control), Estimate(*speedup), by_process, [UnderLoad(*each) for each in under_load])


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
    model: TimedModel | None = None
    """With the rounds behind its times. None for a record of a released version, or of another tool."""
    link: Link | None = None
    withheld: str = ""
    """Why its turns gave no speed-up."""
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
    def unproven(self) -> list[str]:
        """What its proofs could not see."""
        return [proof.seen for proof in self.record.proofs.values() if proof.holds is None]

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
        """One for each replicate."""
        if self.model and metric in OF_TIMED_PROCESSES:
            return timed_values(self.model, self.cell, metric)[: len(self.replicates)]
        return cost_values(self.replicates, metric)

    def values_anew(self, metric: str) -> list[float]:
        """From the processes that were started because it looked worse than in a stored run."""
        if self.model and metric in OF_TIMED_PROCESSES:
            return timed_values(self.model, self.cell, metric)[len(self.replicates) :]
        return cost_values(self.rechecks, metric)


def timed_values(model: TimedModel, cell: Cell, metric: str) -> list[float]:
    """One for as many timed processes as a replicate has."""
    processes = model.times.processes(model.sides.get(cell, ""))
    values = list(
        filter(None, (each.usual_ms if metric == "step_ms" else each.peak_mem_mb for each in processes))
    )
    return [statistics.geometric_mean(values[at : at + PROCESSES]) for at in range(0, len(values), PROCESSES)]


def link_in(model: TimedModel, cell: Cell) -> Link | None:
    control = model.specs[cell].control
    if not (control and (ratio := model.ratio(control.cell, cell)) and ratio.paired):
        return None
    sides = model.sides[control.cell], model.sides[cell]
    return Link(
        control.cell, ratio.estimate, model.times.by_process(*sides), sets_under_load(model.times, *sides)
    )


def cost_values(records: list[Record], metric: str) -> list[float]:
    """One for each process."""
    if metric == "step_ms":
        # An imported record keeps the statistic of its own tool.
        return [each.step_ms or statistics.median(each.samples_ms) for each in records]
    return [value for each in records if (value := each.metrics.get(metric))]


def measured_since(slots: list[Slot], records: list[Record]) -> list[Record]:
    latest = max((record.ended for record in records), default="")
    return [
        each for each in map(Slot.outcome_or_missing, slots) if may_be_timed(each) and each.ended >= latest
    ]


def unequal_terms(one: Record, other: Record, terms: Iterable[str] = TERMS) -> str | None:
    name = next((name for name in terms if getattr(one, name) != getattr(other, name)), None)
    return name and f"{TERMS[name]} ({getattr(one, name)} and {getattr(other, name)})"
