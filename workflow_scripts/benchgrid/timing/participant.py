"""A live process that takes turns: how long it warms up in each, and how many steps it has left."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from benchgrid.core import stats
from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.process import Event
from benchgrid.timing.disturbance import Disturbance

MOST_TURNS, FEWEST_TURNS = 100, 2
# After a pause, threads must wake and caches refill. That takes a few milliseconds, which a long step hides.
# A shorter one is warmed for so long, or for longer if probes show that it is not steady by then.
SHORT_STEP_MS, LONG_STEP_MS, LEAST_WARMING_MS = 1, 100, 10
PROBE_S, MOST_PROBES, MOST_PROBED_STEPS, PAUSE_S = 0.12, 3, 4096, 0.02
STEADY_WITHIN = 1.05
# Of the budget: what warm steps may take beside it.
WARMING_SHARE = 0.4
# Of the budget: however steady a step looks, it is watched for so long, in case it stalls.
LEAST_SHARE = 1 / 4
# Disturbed turns may take this many times as long as the calm ones would, and at least so many seconds.
PATIENCE, LEAST_PATIENCE_S = 3, 3
# One or two slow steps may be the host's, or a stall that recurs. If they are this share of the time,
# the budget may be stretched so many times to find out.
DOUBTFUL_SHARE, STRETCH = 0.08, 3


class Goal(NamedTuple):
    """What is enough for one process, so that it need not use all of its allowance."""

    error: float
    """Half of its time's 95% interval, as a share."""
    batch_size: int = 1
    samples_wanted: Callable[[Sequence[float]], float] = lambda samples_ms: 0
    """For its percentiles."""


class Allowance(NamedTuple):
    """Of timed steps, for one process."""

    steps: int
    seconds: float
    goal: Goal | None = None
    """With one it may take fewer steps, or more seconds if it seems to stall."""


class Turn(NamedTuple):
    round: int
    samples_ms: list[float]
    number: int = 0
    """Among all that the worker has taken."""

    @property
    def log_ms(self) -> float:
        """The logarithm of its median step, which is what estimates rest on."""
        return math.log(statistics.median_low(self.samples_ms))

    @property
    def row(self) -> list[float]:
        """As a set of rounds stores it."""
        middles = statistics.median_low(self.samples_ms), statistics.fmean(self.samples_ms)
        return [self.round, len(self.samples_ms), *(float(f"{ms:.5g}") for ms in middles)]


