"""Speed-ups from records that each hold their turns with a control of their own, or only their times."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchgrid.analysis.result import TERMS, Link, Result, cost_values, unequal_terms
from benchgrid.core.cell import Cell
from benchgrid.core.record import Record
from benchgrid.core.stats import Estimate, half_width
from benchgrid.timing.intervals import NORMAL_95, around, ratio
from benchgrid.timing.model_times import Ratio

# Of the log time of one process, against another's from minutes earlier.
UNPAIRED_SD = 0.15
# What the speed-ups of one run's models have in common, and their geomean does not average out.
SHARED_WIDTH = NORMAL_95 * 0.01


def unpaired_ratio(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """As `ratio`. A single process says nothing of its own noise, so it is given the usual."""
    estimate = ratio(above, below)
    usual = NORMAL_95 * UNPAIRED_SD * math.sqrt(1 / len(above) + 1 / len(below))
    return estimate if estimate.high else around(math.log(estimate.value), usual)


def pooled(estimates: Sequence[Estimate]) -> Estimate:
    """Of one ratio from separate processes. If they disagree by more than their intervals allow, it shows."""
    if len(estimates) == 1:
        return estimates[0]
    logs = [math.log(each.value) for each in estimates]
    expected = math.hypot(*map(half_width, estimates)) / len(logs)
    seen = NORMAL_95 * statistics.stdev(logs) / math.sqrt(len(logs))
    return around(statistics.fmean(logs), max(expected, seen))


def link_of(records: list[Record]) -> Link | None:
    """From those of a cell's processes that took turns with the same control."""
    pairings = [pairing for each in records if (pairing := each.launch.pairing) and pairing.speedup]
    alike = [
        Estimate(*each.speedup)
        for each in pairings
        if each.fingerprint == pairings[0].fingerprint and each.speedup
    ]
    return Link(Cell.of(pairings[0].cell), pooled(alike), [each.value for each in alike]) if alike else None


def costs_ms(result: Result) -> list[float]:
    """Each process's step in a long run, or else its usual step."""
    return cost_values(result.replicates, "step_ms_mean") or result.costs["step_ms"]


class Position(NamedTuple):
    """A cell's speed over that of a cell further along its chain of controls."""

    log_speedup: float
    width: float
    """The sum of the links' half-widths, so that a lead inside any two intervals is a tie."""


class ChainedSpeeds:
    def __init__(self, results: Iterable[Result]) -> None:
        self.results = {result.cell: result for result in results}
        self._chains = {cell: self._chain(cell) for cell, result in self.results.items() if result.replicates}
        # Every cell of a chain has a say in what the chain's end costs.
        votes = defaultdict(list)
        for cell, chain in self._chains.items():
            end, position = list(chain.items())[-1]
            votes[end].append(self.results[cell].cost_ms * math.exp(position.log_speedup))
        self._end_ms = {end: statistics.median(costs) for end, costs in votes.items()}

    def _chain(self, cell: Cell) -> dict[Cell, Position]:
        chain = {cell: (last := Position(0, 0))}
        while (result := self.results.get(cell)) and (link := result.link) and link.control not in chain:
            cell, speedup = link.control, link.speedup
            last = Position(last.log_speedup + math.log(speedup.value), last.width + half_width(speedup))
            chain[cell] = last
        return chain

    def cost_ms(self, result: Result) -> float:
        """Of a step in a long run, on a scale that all cells of a chain share."""
        end, position = list(self._chains[result.cell].items())[-1]
        return self._end_ms[end] / math.exp(position.log_speedup)

    def speedup(self, result: Result, over: Cell, terms: Iterable[str] = TERMS) -> Ratio | None:
        """None if either has no time that counts, or the only evidence is unlike or withheld."""
        other, ours = self.results.get(over), self._chains[result.cell]
        if other and not other.replicates:
            return None
        theirs = self._chains.get(over, {over: Position(0, 0)})
        if shared := next((cell for cell in ours if cell in theirs), None):
            a, b = ours[shared], theirs[shared]
            return Ratio(around(a.log_speedup - b.log_speedup, a.width + b.width), True)
        if not other or unequal_terms(result.replicates[0], other.replicates[0], terms):
            return None
        if any(self.results[cell].withheld for cell in (*ours, *theirs) if cell in self.results):
            return None
        return Ratio(unpaired_ratio(costs_ms(other), costs_ms(result)), False)
