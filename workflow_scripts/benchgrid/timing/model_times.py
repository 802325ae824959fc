"""A model's times from all its sets of rounds. Every ratio is that of two of these times."""

import heapq
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchgrid.core.rounds import ProcessTimes, RoundSet
from benchgrid.core.stats import Estimate
from benchgrid.timing.estimator import fit
from benchgrid.timing.intervals import around, t_critical, trimmed_error, trimmed_mean

FEWEST_SETS = 2
# A side stalls if its mean step exceeds its usual one by this much more than the others' do.
LEAST_STALL = 0.04
Blocks = Sequence[float | None]


class Ratio(NamedTuple):
    estimate: Estimate
    paired: bool


class SetEstimate(NamedTuple):
    """What one set says of a logarithm."""

    value: float
    variance: float
    blocks: int


def reading_from(value: float, ours: Blocks, theirs: Blocks) -> SetEstimate:
    """Of a difference, from how far each block pulls its two terms."""
    blocks = min(sum(pull is not None for pull in each) for each in (ours, theirs))
    squares = sum(((a or 0) - (b or 0)) ** 2 for a, b in zip(ours, theirs, strict=True))
    return SetEstimate(value, squares * blocks / max(blocks - 1, 1), blocks)


def width_from(readings: Sequence[SetEstimate], confidence: float = 0.95, for_verdict: bool = False) -> float:
    """Half of the interval: by the scatter between blocks or that between processes, whichever is wider.

    Two processes say little of how processes scatter. A verdict allows for that in full, and gets more.
    In a table their difference is a least error, which is taken to be known as well as the blocks'.
    """
    between, freedom = trimmed_error([each.value for each in readings])
    of_blocks = sum(each.blocks - 1 for each in readings)
    if len(readings) == FEWEST_SETS and not for_verdict:
        freedom += of_blocks
    within = math.sqrt(sum(each.variance for each in readings)) / len(readings)
    return max(t_critical(confidence, freedom) * between, t_critical(confidence, of_blocks or 1) * within)


def log_ms(times: ProcessTimes) -> float:
    assert times.usual_ms
    return math.log(times.usual_ms)


def of_the_means(shared: Iterable[tuple[ProcessTimes, ProcessTimes]]) -> list[SetEstimate]:
    return [
        reading_from(log_ms(a) + a.excess - log_ms(b) - b.excess, a.mean_blocks, b.mean_blocks)
        for a, b in shared
    ]


