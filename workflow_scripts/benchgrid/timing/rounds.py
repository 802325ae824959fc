"""Lets live processes take turns in random order. Every comparison of speed goes through here."""

import random
import time
from collections.abc import Sequence

from benchgrid.timing.host import Host
from benchgrid.timing.participant import Participant


def take_rounds(participants: Sequence[Participant], host: Host) -> list[float]:
    """Returns when each round began. One with a slower step sits some rounds out, evenly."""
    chance, began = random.Random(), []

    def take_round(due: dict[Participant, int]) -> None:
        host.between_rounds()
        began.append(time.monotonic())
        order = [each for each, steps in due.items() if steps > 0]
        for each in chance.sample(order, len(order)):
            each.take_turn(len(began) - 1, due[each], host.disturbance, chance)

    with host:
        for each in participants:
            each.calibrate()
        # More than the second quickest can take would leave the quickest alone in them.
        planned = sorted(each.planned_turns for each in participants if each.is_active)
        rounds = min(planned[-2:], default=0)
        for number in range(rounds):
            take_round({each: each.steps_due(number, rounds) for each in participants if each.is_active})
        while doubtful := [each for each in participants if each.is_active and each.may_stall]:
            take_round({each: max(each.steps_timed // len(each.turns), 1) for each in doubtful})
    return [round(at - began[0], 2) for at in began]
