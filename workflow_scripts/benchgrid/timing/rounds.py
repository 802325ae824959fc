"""Lets live processes take turns in random order. Every comparison of speed goes through here."""

import math
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

from benchgrid.timing.host import Host
from benchgrid.timing.participant import Participant
from benchgrid.timing.turns_needed import pilot_share, shares_needed


def rounds_for(turns: Iterable[int]) -> int:
    """More than the second largest number would leave one process alone in them."""
    return min(sorted(turns)[-2:], default=0)


def take_rounds(participants: Sequence[Participant], host: Host) -> list[float]:
    """Returns when each round began. One that takes fewer turns sits some rounds out, evenly."""
    chance, began = random.Random(), []
    reached = dict.fromkeys(participants, Fraction(0))

    def active() -> list[Participant]:
        return [each for each in participants if each.is_active]

    def take_round(due: dict[Participant, int]) -> None:
        host.between_rounds()
        began.append(time.monotonic())
        order = [each for each, steps in due.items() if steps > 0]
        for each in chance.sample(order, len(order)):
            each.take_turn(len(began) - 1, due[each], host.disturbance, chance)

    def take_until(shares: Mapping[Participant, Fraction]) -> None:
        """Until each has had that share of its allowance."""
        left = {each: share - reached[each] for each, share in shares.items()}
        count = rounds_for(math.ceil(share * each.turns_in(rounds)) for each, share in left.items())
        for _ in range(count):
            reached.update({each: reached[each] + left[each] / count for each in active()})
            take_round({each: each.steps_due(reached[each], rounds) for each in active()})

    with host:
        for each in participants:
            each.calibrate()
        rounds = rounds_for(each.planned_turns for each in active())
        if any(each.allowance.goal for each in participants):
            take_until({each: pilot_share(each, rounds) for each in active()})
        take_until(shares_needed(active(), rounds))
        while unfinished := [each for each in active() if each.may_stall or each.lacks_steps]:
            take_round({each: each.steps_of_a_further_turn for each in unfinished})
    return [round(at - began[0], 2) for at in began]
