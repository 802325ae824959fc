"""One cell's row, with what its verdicts and its part of the page are made from."""

import statistics
from array import array
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

from pydantic import InstanceOf, PlainSerializer, PlainValidator

from benchgrid.core.cell import Cell
from benchgrid.core.metrics import Row
from benchgrid.core.record import Record, may_be_timed, outcome_word
from benchgrid.core.record_parts import Launch
from benchgrid.core.run import PlannedCell, Slot
from benchgrid.core.serving import Served
from benchgrid.core.stats import Estimate
from benchgrid.core.typed_json import Json
from benchgrid.timing.load import UnderLoad, sets_under_load
from benchgrid.timing.side import PROCESSES
from benchgrid.timing.timed_model import TimedModel

TERMS = {
    "hardware": "the hardware differs",
    "threads": "thread counts differ",
    "checksum": "weights or inputs differ",
}
OF_TIMED_PROCESSES = ("step_ms", "peak_mem_mb")
# Of a cell's timed steps, the page shows so many.
MOST_SHOWN = 200
# In a stage's file, such a field is only a cell. Whoever reads the file has a mapping from that to the value.
BY_CELL = (
    PlainValidator(lambda cell, info: info.context[Cell(*cell)]),
    PlainSerializer(lambda value: list(value.cell)),
)


class Link(NamedTuple):
    """A cell's speed-up over its control, from their turns."""

    control: Cell
    speedup: Estimate
    by_process: list[float]
    """What each pair of their processes gave."""
    under_load: Sequence[UnderLoad] = ()


@dataclass
class Result:
    planned: Annotated[PlannedCell, *BY_CELL]
    row: Row
    record: Record
    """The replicate that decided the status."""
    replicates: list[Record] = field(default_factory=list)
    """Those whose times count."""
    notes: list[str] = field(default_factory=list)
    identity: str | None = None
    """Of that record, by which a history knows it again."""
    context: Json = field(default_factory=dict)
    """What may explain a change, as a baseline keeps it."""
    measured_because: str = ""
    before: Json = field(default_factory=dict)
    """Its figures before it was last measured again."""
    reference: str | None = None
    """The folder of eager's answers, if the run checks any."""
    in_rounds: bool = False
    """False for a record of a released version, or of another tool."""
    model: InstanceOf[TimedModel] | None = None
    """With those rounds."""
    costs: dict[str, list[float]] = field(default_factory=dict)
    """By metric, a value for each replicate."""
    costs_anew: dict[str, list[float]] = field(default_factory=dict)
    """From the processes that were started because it looked worse than in a stored run."""
    latency_ms: float | None = None
    """With too few calls for a percentile, any of them may be the tail, so the slowest counts."""
    eager_token_ms: dict[str, float] = field(default_factory=dict)
    """Of a decoder: eager's token times in the same rounds, by their columns."""
    shown_samples: str = ""
    """Once it is condensed: some of its timed steps, as base64 of 32-bit floats."""
    link: Link | None = None
    withheld: str = ""
    """Why its turns gave no speed-up."""
    speedup_is_paired: bool = False
    served: list[Served] = field(default_factory=list)
    """Its deployments that were put under load."""
    standing: Estimate | None = None
    """Its speed-up over a cell that all variants and envs of its precision share."""

    @property
    def cell(self) -> Cell:
        return self.planned.cell

    @property
    def sound(self) -> bool:
        return self.row.status == "ok" and self.row.accuracy in (None, "pass")

    @property
    def unproven(self) -> list[str]:
        """What its proofs could not see."""
        return [proof.seen for proof in self.record.proofs.values() if proof.holds is None]

    @property
    def outcome(self) -> str:
        """One word for it."""
        return outcome_word(self.row.status, self.row.accuracy)

    @property
    def table_row(self) -> Json:
        key = {**self.cell._asdict(), "batch_size": self.cell.batch_size or None}
        return {**key, **vars(self.row), "notes": " | ".join(self.notes) or None}

    @property
    def cost_ms(self) -> float:
        """Of a step in a long run. An older or imported record has only its usual step."""
        return self.row.step_ms_mean or self.row.step_ms or 0

    def condense(self) -> None:
        """Lets go of all that only its own model's figures needed, which is most of its records."""
        record = self.record
        samples = [ms for each in self.replicates or [record] for ms in each.samples_ms]
        self.shown_samples = b64encode(array("f", samples[:: -(-len(samples) // MOST_SHOWN) or 1])).decode()
        self.model, self.replicates = None, list(map(terms_only, self.replicates))
        self.record = replace(
            record,
            samples_ms=[],
            calls_ms=record.calls_ms[-max(MOST_SHOWN, record.batches or 1) :],
            metrics={},
            code=None,
            origin=replace(record.origin, cell=None, host=None, limits=None, spec=None),
            launch=Launch(wall_s=record.launch.wall_s),
        )


def terms_only(record: Record) -> Record:
    """What says whether its costs can be compared with another's."""
    seen = record.launch.conditions or {}
    load: Json = {name: seen[name] for name in ("load_while_compiling", "shares_gpu") if name in seen}
    return Record(
        record.status, hardware=record.hardware, threads=record.threads, launch=Launch(conditions=load)
    )


# For a field that names a result.
NamedResult = Annotated[Result, *BY_CELL]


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
        own = [each.imported.step_ms if each.imported else None for each in records]
        return [ms or statistics.median(each.samples_ms) for ms, each in zip(own, records, strict=True)]
    return [value for each in records if (value := each.metrics.get(metric))]


def measured_since(slots: list[Slot], records: list[Record]) -> list[Record]:
    latest = max((record.origin.ended for record in records), default="")
    outcomes = map(Slot.outcome_or_missing, slots)
    return [each for each in outcomes if may_be_timed(each) and each.origin.ended >= latest]


def unequal_terms(one: Any, other: Any, terms: Iterable[str] = TERMS) -> str | None:
    """Of two records, or of whatever else has those terms."""
    name = next((name for name in terms if getattr(one, name) != getattr(other, name)), None)
    return name and f"{TERMS[name]} ({getattr(one, name)} and {getattr(other, name)})"
