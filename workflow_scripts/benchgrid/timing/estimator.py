"""From one set's turns to each process's usual step, and to how far each block of rounds pulls it.

A turn's log time is taken as the sum of its process's own part and its round's, which is the host's state.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from benchgrid.core import stats
from benchgrid.core.rounds import ProcessTimes
from benchgrid.timing.intervals import trimmed_mean, winsorized_deviations
from benchgrid.timing.participant import Turn

Key = TypeVar("Key", bound=Hashable)
# Rounds that are near in time are alike, so an interval rests on a few long blocks of them.
BLOCKS = 4
MOST_ITERATIONS, SETTLED = 100, 1e-5
DIGITS = 6


def fit(rows: Sequence[Mapping[Key, float]]) -> tuple[dict[Key, float], list[float]]:
    """Each key's part and each row's, by trimmed means in turn, as in a median polish. Rows may lack keys."""
    places: dict[Key, list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        for key in row:
            places[key].append(number)
    own = {key: trimmed_mean([rows[at][key] for at in found]) for key, found in places.items()}
    of_rows: list[float] = []
    for _ in range(MOST_ITERATIONS):
        of_rows = [trimmed_mean([value - own[key] for key, value in row.items()]) for row in rows]
        level = trimmed_mean(of_rows)
        of_rows, before = [part - level for part in of_rows], own
        own = {
            key: trimmed_mean([rows[at][key] - of_rows[at] for at in found]) for key, found in places.items()
        }
        if all(abs(own[key] - before[key]) < SETTLED for key in own):
            break
    return own, of_rows


def by_block(values: Mapping[int, float], block_of: Mapping[int, int]) -> list[list[float]]:
    """`values` are by round."""
    blocks: list[list[float]] = [[] for _ in range(BLOCKS)]
    for number, value in values.items():
        blocks[block_of[number]].append(value)
    return blocks


def in_blocks(rounds: Sequence[int]) -> dict[int, int]:
    return {number: place * BLOCKS // len(rounds) for place, number in enumerate(rounds)}


def pulls(deviations: Mapping[int, float], block_of: Mapping[int, int]) -> list[float | None]:
    return [round(sum(block), DIGITS) if block else None for block in by_block(deviations, block_of)]


def deviations_of(values: Mapping[int, float]) -> dict[int, float]:
    return dict(zip(values, winsorized_deviations(list(values.values())), strict=True))


def calmer_half(host: Mapping[int, float]) -> set[int]:
    """By the rounds before and after each. Its own turns would sort it by their noise, too."""
    states = list(host.values())
    around = {
        number: statistics.fmean(states[max(place - 1, 0) : place] + states[place + 1 : place + 2] or [0])
        for place, number in enumerate(host)
    }
    return set(sorted(around, key=around.__getitem__)[: len(around) // 2])


def with_the_mean(times: ProcessTimes, turns: Sequence[Turn]) -> ProcessTimes:
    """Trimmed means and medians repeat best, but miss a step that is slow now and then."""
    samples = [ms for turn in turns for ms in turn.samples_ms]
    limit, mean = stats.one_off_limit(samples), stats.long_run_mean(samples)
    usual = trimmed_mean([turn.log_ms for turn in turns])
    shares = {
        turn.round: sum(min(ms, limit) / mean - 1 for ms in turn.samples_ms) / len(samples) for turn in turns
    }
    excess = round(math.log(mean) - usual, DIGITS)
    return replace(times, excess=excess, mean_blocks=pulls(shares, in_blocks(list(shares))))


def estimate(taken: Sequence[tuple[ProcessTimes, Sequence[Turn]]]) -> tuple[list[ProcessTimes], list[float]]:
    """Fills in each process's figures from its turns. Also returns how each block pulls them all alike."""
    rounds: dict[int, dict[int, float]] = defaultdict(dict)
    for process, (_, turns) in enumerate(taken):
        for turn in turns:
            rounds[turn.round][process] = turn.log_ms
    # A turn that is alone in its round says nothing of a ratio.
    shared = {number: row for number, row in sorted(rounds.items()) if len(row) > 1}
    rounds = shared or dict(sorted(rounds.items()))
    if not rounds:
        return [times for times, _ in taken], []
    own, of_rounds = fit(list(rounds.values()))
    host, block_of = dict(zip(rounds, of_rounds, strict=True)), in_blocks(list(rounds))
    calmer, found = calmer_half(host), []
    for process, (times, turns) in enumerate(taken):
        if process not in own:
            found.append(times)
            continue
        residuals = {n: row[process] - host[n] - own[process] for n, row in rounds.items() if process in row}
        halves = [
            {n: value for n, value in residuals.items() if (n in calmer) == calm} for calm in (True, False)
        ]
        levels = [trimmed_mean([rounds[n][process] for n in half]) for half in halves if half]
        times = replace(
            times,
            usual_ms=float(f"{math.exp(own[process]):.{DIGITS}g}"),
            blocks=pulls(deviations_of(residuals), block_of),
            load_shift=round(levels[-1] - levels[0], DIGITS),
            by_load=[
                [round(trimmed_mean(block), DIGITS) if block else None for block in by_block(half, block_of)]
                for half in halves
            ],
        )
        found.append(with_the_mean(times, turns))
    return found, [pull or 0 for pull in pulls(deviations_of(host), block_of)]
