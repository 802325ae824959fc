"""How much faster one cell is than another: by their turns with controls, or else by their times."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from benchgrid.analysis.result import TERMS, Result, unequal_terms
from benchgrid.core.cell import BASE_VARIANT, Cell
from benchgrid.core.stats import Estimate, half_width
from benchgrid.launch import intervals


class Ratio(NamedTuple):
    estimate: Estimate
    paired: bool


class Position(NamedTuple):
    """A cell's speed over that of a cell further along its chain of controls."""

    log_speedup: float
    width: float
    """The sum of the links' half-widths, so that a lead inside any two intervals is a tie."""


class Speeds:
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
            cell, speedup = link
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
            return Ratio(intervals.around(a.log_speedup - b.log_speedup, a.width + b.width), True)
        if not other or unequal_terms(result.replicates[0], other.replicates[0], terms):
            return None
        if any(self.results[cell].withheld for cell in (*ours, *theirs) if cell in self.results):
            return None
        return Ratio(intervals.unpaired_ratio(other.costs_ms, result.costs_ms), False)


def base_of(result: Result, over: str, planned: set[Cell]) -> Cell:
    """The cell that `speedup` is over."""
    twin, spec = result.cell._replace(backend=over), result.planned.spec
    if twin != result.cell and spec and spec.control and spec.control.cell.backend == over:
        return spec.control.cell
    return twin if twin in planned else twin._replace(variant=BASE_VARIANT)


def why_unpaired(result: Result, base: Result | None, ratio: Ratio | None) -> str | None:
    if result.withheld:
        return f"no speed-up: {result.withheld}"
    if not ratio and base and base.replicates:
        difference = unequal_terms(result.replicates[0], base.replicates[0])
        return difference and f"no speed-up over {base.cell.backend}: {difference}"
    reason = next((each.pairing.unpaired for each in result.replicates if each.pairing), "")
    return f"not timed in turns: {reason}" if reason and not result.link else None


def add_speedups(results: list[Result], over: str) -> None:
    planned = {result.cell: result for result in results if result.planned.spec}
    speeds, cells = Speeds(planned.values()), set(planned)
    first_bases: dict[tuple[str, str], Cell] = {}
    for result in results:
        cell, row = result.cell, result.row
        base = base_of(result, over, cells)
        first = first_bases.setdefault((cell.mode, cell.precision), base) if result.planned.spec else base
        common = base._replace(variant=first.variant, env=first.env)
        if row.get("speedup"):  # another tool's figure, without the time of its base
            theirs = intervals.unpaired_ratio([row["speedup"]], [1])
            put(result, "speedup", Ratio(theirs, False))
            result.standing = theirs if common == base else None
            row["speedup"], row["paired"] = result.record.speedup, "false"
        if not result.replicates:
            continue
        plain = cell._replace(backend="eager", precision="fp32", variant=BASE_VARIANT)
        speedup, over_plain = (
            speeds.speedup(result, base),
            speeds.speedup(result, plain, ("hardware", "threads")),
        )
        if standing := speedup if common == base else speeds.speedup(result, common):
            result.standing = standing.estimate
        put(result, "speedup", speedup)
        put(result, "speedup_fp32", over_plain)
        if (devices := row.get("devices") or 1) > 1 and (
            alone := cell._replace(variant=BASE_VARIANT)
        ) in planned:
            over_one = speeds.speedup(result, alone)
            row["scaling_efficiency"] = over_one and over_one.estimate.value / devices
        if measured := [
            ratio for ratio, other in ((speedup, base), (over_plain, plain)) if ratio and other != cell
        ]:
            row["paired"] = str(all(ratio.paired for ratio in measured)).lower()
        result.speedup_is_paired = bool(speedup and speedup.paired and base != cell)
        result.notes += filter(None, [why_unpaired(result, planned.get(base), speedup)])


def put(result: Result, column: str, ratio: Ratio | None) -> None:
    if ratio:
        result.row.update(zip((column, f"{column}_low", f"{column}_high"), ratio.estimate, strict=True))
