"""The cells of one model and mode, with their records and the times that the stored rounds give them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from benchgrid.core.cell import Cell
from benchgrid.core.record import Record, may_be_timed
from benchgrid.core.rounds import ProcessTimes, read_sets
from benchgrid.core.run import Slot
from benchgrid.timing.model_times import ModelTimes, Ratio

NOT_TIMED = "it was checked, but not timed"


def by_model(slots: Iterable[Slot]) -> list[dict[Cell, list[Slot]]]:
    """For each model and mode, its cells' slots."""
    models: dict[tuple[str, str], dict[Cell, list[Slot]]] = defaultdict(lambda: defaultdict(list))
    for slot in slots:
        models[slot.spec.cell.model, slot.spec.cell.mode][slot.spec.cell].append(slot)
    return list(map(dict, models.values()))


class TimedModel:
    def __init__(
        self, slots: Mapping[Cell, list[Slot]], record_of: Callable[[Slot], Record] = Slot.outcome_or_missing
    ) -> None:
        self.slots, first = slots, next(iter(slots.values()))[0]
        self.records = {cell: list(map(record_of, own)) for cell, own in slots.items()}
        self.specs = {cell: own[0].spec for cell, own in slots.items()}
        self.sound = [cell for cell in slots if all(map(may_be_timed, self.records[cell]))]
        """Those that may be timed."""
        self.controls = {
            control.cell: control
            for control in (self.specs[cell].control for cell in self.sound)
            if control and control.cell not in slots
        }
        """Those that are not in the grid, and so have no record."""
        names = {cell: {each.launch.timed_as for each in self.records[cell]} for cell in self.sound}
        self.sides = {cell: own.pop() for cell, own in names.items() if len(own) == 1 and all(own)}
        named = set(self.sides.values())
        stored = read_sets(first.root, first.spec.cell).values() if named else []
        sets = [each for each in stored if any(times.side in named for times in each.processes)]
        self.times = ModelTimes(sets)
        self._latest: dict[str, ProcessTimes] = {}
        for times in (times for each in self.times.sets for times in each.processes):
            # Why it was withheld is kept, though a later process had no such trouble.
            if times.withheld or not self._latest.get(times.side, times).withheld:
                self._latest[times.side] = times
        self.sides = {cell: side for cell, side in self.sides.items() if side in self._latest}
        for cell, control in self.controls.items():
            if found := [
                side for side, each in self._latest.items() if each.fingerprint == control.fingerprint
            ]:
                self.sides[cell] = max(found, key=lambda side: len(self.times.processes(side)))

    def has_times(self, cell: Cell) -> bool:
        return self.sides.get(cell) in self.times and not self.failure_of_control(cell)

    def process_of(self, cell: Cell) -> ProcessTimes | None:
        return self._latest.get(self.sides.get(cell, ""))

    def failure_of_control(self, cell: Cell) -> str:
        """Of one that is not in the grid."""
        times = self.process_of(cell) if cell in self.controls else None
        return times.withheld if times and not times.busy else ""

    def ratio(self, above: Cell, below: Cell) -> Ratio | None:
        """Of their times."""
        both = self.has_times(above) and self.has_times(below)
        return self.times.ratio(self.sides[above], self.sides[below]) if both else None

    def shared_sets(self, one: Cell, other: Cell) -> list[tuple[ProcessTimes, ProcessTimes]]:
        return self.times.in_shared_sets(self.sides.get(one, ""), self.sides.get(other, ""))

    @cached_property
    def _most_linked(self) -> list[str]:
        linked = Counter(
            tuple(self.times.linked[self.sides[cell]]) for cell in self.sound if self.has_times(cell)
        )
        return list(linked.most_common(1)[0][0]) if linked else []

    def why_untimed(self, cell: Cell) -> str:
        """Of a sound cell. Empty if its times serve."""
        control = self.specs[cell].control
        if cell not in self.sides:
            return (
                "its rounds are lost or damaged"
                if any(each.launch.timed_as for each in self.records[cell])
                else NOT_TIMED
            )
        if not self.has_times(cell):
            return "its speed-up was withheld, for a busy host"
        if self.sides[cell] not in self._most_linked:
            return "it was not timed with the other cells"
        if control and control.cell in self.controls and not self.failure_of_control(control.cell):
            return "" if self.ratio(cell, control.cell) else "it was not timed with its control"
        return ""

    @property
    def untimed(self) -> list[Cell]:
        return list(filter(self.why_untimed, self.sound))

    @property
    def leader(self) -> Cell | None:
        """Of those whose times serve, the one with the most throughput."""
        timed = [cell for cell in self.sound if not self.why_untimed(cell)]
        return min(
            timed,
            key=lambda cell: self.times.mean_ms(self.sides[cell]) / (cell.batch_size or 1),
            default=None,
        )
