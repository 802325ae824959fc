"""Rounds of two processes that take turns on the same cores, and the ratio of their times."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from benchgrid.core import stats
from benchgrid.core.spec import Spec
from benchgrid.launch import intervals
from benchgrid.launch.cell_process import CellProcess, cpu_seconds_of
from benchgrid.launch.conditions import RecentLoad, has_neighbours

# A turn of four steps is no noisier than a longer one, so short turns buy more rounds.
STEPS_IN_A_TURN, SHORTEST_TURN_MS, LONGEST_TURN_MS = 4, 2, 30
SLOW_STEP_MS = 1000
FEWEST_ROUNDS, ENOUGH_ROUNDS = 4, 25
# The share of a turn that other work may take from it.
MOST_LOST = 0.08
# Disturbed turns may take this many times as long as all calm ones would, and at least so many seconds.
PATIENCE, LEAST_PATIENCE_S = 3, 5
# One or two slow steps may be the host's or a stall that recurs. If they are this share of the time,
# and the user has set no limits, the budget is stretched so many times to find out.
DOUBTFUL_SHARE, STRETCH = 0.04, 3
# An interval that is wider than this is mostly luck, and its sampling error may be larger in proportion.
WIDE_INTERVAL = 0.06
# The most that the kernel's count of idle time is off, for each core.
TICK_MS = 10
GOLDEN = (math.sqrt(5) - 1) / 2


class Turn(NamedTuple):
    log_ms: float
    """Of its median step."""
    disturbed: bool
    samples_ms: Sequence[float] = ()
    foreign_ms: float = 0


def is_disturbed(usage: dict[str, float]) -> bool:
    """Threads also wait for each other, so waiting counts only as far as others really had the cores."""
    return min(usage["waited_ms"] + usage["stolen_ms"], usage["foreign_ms"]) > MOST_LOST * usage["wall_ms"]


def one_turn(process: CellProcess, steps: int) -> Turn | None:
    """The idle side is stopped, or its thread pool would spin on the cores. None if the process has ended."""
    process.turns_taken += 1
    # A short step after a pause wakes threads and refills caches, so it is not timed. Whether one or two
    # are not follows no period, or a stall that recurs could fall on them every time.
    untimed = (process.warm_step_ms < LONGEST_TURN_MS) * (1 + (process.turns_taken * GOLDEN % 1 < 1 - GOLDEN))
    process.worker.thaw()
    answer = process.time(steps=steps, untimed=untimed)
    process.worker.freeze()
    if not answer:
        return None
    samples, usage = answer["samples_ms"], answer["usage"]
    return Turn(math.log(statistics.median_low(samples)), is_disturbed(usage), samples, usage["foreign_ms"])


def settle_step_time(process: CellProcess) -> bool:
    """Beside other work a warm-up step can be many times slower, and turns would be sized wrongly by it."""
    process.worker.thaw()
    if answer := process.time(steps=1, untimed=int(process.warm_step_ms < SLOW_STEP_MS)):
        process.warm_step_ms = min(process.warm_step_ms, answer["usage"]["wall_ms"])
    process.worker.freeze()
    return answer is not None


def steps_in_a_turn(step_ms: float, other_ms: float = 0) -> int:
    """Beside a far slower step, more steps cost little and see more of the same seconds."""
    usual = min(STEPS_IN_A_TURN, math.ceil(LONGEST_TURN_MS / step_ms))
    return max(usual, math.ceil(SHORTEST_TURN_MS / step_ms), min(int(other_ms / step_ms / 3), 100))


def turn_means(turns: Sequence[Turn]) -> list[float]:
    limit = stats.one_off_limit([ms for turn in turns for ms in turn.samples_ms])
    return [statistics.fmean(min(ms, limit) for ms in turn.samples_ms) for turn in turns]


def log_ratios(rounds: Sequence[tuple[Turn, Turn]]) -> tuple[list[float], bool]:
    """The second side's time over the first's in each round, and whether stalls decide it.

    Medians are the steadier figure, but miss a step that is slow now and then. Where the means tell another
    story, each round gives its share in their ratio instead, and no round may be trimmed.
    """
    medians = [b.log_ms - a.log_ms for a, b in rounds]
    if len(rounds) < FEWEST_ROUNDS:
        return medians, False
    usual = intervals.trimmed_ratio(medians, 0.95)
    first, second = (turn_means(side) for side in zip(*rounds, strict=True))
    mean_a, mean_b = statistics.fmean(first), statistics.fmean(second)
    if abs(math.log(mean_b / mean_a / usual.value)) <= max(2 * stats.half_width(usual), 0.04):
        return medians, False
    return [
        math.log(mean_b / mean_a) + b / mean_b - a / mean_a for a, b in zip(first, second, strict=True)
    ], True


@dataclass
class Rounds:
    """Of a cell and its control, in that order."""

    luck: float
    calm: list[tuple[Turn, Turn]] = field(default_factory=list)
    retaken: int = 0
    too_disturbed: bool = False

    @property
    def samples_ms(self) -> list[float]:
        return [ms for own, _ in self.calm for ms in own.samples_ms]

    def to_json(self) -> list[list[float]]:
        return [[round(statistics.fmean(turn.samples_ms), 5) for turn in turns] for turns in self.calm]

    def speedup(self) -> stats.Estimate:
        return intervals.paired_speedup(*log_ratios(self.calm), self.luck)

    def may_stall(self) -> bool:
        sides = ([ms for turn in side for ms in turn.samples_ms] for side in zip(*self.calm, strict=True))
        return any(statistics.fmean(ms) > (1 + DOUBTFUL_SHARE) * stats.long_run_mean(ms) for ms in sides)

    def is_complete(self, spec: Spec) -> bool:
        """`steps` and `budget` are limits for each side, but very slow steps still get a few rounds."""
        samples, done = self.samples_ms, len(self.calm)
        spent_s = [sum(sum(turn.samples_ms) for turn in side) / 1000 for side in zip(*self.calm, strict=True)]
        if len(samples) >= spec.steps:
            return True
        if done < FEWEST_ROUNDS:
            return sum(spent_s) >= FEWEST_ROUNDS * spec.budget_s
        if max(spent_s) >= spec.budget_s:
            return not (spec.uncertainty and max(spent_s) < STRETCH * spec.budget_s and self.may_stall())
        if not spec.uncertainty or done < ENOUGH_ROUNDS or done % 10 or self.may_stall():
            return False
        has_tails = len(samples) >= stats.samples_wanted(samples, spec.steps, spec.budget_s, spec.replicates)
        ratios, stalls = log_ratios(self.calm)
        # Only this part of the interval narrows with more rounds.
        sampled = intervals.trimmed_ratio(ratios, 0.95, stalls)
        slack = max(1, stats.half_width(self.speedup()) / WIDE_INTERVAL)
        return has_tails and stats.half_width(sampled) <= slack * spec.uncertainty


def luck_of(cell: CellProcess, control: CellProcess) -> float:
    ours, theirs = cell.slot.spec, control.slot.spec
    is_mixed = ours.cell.device == "cpu" and ours.backend.thread_pool != theirs.backend.thread_pool
    if len(cell.cores) == 1:
        return intervals.TWO_RUNTIMES_ON_ONE_CORE_LUCK_SD if is_mixed else intervals.LUCK_SD
    return intervals.TWO_RUNTIMES_LUCK_SD if is_mixed else intervals.THREADED_LUCK_SD


def time_against_control(cell: CellProcess, control: CellProcess) -> Rounds | None:
    """Who goes first alternates, which cancels a steady drift. None if either process has ended."""
    spec, rounds = cell.slot.spec, Rounds(luck_of(cell, control))
    if not all(settle_step_time(side) for side in (cell, control) if has_neighbours(side.conditions)):
        return None
    most = max(spec.steps // ENOUGH_ROUNDS, 1)
    steps = {
        side: min(steps_in_a_turn(side.warm_step_ms, other.warm_step_ms), most)
        for side, other in ((cell, control), (control, cell))
    }
    round_s = sum(side.warm_step_ms * (count + 1) for side, count in steps.items()) / 1000
    patience_s = max(PATIENCE * min(round_s * spec.steps / steps[cell], 2 * spec.budget_s), LEAST_PATIENCE_S)
    recent_load = RecentLoad(cell.cores, lambda: cpu_seconds_of((cell, control)))
    while not rounds.is_complete(spec):
        steps[cell] = min(steps[cell], spec.steps - len(rounds.samples_ms))
        turns: dict[CellProcess, Turn] = {}
        for side in (cell, control)[:: -1 if len(rounds.calm) % 2 else 1]:
            while side not in turns:
                start = time.monotonic()
                if not (turn := one_turn(side, steps[side])):
                    return None
                # A short turn cannot tell idle time from others' work, so the last moments must bear it out.
                is_sure = turn.foreign_ms > 2 * TICK_MS * len(side.cores)
                if not (turn.disturbed and (is_sure or recent_load.exceeds(MOST_LOST))):
                    recent_load.note()
                    turns[side] = turn
                    continue
                rounds.retaken += 1
                patience_s -= time.monotonic() - start
                if patience_s < 0 and rounds.retaken > 2:
                    rounds.too_disturbed = len(rounds.calm) < FEWEST_ROUNDS
                    return rounds
        rounds.calm.append((turns[cell], turns[control]))
    return rounds