class ModelTimes:
    """A side counts once it has had turns in two sets. Sides are linked by the sets that they share."""

    def __init__(self, sets: Iterable[RoundSet]) -> None:
        self.sets = sorted(sets, key=lambda each: (each.job, each.number))
        self._processes: dict[str, dict[int, ProcessTimes]] = defaultdict(dict)
        for number, taken in enumerate(self.sets):
            for times in (each for each in taken.processes if each.usual_ms):
                self._processes[times.side][number] = times
        self._processes = {side: own for side, own in self._processes.items() if len(own) >= FEWEST_SETS}
        self._log_usual: dict[str, float] = {}
        self._excess: dict[str, float] = {}
        self._first_sets: set[int] = set()
        self._with_own_mean: set[str] = set()
        self._widths: dict[frozenset[str], float] = {}
        self.linked: dict[str, list[str]] = {}
        """For each side, all that a chain of shared sets joins it to."""
        for side in self._processes:
            if side not in self.linked:
                sides = self._reached_from(side)
                self.linked |= dict.fromkeys(sides, sides)
                self._fit(sides)
                self._find_stalls(sides)

    def __contains__(self, side: object) -> bool:
        return side in self._processes

    def processes(self, side: str) -> list[ProcessTimes]:
        return list(self._processes.get(side, {}).values())

    def shared_sets(self, one: str, other: str) -> list[int]:
        return [number for number in self._processes.get(one, ()) if number in self._processes.get(other, ())]

    def in_shared_sets(self, one: str, other: str) -> list[tuple[ProcessTimes, ProcessTimes]]:
        return [(self._processes[one][n], self._processes[other][n]) for n in self.shared_sets(one, other)]

    def _neighbours(self, side: str) -> list[str]:
        return [each for each in self._processes if len(self.shared_sets(side, each)) >= FEWEST_SETS]

    def _reached_from(self, side: str) -> list[str]:
        sides, left = [side], [each for each in self._processes if each != side]
        for known in sides:
            sides += [each for each in left if len(self.shared_sets(known, each)) >= FEWEST_SETS]
            left = [each for each in left if each not in sides]
        return sides

    def _fit(self, sides: list[str]) -> None:
        """The milliseconds are those of the first job's sets, so that a later cell does not move them all."""
        rows: dict[int, dict[str, float]] = defaultdict(dict)
        for side in sides:
            for number, times in self._processes[side].items():
                rows[number][side] = log_ms(times)
        own, of_sets = fit(list(rows.values()))
        first = {number for number in rows if self.sets[number].job == self.sets[min(rows)].job}
        level = trimmed_mean([part for number, part in zip(rows, of_sets, strict=True) if number in first])
        self._log_usual |= {side: part + level for side, part in own.items()}
        self._first_sets |= first

    def _find_stalls(self, sides: list[str]) -> None:
        """The host's interruptions lengthen every mean alike. One that stalls stands out in each process."""
        own = {side: statistics.fmean(each.excess for each in self.processes(side)) for side in sides}
        usual = sorted(sides, key=own.__getitem__)[(len(sides) - 1) // 2]
        with_own_mean = {
            side for side in sides if side != usual and self._stands_out(side, usual, own[side] - own[usual])
        }
        self._with_own_mean |= with_own_mean
        self._excess |= {side: own[side if side in with_own_mean else usual] for side in sides}

    def _stands_out(self, side: str, usual: str, gap: float) -> bool:
        """`gap` is between their excesses."""
        shared, width = self.in_shared_sets(side, usual), self._width_between(side, usual)
        in_each = all((a.excess - b.excess) * math.copysign(1, gap) > LEAST_STALL for a, b in shared)
        if in_each and abs(gap) > max(LEAST_STALL, 2 * width):
            return True
        # Where about every other step stalls, no step is the usual one, and only the means repeat.
        is_wide = len(shared) >= FEWEST_SETS and width > 4 * LEAST_STALL
        return is_wide and width > 4 * width_from(of_the_means(shared))

    def stalls(self, side: str) -> bool:
        """More than the steadiest of the others, so that its mean and its usual step give other ratios."""
        return self._excess[side] > min(self._excess[each] for each in self.linked[side])

    def mean_ms(self, side: str) -> float:
        """Of a step in a long run."""
        return math.exp(self._log_usual[side] + self._excess[side])

    def _alone(self, side: str, number: int) -> SetEstimate:
        times, host = self._processes[side][number], self.sets[number].host_blocks
        return reading_from(log_ms(times), times.blocks, [-pull for pull in host])

    def step(self, side: str) -> Estimate:
        """Its usual step. The interval holds the host's drift, which a ratio's does not."""
        widths = []
        for each in (side, *self.linked[side]):
            if len(own := [n for n in self._processes[each] if n in self._first_sets]) >= FEWEST_SETS:
                alone = width_from([self._alone(each, number) for number in own])
                if each == side:
                    widths.append(alone)
                    break
                widths.append(math.hypot(alone, self._width_between(side, each)))
        widths = widths or [width_from([self._alone(side, number) for number in self._processes[side]])]
        return around(self._log_usual[side], min(widths))

    def readings(self, above: str, below: str) -> list[SetEstimate]:
        """Of the log of one side's time over the other's, in each set that they share."""
        if self._with_own_mean & {above, below}:
            return of_the_means(self.in_shared_sets(above, below))
        return [
            reading_from(log_ms(a) - log_ms(b), a.blocks, b.blocks)
            for a, b in self.in_shared_sets(above, below)
        ]

    def by_process(self, above: str, below: str) -> list[float]:
        """Their ratio in each set. If they share none, it varies as `below` does against another side."""
        if len(readings := self.readings(above, below)) >= FEWEST_SETS:
            return [math.exp(each.value) for each in readings]
        other = max(
            (each for each in self._neighbours(below) if each != below),
            key=lambda each: len(self.shared_sets(each, below)),
        )
        return [
            math.exp(each.value) * self.mean_ms(above) / self.mean_ms(other)
            for each in self.readings(other, below)
        ]

    def _is_paired(self, side: str) -> bool:
        return any(self.sets[number].paired for number in self._processes[side])

    def _width_between(self, one: str, other: str) -> float:
        """Directly if they share sets, and else along the surest chain of sides that do."""

        def direct(a: str, b: str) -> float:
            paired = all(self.sets[number].paired for number in self.shared_sets(a, b))
            return width_from(self.readings(a, b), for_verdict=not paired)

        if len(self.shared_sets(one, other)) >= FEWEST_SETS:
            return direct(one, other)
        waiting, seen = [(0.0, one)], set()
        while (nearest := heapq.heappop(waiting))[1] != other:
            width, side = nearest
            seen.add(side)
            for each in set(self._neighbours(side)) - seen:
                heapq.heappush(waiting, (math.hypot(width, direct(side, each)), each))
        return nearest[0]

    def ratio(self, above: str, below: str) -> Ratio | None:
        """Of their steps in a long run. None if no chain of sets joins them."""
        if below not in self.linked.get(above, ()):
            return None
        value = math.log(self.mean_ms(above) / self.mean_ms(below))
        paired = self._is_paired(above) and self._is_paired(below)
        if (pair := frozenset((above, below))) not in self._widths:
            self._widths[pair] = self._width_between(above, below)
        return Ratio(around(value, self._widths[pair]), paired)

    def ratio_for_verdict(self, above: str, below: str, confidence: float) -> Estimate | None:
        """None unless they share two sets."""
        if len(readings := self.readings(above, below)) < FEWEST_SETS:
            return None
        value = math.log(self.mean_ms(above) / self.mean_ms(below))
        return around(value, width_from(readings, confidence, for_verdict=True))