def unsteady_steps(probes: Sequence[Sequence[float]]) -> int:
    """How many steps after a pause are slower, in every probe, than those at its end. Rounded up."""
    start, length = 0, min(map(len, probes))
    while (end := max(2 * start, 1)) <= length // 2:
        ratios = (
            statistics.median(ms[start:end]) / statistics.median(ms[len(ms) * 3 // 4 :]) for ms in probes
        )
        if min(ratios) <= STEADY_WITHIN:
            break
        start = end
    return end if start > 1 else start


class Participant:
    """`step_ms` is a first guess. Between its turns it is stopped, or its threads would spin on the cores."""

    def __init__(self, process: CellProcess, step_ms: float, allowance: Allowance) -> None:
        self.process, self.step_ms, self.allowance = process, step_ms, allowance
        self.turns: list[Turn] = []
        self.disturbed: list[Turn] = []
        self._unsteady_steps = self.steps_timed = 0
        self.seconds = self.timed_s = self._lost_s = 0.0
        self.has_ended = self.gave_up = False
        self._asked = 0
        self._between_steps_ms = 0.0
        """For writing new inputs. It is not timed, and may take longer than a short step does."""
        self._medians_ms: list[float] = []

    def _ask(self, **order: float) -> Event | None:
        start = time.monotonic()
        self.process.worker.thaw()
        answer = self.process.time(**order)
        self.process.worker.freeze()
        self.seconds += time.monotonic() - start
        self._asked += 1
        self.has_ended = answer is None
        return answer

    def calibrate(self) -> None:
        """Finds its step time and warm steps. Its warm-up ran beside other work, and never paused."""
        probes: list[list[float]] = []
        while len(probes) < MOST_PROBES:
            time.sleep(PAUSE_S)
            before_s = self.seconds
            if not (answer := self._ask(steps=MOST_PROBED_STEPS, untimed=0, budget_s=PROBE_S, is_probe=True)):
                return
            probes.append([ms * answer.get("calls", 1) for ms in answer["samples_ms"]])
            self.step_ms = min(self.step_ms, statistics.median_low(probes[-1])) or 1e-6
            self._between_steps_ms = max(1000 * (self.seconds - before_s) - sum(probes[-1]), 0) / len(
                probes[-1]
            )
            self._unsteady_steps = 0
            if (unsteady := unsteady_steps(probes)) <= self.warm_steps:
                return
            self._unsteady_steps = unsteady

    @property
    def pace_ms(self) -> float:
        """From the start of one step to that of the next."""
        return self.step_ms + self._between_steps_ms

    @property
    def warm_steps(self) -> int:
        """Untimed, at the start of each turn."""
        least = math.ceil(LEAST_WARMING_MS / self.pace_ms) if self.step_ms < LONG_STEP_MS else 0
        return max(min(least, MOST_PROBED_STEPS), self._unsteady_steps)

    @property
    def planned_steps(self) -> int:
        steps, seconds, _ = self.allowance
        fewest = FEWEST_TURNS if self.step_ms < 1000 * FEWEST_TURNS * seconds else 1
        return min(steps, max(int(1000 * seconds / self.step_ms), fewest))

    @property
    def planned_turns(self) -> int:
        """The host changes within a second, so short turns are best, while warm steps are affordable."""
        steps = self.planned_steps
        spare_ms = (1 + WARMING_SHARE) * 1000 * self.allowance.seconds - steps * self.step_ms
        spare_steps = spare_ms / self.pace_ms
        affordable = int(spare_steps / self.warm_steps) if self.warm_steps else steps
        return min(steps, max(affordable, 2 * FEWEST_TURNS), MOST_TURNS)

    @property
    def is_active(self) -> bool:
        return not (self.has_ended or self.gave_up)

    @property
    def has_enough_turns(self) -> bool:
        return len(self.turns) >= min(self.planned_turns, 2 * FEWEST_TURNS if self.gave_up else 1)

    @property
    def samples_ms(self) -> list[float]:
        return [ms for turn in self.turns for ms in turn.samples_ms]

    def turns_in(self, rounds: int) -> int:
        return min(self.planned_turns, rounds)

    def steps_due(self, share: Fraction, rounds: int) -> int:
        """In a round by whose end it may have used that share of both its steps and its seconds."""
        turns = self.turns_in(rounds)
        if len(self.turns) >= turns * share:
            return 0
        if self.timed_s > self.allowance.seconds * share:
            return int(len(self.turns) < FEWEST_TURNS * share)
        due = math.ceil(self.planned_steps * (len(self.turns) + 1) / turns) - self.steps_timed
        return min(max(due, 1), self.allowance.steps - self.steps_timed)

    @property
    def may_stall(self) -> bool:
        """Whether more steps should show if its slowest ones recur."""
        (steps, seconds, goal), samples = self.allowance, self.samples_ms
        if not (goal and samples and self.steps_timed < steps and self.timed_s < STRETCH * seconds):
            return False
        return statistics.fmean(samples) > (1 + DOUBTFUL_SHARE) * stats.long_run_mean(samples)

    @property
    def least_steps(self) -> float:
        """With a goal: enough for its percentiles, and to see it stall."""
        steps, seconds, goal = self.allowance
        if not (goal and self.turns):
            return 0
        return min(
            steps, max(goal.samples_wanted(self.samples_ms), LEAST_SHARE * 1000 * seconds / self.pace_ms)
        )

    @property
    def lacks_steps(self) -> bool:
        return self.steps_timed < self.least_steps and self.timed_s < self.allowance.seconds

    @property
    def steps_of_a_further_turn(self) -> int:
        return min(max(self.steps_timed // len(self.turns), 1), self.allowance.steps - self.steps_timed)

    def take_turn(self, round: int, steps: int, disturbance: Disturbance, chance: random.Random) -> None:
        """Again and again while it is disturbed, until it gives up."""
        planned_s = (self.planned_steps + self.planned_turns * self.warm_steps) * self.step_ms / 1000
        while self.is_active:
            before = self.seconds
            # With a fixed number, a stall that recurs could fall on a warm step every time.
            untimed = self.warm_steps and self.warm_steps + int(chance.random() * (self.warm_steps / 2 + 0.8))
            # A short step stays on the core where it began, and a shared host's cores differ for seconds.
            start = {"core": round} if self.step_ms < SHORT_STEP_MS else {}
            if not (answer := self._ask(steps=steps, untimed=untimed, **start)):
                return
            turn = Turn(round, answer["samples_ms"], self._asked - 1)
            if not disturbance.spoils(answer["usage"]):
                self.turns.append(turn)
                self.steps_timed += steps
                # A long step's probe is a single step, which may have been a slow one.
                self._medians_ms.append(statistics.median_low(turn.samples_ms) * answer.get("calls", 1))
                self.step_ms = statistics.median_low([self.step_ms, *self._medians_ms]) or self.step_ms
                self.timed_s += sum(turn.samples_ms) * answer.get("calls", 1) / 1000
                return
            self.disturbed.append(turn)
            self._lost_s += self.seconds - before
            self.gave_up = (
                self._lost_s > max(PATIENCE * planned_s, LEAST_PATIENCE_S) and len(self.disturbed) > 2
            )
