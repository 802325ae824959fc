"""A beam search over one model's cells: those next to the leaders are checked, and then race against them."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

from benchgrid.core.cell import Cell
from benchgrid.core.devices import usable_cores
from benchgrid.core.output import say
from benchgrid.core.quality import merit, quality_text
from benchgrid.core.record import Record, outcome_of
from benchgrid.core.run import Run, Slot
from benchgrid.core.serving import Deployment
from benchgrid.core.spec import Spec
from benchgrid.core.text import count, one_line
from benchgrid.grid.config import Config
from benchgrid.launch.hardware import claim
from benchgrid.launch.turns import Turns
from benchgrid.serving.kept_folder import NotServedError
from benchgrid.serving.live import LiveServer, replicas_fit
from benchgrid.tuning import space
from benchgrid.tuning.race import Contender, race
from benchgrid.tuning.tried import Tried, evidence_digest

# Compiles and checks these cells, each within so many seconds.
Check = Callable[[list[Cell], float], None]
CELLS_FOR_A_CORE = 2


class Refusal(NamedTuple):
    """Why one layout of a cell does not race."""

    shortfall: float
    why: str
    layout: Deployment


def missed_limit(record: Record, spec: Spec, config: Config) -> tuple[str, float | None]:
    limits, quality = config.limits, record.metrics.get("quality")
    if limits.quality is not None:
        if quality is None:
            return "it has no quality to hold to limits.quality", None
        if (short := merit(spec.quality, limits.quality) - merit(spec.quality, quality)) > 0:
            return f"its {quality_text(spec.quality, quality)} misses limits.quality", short
    if limits.error and record.accuracy and (error := record.accuracy.error or 0) > limits.error:
        return f"its error of {error:.2g} is beyond limits.error", error - limits.error
    return "", None


class Search:
    """`save` is called whenever `tried` has changed, so that another call can go on from there."""

    def __init__(
        self,
        run: Run,
        config: Config,
        specs: dict[Cell, Spec],
        tried: dict[Cell, Tried],
        save: Callable[[], None],
    ) -> None:
        self.run, self.config, self.specs, self.tried, self.save = run, config, specs, tried, save
        self.cells = [cell for cell, spec in specs.items() if space.is_distinct(spec, specs)]
        self.device = run.plan.settings.device
        self.survivors: list[Contender] = []
        self._racing_s = 0.0

    @property
    def finalists(self) -> list[Cell]:
        """From the best on."""
        stored = (cell for cell in self.cells if cell in self.tried and self.tried[cell].deployments)
        return list(dict.fromkeys([*(each.cell for each in self.survivors), *stored]))

    def _first_cells(self) -> list[Cell]:
        plainest = space.plainest(self.cells)
        return [cell for cell in plainest if space.starts_quickly(self.specs[cell])] or plainest

    @property
    def untried(self) -> list[Cell]:
        """That it would try with more time."""
        return list(dict.fromkeys(each for each in self._wanted() if each not in self.tried))

    def _wanted(self) -> Iterator[Cell]:
        """A lower precision often gains most, and is quick to check, so it goes before the slow compilers."""
        yield from self._first_cells()
        for axis in space.AXES:
            nearby = [
                [each for each in space.neighbours(cell, self.cells, axis) if each not in self.tried]
                for cell in self.finalists
            ]
            # The first of each leader's before the second of any.
            yield from (own[0] for own in nearby if own)
            yield from space.plainest(self.cells)
            yield from (
                own[at] for at in range(max(map(len, nearby), default=0)) for own in nearby if own[at:]
            )
        if not self.finalists:
            yield from self.cells

    def _next_cells(self, left_s: float, cores: int) -> list[Cell]:
        """As many as should fit, by what their backends' earlier cells took, or else the slowest of all."""
        chosen, seconds = list[Cell](), list[float]()
        earlier = [self.tried[each] for each in self.cells if each in self.tried]
        is_first, slowest_s = not earlier, max((each.seconds for each in earlier), default=0)
        for cell in self.untried:
            like = [each.seconds for each in earlier if each.cell.backend == cell.backend]
            needed = [*seconds, max(like, default=slowest_s)]
            has_room = cell in self._first_cells() if is_first else len(chosen) < CELLS_FOR_A_CORE * cores
            if has_room and (is_first or max(sum(needed) / cores, *needed) + self._racing_s < left_s):
                chosen, seconds = [*chosen, cell], needed
        return chosen

    def _drop(self, cell: Cell, why: str) -> None:
        self.tried[cell].dropped, self.tried[cell].deployments = why, []
        say(f"  dropped  {cell.label}: {one_line(why, 150)}")

    def _passing(self, cells: list[Cell]) -> Iterator[tuple[Slot, Record]]:
        for cell in cells:
            slot = self.run.slots(spec := self.specs[cell])[0]
            word, cause = outcome_of(record := slot.outcome_or_missing())
            self.tried[cell] = tried = Tried(
                cell, evidence_digest(spec, record), seconds=record.launch.wall_s or 0
            )
            tried.is_settled = record.status in ("ok", "invalid", "skipped")
            why, tried.shortfall = (
                missed_limit(record, spec, self.config) if word == "ok" else (f"{word}: {cause}", None)
            )
            if why:
                self._drop(cell, why)
            else:
                yield slot, record

    def _start(
        self, slot: Slot, record: Record, layouts: list[Deployment]
    ) -> tuple[list[Contender], list[Refusal]]:
        config, settings, start, started = self.config, self.run.plan.settings, time.monotonic(), []
        sizes, servers, refusals = space.batch_sizes(config), list[LiveServer](), list[Refusal]()
        for layout in layouts:
            try:
                server = LiveServer(slot, record, layout, settings, self._turns, self._unit)
                servers.append(self._alive.enter_context(server))
            except NotServedError as error:
                refusals.append(Refusal(math.inf, str(error), layout))
        for server in servers:  # they start side by side
            try:
                server.wait_until_ready()
            except NotServedError as error:
                refusals.append(Refusal(math.inf, str(error), server.deployment))
                continue
            if (most := config.limits.memory_mb) and (mb := server.memory_mb() or math.inf) > most:
                server.close()
                why = (
                    f"its {mb:.0f} MB are beyond limits.memory_mb"
                    if mb < math.inf
                    else "its memory is not known"
                )
                refusals.append(Refusal(mb / most - 1, why, server.deployment))
            else:
                started.append(Contender(server, config.limits.latency_ms, sizes, space.waits_ms(config)))
        self.tried[slot.spec.cell].seconds += time.monotonic() - start
        return started, refusals

    def _race(self, entrants: list[Contender]) -> None:
        if not entrants:
            return
        start, contenders = time.monotonic(), [*self.survivors, *entrants]
        with self._turns.alone():
            self.survivors = race(contenders, self._deadline - time.monotonic())
        self._racing_s = time.monotonic() - start
        for each in contenders:
            if each not in self.survivors:
                each.server.close()
        for cell in dict.fromkeys(each.cell for each in contenders):
            self.tried[cell].deployments = [each.deployment for each in self.survivors if each.cell == cell]
            if self.tried[cell].deployments:  # its other layouts may have lost an earlier race
                self.tried[cell].dropped, self.tried[cell].has_lost = "", False
            else:
                best = max((each for each in contenders if each.cell == cell), key=lambda each: each.score)
                self.tried[cell].has_lost = True
                self.tried[cell].is_settled = not (best.failure or best.is_disturbed)
                self._drop(cell, best.failure or best.score.behind(max(each.score for each in contenders)))
        for each in self.survivors:
            say(f"  leads    {each.cell.label}, {each.deployment.label}")

    def _that_fit(self, layouts: list[Deployment], slot: Slot, record: Record) -> list[Deployment]:
        """The first ones, as many as there is memory for."""
        heads = (layouts[:number] for number in range(len(layouts), 0, -1))
        return next((each for each in heads if replicas_fit(each, slot.spec, record, self._unit)), [])

    def _drop_for_the_nearest(self, cell: Cell, refusals: list[Refusal]) -> None:
        nearest, tried = min(refusals), self.tried[cell]
        tried.is_settled, tried.shortfall = False, nearest.shortfall if nearest.shortfall < math.inf else None
        self._drop(cell, nearest.why)

    def _admit(self, cells: list[Cell]) -> None:
        """With as many alive at a time as there is memory for."""
        earlier = {cell: self.tried[cell].deployments for cell in cells if cell in self.tried}
        entrants: list[Contender] = []
        for slot, record in self._passing(cells):
            layouts = [Deployment(*each[:2]) for each in earlier.get(slot.spec.cell, [])]
            layouts = layouts or space.layouts(self.config, self.device)
            refusals, waiting = list[Refusal](), list(layouts)
            while waiting:
                together = self._that_fit(waiting, slot, record)
                if entrants and not together:
                    self._race(entrants)  # which frees the losers' memory
                    entrants = []
                    continue
                together = together or waiting[:1]  # its server then says why it cannot start
                started, refused = self._start(slot, record, together)
                entrants, refusals = entrants + started, refusals + refused
                waiting = waiting[len(together) :]
            if len(refusals) == len(layouts):
                self._drop_for_the_nearest(slot.spec.cell, refusals)
                continue
            for each in refusals:
                say(f"  left out {slot.spec.cell.label}, {each.layout.label}: {one_line(each.why, 150)}")
        self._race(entrants)
        self.save()

    def until(self, deadline: float, check: Check, cores: int) -> None:
        """The device is let go while other processes check cells on it."""
        spec, cores = next(iter(self.specs.values())), min(cores, len(usable_cores()))
        self._deadline = deadline
        with closing(Turns()) as self._turns, ExitStack() as self._alive:
            while cells := self._next_cells(deadline - time.monotonic(), cores):
                say(
                    f"Checking {', '.join(cell.label.removeprefix(f'{cell.model} eval ') for cell in cells)}."
                )
                check(cells, deadline - time.monotonic())
                is_late = [cell for cell in cells if self._is_unfinished(cell)]
                resumed = [] if self.survivors else self.finalists
                with claim(self.device, spec.device_row) as self._unit:
                    self._admit([*resumed, *(cell for cell in cells if cell not in is_late)])
                if is_late:
                    break
        if untried := self.untried:
            backends = {each.backend for each in untried} - {each.backend for each in self.tried}
            among = f", with all of {' and '.join(sorted(backends))}" if backends else ""
            say(f"The budget left {count(len(untried), 'more cell')} untried{among}. A larger one goes on.")

    def _is_unfinished(self, cell: Cell) -> bool:
        """For want of time, so that the next call tries it again."""
        record = self.run.slots(self.specs[cell])[0].outcome_or_missing()
        limits = record.origin.limits
        return record.status == "timeout" and bool(limits and limits.timeout < self.config.timeout)
