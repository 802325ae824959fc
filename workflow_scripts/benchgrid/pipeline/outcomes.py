"""What earlier processes left, read once for a call. It keeps only what decides which jobs run."""

from dataclasses import replace
from typing import NamedTuple

from benchgrid.analysis.results import deciding_record, identity_of
from benchgrid.core.cell import Cell
from benchgrid.core.record import DamagedRecordError, Record
from benchgrid.core.record_parts import Launch
from benchgrid.core.run import Slot
from benchgrid.grid.plan import Planning
from benchgrid.pipeline.staleness import Staleness, is_failure
from benchgrid.timing.timed_model import TimedModel, by_model


class Outcome(NamedTuple):
    record: Record | None
    """Without its samples and other large parts."""
    identity: str | None = None
    changed: str = ""
    """What has changed since that record, or since one under another fingerprint."""
    damage: str = ""
    """The file that cannot be read."""


def without_large_parts(record: Record) -> Record:
    launch = Launch(conditions=record.launch.conditions, timed_as=record.launch.timed_as)
    record = replace(record, origin=replace(record.origin, spec=None), launch=launch)
    return replace(record, samples_ms=[], calls_ms=[], proofs={}, top_operators=None, profile=None)


class Outcomes:
    def __init__(self, planning: Planning, on_cluster: bool = False) -> None:
        self.planning, run = planning, planning.run
        self.staleness = Staleness(planning.axes.envs, on_cluster)
        specs = (planned.spec for planned in run.plan.cells if planned.spec)
        self.models = by_model(slot for spec in specs for slot in run.slots(spec))
        self._outcomes: dict[tuple[Cell, int], Outcome] = {}
        self._timed: dict[Cell, TimedModel] = {}

    def _read(self, slot: Slot) -> Outcome:
        try:
            record = slot.outcome()
        except DamagedRecordError as damaged:
            return Outcome(None, damage=str(damaged))
        if not record:
            return Outcome(None, changed=self.staleness.of_earlier_record(slot))
        changed = self.staleness.of_record(record, slot)
        return Outcome(without_large_parts(record), identity_of(record), changed)

    def of(self, slot: Slot) -> Outcome:
        if (key := (slot.spec.cell, slot.replicate)) not in self._outcomes:
            self._outcomes[key] = self._read(slot)
        return self._outcomes[key]

    def timed_model(self, slots: dict[Cell, list[Slot]]) -> TimedModel:
        """Of one of `models`."""
        if (first := next(iter(slots))) not in self._timed:
            self._timed[first] = TimedModel(slots, lambda slot: self.of(slot).record or Record("missing"))
        return self._timed[first]

    def _serves(self, slot: Slot) -> bool:
        record, _, changed, _ = self.of(slot)
        return bool(record and not changed and not is_failure(record, slot))

    def _to_be_replaced(self, slots: dict[Cell, list[Slot]]) -> list[Cell]:
        """By a call that measures, if no baseline expects a failure."""
        to_measure = [cell for cell, own in slots.items() if not all(map(self._serves, own))]
        is_timed = self.planning.run.plan.settings.measure == "time"
        return to_measure or (self.timed_model(slots).untimed if is_timed else [])

    def lasting_identities(self, measures: bool) -> dict[Cell, str | None]:
        """Of the records that the run will still have after this call."""
        identities = {}
        for slots in self.models:
            model, replaced = self.timed_model(slots), self._to_be_replaced(slots) if measures else []
            for cell in (cell for cell in slots if cell not in replaced):
                slot, record = deciding_record(model, cell)
                own = self.of(slot)
                identities[cell] = own.identity if record is own.record else identity_of(record)
        return identities
