"""How much of its allowance each process needs, judged from the noise of its first few turns."""

import math
import statistics
from collections.abc import Mapping, Sequence
from fractions import Fraction

from benchgrid.timing.estimator import BLOCKS
from benchgrid.timing.intervals import NORMAL_95, trimmed_error, trimmed_mean
from benchgrid.timing.participant import Participant

PILOT_TURNS = 6
# So many times the turns, for the leader and for each process that cannot be told from it.
IN_A_RACE = 2
# For each round, the logarithm of a turn's time.
Logs = Mapping[int, float]


def pilot_share(participant: Participant, rounds: int) -> Fraction:
    """One that is too slow to be judged by a pilot keeps its even pace."""
    turns = participant.turns_in(rounds)
    return min(Fraction(PILOT_TURNS, turns if turns >= 2 * PILOT_TURNS else rounds), Fraction(1, 2))


def errors_of(logs: Mapping[Participant, Logs]) -> dict[Participant, float]:
    """Half of each one's 95% interval, without the part of the noise that a whole round shares."""
    usual = {each: trimmed_mean(list(own.values())) for each, own in logs.items()}
    errors = {}
    for each, own in logs.items():
        residuals = []
        for number, value in own.items():
            others = [
                theirs[number] - usual[other]
                for other, theirs in logs.items()
                if other is not each and number in theirs
            ]
            if others or len(logs) == 1:
                residuals.append(value - statistics.median(others or [0]))
        errors[each] = NORMAL_95 * trimmed_error(residuals)[0] if len(residuals) >= BLOCKS else math.inf
    return errors


def in_a_race(logs: Mapping[Participant, Logs], errors: Mapping[Participant, float]) -> set[Participant]:
    """For the most throughput. One whose error is unknown takes all its turns anyway."""
    cost = {
        each: trimmed_mean(list(own.values())) - math.log(goal.batch_size if goal else 1)
        for each, own in logs.items()
        for goal in [each.allowance.goal]
    }
    leader, *others = sorted(cost, key=cost.__getitem__)
    rivals = {
        each
        for each in others
        if cost[each] - cost[leader] < math.hypot(errors[each], errors[leader]) < math.inf
    }
    return rivals and {leader, *rivals}


def shares_needed(participants: Sequence[Participant], rounds: int) -> dict[Participant, Fraction]:
    """Of the turns that each could take in so many rounds.

    This is decided once. To stop as soon as an interval happens to be narrow would make it too narrow.
    """
    logs = {each: {turn.round: turn.log_ms for turn in each.turns} for each in participants if each.turns}
    errors = errors_of(logs)
    racing = in_a_race(logs, errors) if logs else set()
    most = {each: each.turns_in(rounds) for each in participants}
    turns, for_noise = dict[Participant, float](most), dict[Participant, float]()
    for each, error in errors.items():
        if goal := each.allowance.goal:
            taken, weight = len(each.turns), IN_A_RACE if each in racing else 1
            for_noise[each] = min(taken * weight * (error / goal.error) ** 2, most[each])
            turns[each] = max(for_noise[each], taken * each.least_steps / each.steps_timed, taken + BLOCKS)
    if for_noise and len(participants) > 1:
        # A turn that is alone in its round says nothing of a ratio, so the noisiest one needs company.
        noisiest = max(for_noise, key=for_noise.__getitem__)
        needed, others = for_noise[noisiest], (each for each in participants if each is not noisiest)
        partner = max(others, key=lambda each: min(most[each], needed) + min(turns[each], most[each]))
        turns[partner] = max(turns[partner], needed)
    return {each: Fraction(math.ceil(min(turns[each], most[each])), most[each]) for each in participants}
