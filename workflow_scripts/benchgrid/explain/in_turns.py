"""Lets the two sides of an explanation take turns, and works out what ours loses."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from benchgrid.core.rounds import ProcessTimes, RoundSet
from benchgrid.core.stats import half_width
from benchgrid.core.typed_json import Json
from benchgrid.explain.side import LiveSide, NoAnswerError
from benchgrid.timing.estimator import estimate
from benchgrid.timing.host import Host
from benchgrid.timing.model_times import ModelTimes
from benchgrid.timing.participant import Allowance, Participant, Turn
from benchgrid.timing.rounds import take_rounds

# Of the other side's step, and of the gap: a smaller loss is not worth a name.
LEAST_LOSS, LEAST_OF_THE_GAP = 0.02, 0.1
# What each side may take in one set of rounds.
OF_THE_STEP = Allowance(400, 1.5)
OURS, THEIRS = "ours", "theirs"


class Loss(NamedTuple):
    """Milliseconds per step, with a 95% interval."""

    value: float
    low: float
    high: float

    def minus(self, other: "Loss", times: float = 1) -> "Loss":
        value = self.value - times * other.value
        width = math.hypot(self.high - self.low, times * (other.high - other.low)) / 2
        return Loss(value, value - width, value + width)


def take_turns(sides: Sequence[LiveSide], prepared: list[Json], allowance: Allowance) -> list[list[Turn]]:
    """Of what each side has last prepared. A turn's `number` is its place in the process's `timed`."""
    processes = [side.start() for side in sides]
    for side, process in zip(sides, processes, strict=True):
        process.worker.timeout_s = process.worker.working_s + side.budget.left_s()
        process.worker.freeze()
        process.timed = []
    taking = [
        Participant(each, answer["step_ms"], allowance)
        for each, answer in zip(processes, prepared, strict=True)
    ]
    take_rounds(taking, Host(processes))
    if any(each.has_ended for each in taking):
        for side in sides:
            side.stop()
        sides[0].budget.left_s()
        raise NoAnswerError("a side failed while it was timed")
    return [each.turns for each in taking]


def round_set(turns: Sequence[Sequence[Turn]]) -> RoundSet:
    processes = (ProcessTimes(name, {}, "") for name in (OURS, THEIRS))
    found, host_blocks = estimate(list(zip(processes, turns, strict=True)))
    if not all(each.usual_ms for each in found):
        raise NoAnswerError("other work kept disturbing its turns")
    return RoundSet("", found, host_blocks=host_blocks)


def loss_in(sets: list[RoundSet]) -> tuple[Loss, float, float]:
    """What our side loses, the other's time, and the interval's half-width as a share of that."""
    times = ModelTimes(sets)
    ratio, their_ms = times.ratio(OURS, THEIRS), times.mean_ms(THEIRS)
    assert ratio
    loss = Loss(*(their_ms * ((end or ratio.estimate.value) - 1) for end in ratio.estimate))
    return loss, their_ms, half_width(ratio.estimate)
