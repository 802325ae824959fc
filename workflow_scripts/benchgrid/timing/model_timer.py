"""Decides which of a model's cells take turns together, in how many sets, and for how long."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from benchgrid.core import stats
from benchgrid.core.cell import BASE_VARIANT, Cell
from benchgrid.core.record import DamagedRecordError, Record, may_be_timed
from benchgrid.core.record_file import read_record
from benchgrid.core.rounds import read_sets
from benchgrid.core.run import Slot
from benchgrid.launch.hardware import first_gpu
from benchgrid.timing.model_times import FEWEST_SETS
from benchgrid.timing.participant import Allowance, Goal
from benchgrid.timing.process_set import ProcessSets
from benchgrid.timing.room import fit_in, free_memory, need_of, serves_one_process
from benchgrid.timing.side import PROCESSES, Side
from benchgrid.timing.timed_model import TimedModel

# Whole processes that follow each other cancel less of the host's drift.
FEWEST_ALTERNATIONS = 4
# For a pair of `compare`. Each set may take its share of the budget, of which warm steps take about a third.
MOST_SETS, TIMED_SHARE, MOST_COMPARED_STEPS = 16, 2 / 3, 2500


def was_crowded_out(record: Record) -> bool:
    return record.status == "oom" and "memory_limit_mb" not in record.reason


class TooLittleMemoryError(Exception):
    pass


class ModelTimer:
    def __init__(self, model: TimedModel, sets: ProcessSets, granted_mb: int | None = None) -> None:
        self.model, self.sets, self.settings, self.granted_mb = model, sets, sets.settings, granted_mb
        first = next(iter(model.slots.values()))[0]
        self.root = first.root
        self.gpu = first_gpu(first.spec.device_row, sets.unit)
        alternates = bool(self.settings.compare) and self.settings.alternate == "processes"
        self.most_alive = 1 if alternates or serves_one_process(first.spec, self.gpu) else math.inf
        self.taken = 0

    def _side(self, cell: Cell, is_new: bool = False) -> Side:
        model = self.model
        if control := model.controls.get(cell):
            name = model.sides[cell] if model.has_times(cell) else os.urandom(8).hex()
            return Side(name, [Slot(self.root, control, 1)], [], is_control=True)
        name = os.urandom(8).hex() if is_new else model.sides[cell]
        return Side(name, model.slots[cell], model.records[cell], is_new=is_new)

    def _fit(self, sides: Sequence[Side]) -> int:
        """How many of them, from the first on, can be alive together."""
        # A control that has not run yet needs about what a cell of its own does.
        peers = {each.spec.control.cell: each.checked for each in sides if each.spec.control}
        needs = [
            need_of(each.spec, next(iter(each.checked or peers.get(each.cell, [])), None)) for each in sides
        ]
        room = free_memory(self.gpu, self.granted_mb)
        most = int(min(len(sides), self.most_alive))
        return next((size for size in range(most, 0, -1) if fit_in(needs[:size], room)), 0)

    def _allowance(self, side: Side, number: int) -> Allowance:
        spec, settings = side.spec, self.settings
        if settings.compare:
            return Allowance(MOST_COMPARED_STEPS, TIMED_SHARE * settings.compare_budget / MOST_SETS / 2)
        # A replicate's first process takes the odd step.
        steps = (spec.steps + (number <= settings.replicates)) // PROCESSES

        def samples_wanted(samples_ms: Sequence[float]) -> float:
            return stats.samples_wanted(samples_ms, spec.steps, spec.budget_s, spec.replicates) / PROCESSES

        # A speed-up has the errors of two cells, and is the mean of two sets. Those two factors cancel.
        goal = Goal(spec.uncertainty, side.cell.batch_size or 1, samples_wanted) if spec.uncertainty else None
        return Allowance(max(steps, 1), spec.budget_s / PROCESSES, goal)

    def _take_set(self, sides: Sequence[Side], number: int, together: bool) -> None:
        entries = [each.entry(number, self._allowance(each, number)) for each in sides]
        taken, records = (self.sets.together if together else self.sets.one_at_a_time)(entries, number)
        crowded = [each for each in zip(sides, entries, records, strict=True) if was_crowded_out(each[2])]
        if together and len(sides) > 1 and crowded:
            side, entry, _ = crowded[0]
            (alone,) = self.sets.together([entry], number)[1]
            if may_be_timed(alone):
                self.most_alive = (len(sides) + 1) // 2
            else:
                side.add(alone, is_calm=False)
            raise TooLittleMemoryError
        self.taken += 1
        replace(taken, number=self.taken).save(self.root)
        for side, times, record in zip(sides, taken.processes, records, strict=True):
            side.add(record, bool(times.usual_ms))

    def _time_group(self, sides: list[Side], together: bool) -> None:
        planned = max(
            PROCESSES * self.settings.replicates, 0 if together or len(sides) == 1 else FEWEST_ALTERNATIONS
        )
        before = {each: len(each.calm) for each in sides}
        for number in range(1, planned + 2):
            alive = [each for each in sides if not each.failure]
            # One set more makes up for one that other work has spoilt.
            is_short = any(len(each.calm) - before[each] == FEWEST_SETS - 1 for each in alive)
            is_pointless = not alive or (len(alive) < len(sides) and all(each.is_control for each in alive))
            if is_pointless or (number > planned and not is_short):
                return
            self._take_set(alive, number, together)

    def _in_order(self, cells: Sequence[Cell]) -> list[Side]:
        """The control of all first, then the leader, and each other control right before its cells."""
        model, leader = self.model, self.model.leader
        control_of = {cell: spec.control.cell for cell, spec in model.specs.items() if spec.control}
        usable = {*model.sound, *model.controls}
        controls = [control_of[cell] for cell in cells if control_of.get(cell) in usable]
        wanted = list(dict.fromkeys([*controls, *cells]))

        def place(cell: Cell) -> tuple[object, ...]:
            own = cell if cell.backend == self.settings.speedup_over else control_of.get(cell, cell)
            is_plain = (own.precision, own.plain_variant) == ("fp32", BASE_VARIANT)
            return own.batch_size, not is_plain, own, own != cell

        ordered = sorted(wanted, key=place)
        if leader and leader not in cells:
            ordered = list(dict.fromkeys([ordered[0], leader, *ordered]))
        return [self._side(cell, is_new=cell in cells) for cell in ordered]

    def time_cells(self, cells: Sequence[Cell]) -> None:
        """With their controls and the leader: all together, or else in groups that share the first."""
        sides = self._in_order(cells)
        waiting = list(sides)
        while any(each.is_new for each in waiting):
            shared = [each for each in sides if each not in waiting and not each.failure][:1]
            size = self._fit(group := [*shared, *waiting])
            group = group[:size] if size > 1 else group
            try:
                self._time_group(group, together=size > 1)
            except TooLittleMemoryError:
                group = [each for each in group if each.failure]
            waiting = [each for each in waiting if each not in group]
        for each in sides:
            each.publish(self.settings)
        self.model = TimedModel(self.model.slots)
        moved = (each for each in sides if each.timed and not (each.is_new or each.is_control))
        if any(each.timed[0].hardware != each.checked[0].hardware for each in moved):
            self.time_cells(self.model.sound)  # the others' times are of other hardware

    def add_set(self, cells: Sequence[Cell], number: int) -> None:
        """Of fresh processes of cells that have their times, for a verdict."""
        sides = list(map(self._side, cells))
        while not any(each.failure for each in sides):
            with suppress(TooLittleMemoryError):
                self._take_set(sides, number, together=len(sides) > 1 and self._fit(sides) == len(sides))
                break
        for each in sides:
            each.publish(self.settings)
        self.model = TimedModel(self.model.slots)

    def remove_unused_sets(self) -> None:
        """Those that no record names any more, under whichever settings."""
        cell, named = next(iter(self.model.slots)), set()
        for path in (self.root / cell.folder).parent.glob("*/*.r*.json"):
            with suppress(DamagedRecordError):
                named.add(record.launch.timed_as if (record := read_record(path)) else "")
        for path, taken in read_sets(self.root, cell).items():
            if not any(times.side in named for times in taken.processes):
                path.unlink()
