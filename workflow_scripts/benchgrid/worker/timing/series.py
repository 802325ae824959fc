"""Gives every step inputs that the backend has not seen, and keeps the answers of some for the check.

The reference has answers for a few draws of the inputs. Each of those takes the place of one random draw,
once in a process, so its inputs do not tell a backend which steps count.
"""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

from benchgrid.core.record_parts import IN_A_SERIES, Proof
from benchgrid.core.reference import ReferenceNote
from benchgrid.worker.checks.accuracy import Trial
from benchgrid.worker.checks.answers import draw_names
from benchgrid.worker.checks.deferred_work import DeferredWork
from benchgrid.worker.checks.trials import Trials
from benchgrid.worker.checks.unseen import number_of
from benchgrid.worker.cores import OneThread
from benchgrid.worker.parallel import group
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.timing.peak_memory import PeakMemory
from benchgrid.worker.timing.steps import time_steps
from benchgrid.worker.timing.upkeep import Upkeep
from benchgrid.worker.timing.usage import page_faults

# On average, one turn in so many has a checked step. The estimate trims that share, so it would not gain
# from a backend that had stored those answers in an earlier process.
TURNS_PER_CHECK = 5
MOST_TRIES, MOST_RETAKEN = 8, 3
NOT_FRESH = "that each timed step computes its answer, since"


class Series:
    """`note` is the reference's, at the cell's precision. Without `deferred`, no answer is kept."""

    def __init__(
        self,
        upkeep: Upkeep,
        trials: Trials,
        note: ReferenceNote,
        peak: PeakMemory,
        deferred: DeferredWork | None,
    ) -> None:
        self.upkeep, self.trials, self.note, self.peak, self.deferred = upkeep, trials, note, peak, deferred
        self.writer, self.workload = trials.writer, trials.workload
        self._chance = random.Random(group.of_first(random.SystemRandom().getrandbits(64)))
        self._unused = draw_names(note.draws if deferred else 0)
        self._chance.shuffle(self._unused)
        self._change = note.drawn
        self.writer.choose(self._change)
        self._seen: set[int] | None = None if self.writer.has_endless_draws else set()
        self._why_not_fresh = (
            "" if self._change else "no other inputs were found that give eager the same work"
        )
        self._turns_to_check = self._checked_step = 0
        self._steps = self._retaken = 0
        self._is_timed = True
        self.timed_draws: set[str] = set()
        self.own_page_faults = 0
        """Those that the check has caused between steps."""
        self._taken: list[Trial] = []
        self.checking: str | None = None
        """The draw of the step under way, if its answer is kept."""
        # XLA may compile and run a program to write a tensor, as it does for a sharded one.
        self._writing = upkeep.uncounted if upkeep.backend.counts_per_step else contextlib.nullcontext

    def begin_turn(self, steps: int, untimed: int) -> None:
        self._turns_to_check -= 1
        if self._turns_to_check < 0 and self._unused:
            self._turns_to_check = self._chance.randrange(2 * TURNS_PER_CHECK - 1)
            self._checked_step = self._steps + untimed + 1 + self._chance.randrange(steps)

    def before_step(self) -> None:
        self._steps += 1
        self.checking = self._unused.pop() if self._steps == self._checked_step else None
        self.upkeep.before_step()
        if self.checking:
            self._prepare_the_checked_step()
        with self._writing():
            if self.checking:
                self.writer.write(number_of(self.checking))
            else:
                self._write_new_values()
        self.workload.device.empty_cache()

    @contextlib.contextmanager
    def _outside_the_figures(self) -> Iterator[None]:
        faults = page_faults()
        with self.upkeep.uncounted(), OneThread():
            yield
        self.own_page_faults += page_faults() - faults

    def _prepare_the_checked_step(self) -> None:
        if self.workload.training or len(self.workload.batches) > 1:
            self.peak.pause()
        if self.workload.training:
            with self._outside_the_figures():
                self.upkeep.look_for_divergence()
                self.trials.return_to_first_weights()
        if self.note.is_random:
            seed_everything(self.trials.seed)

    def _write_new_values(self) -> None:
        for _ in range(MOST_TRIES):
            self.writer.write(self._chance.getrandbits(62))
            if self._seen is None or self._why_not_fresh:
                return
            if (digest := self.writer.digest()) not in self._seen:
                self._seen.add(digest)
                return
        self._why_not_fresh = "its inputs have too few orders for each step to get a new one"

    def after_step(self, result: Any, step_ms: float) -> None:
        if not (self.checking and self.deferred):
            return
        with self.deferred.reading(result, step_ms), self.peak.paused(), self._outside_the_figures():
            answers = group.of_first(self.trials.results(result))
        if self._is_timed:
            self.timed_draws.add(self.checking)
        step = f"timed step {self._steps}" if self._is_timed else f"step {self._steps}"
        unseen = ", with inputs that it had not seen" if self._change else ""
        self._taken.append(Trial(self.checking, answers, f"{unseen}, in {step} {IN_A_SERIES}"))

    def attempt(self, turn: Callable[[], Any]) -> Any:
        """None if the turn must be taken again, since a rare draw made the model itself raise or branch."""
        if not self._change:
            return turn()
        compiles = self.upkeep.backend.compile_count()
        try:
            taken = turn()
        except Exception:
            if self.checking or group.size() > 1 or not self._raises_in_eager():
                raise
            return self._give_up_the_turn("eager refuses some of the other inputs")
        if self.note.reads_values and any(group.of_all(self.upkeep.backend.compile_count() != compiles)):
            self.upkeep.leave_out_compiles_since(compiles)
            return self._give_up_the_turn("other inputs make it compile again and again")
        return taken

    def _raises_in_eager(self) -> bool:
        try:
            with self.upkeep.uncounted(), self.upkeep.backend.in_eager():
                self.workload.step()
        except Exception:
            return True
        return False

    def _give_up_the_turn(self, why: str) -> None:
        self._checked_step, self._retaken = 0, self._retaken + 1
        if self._retaken > MOST_RETAKEN:
            self._change, self._why_not_fresh, self._turns_to_check = None, why, 2**62
            with self.upkeep.uncounted():
                self.writer.choose(None)

    def trials_taken(self, with_the_rest: bool) -> Iterator[Trial]:
        """Those of the timed steps, and then in a row the draws that no timed step has had."""
        yield from list(self._taken)
        self._is_timed, self._change = False, self.note.drawn
        self.trials.return_to_own_inputs()
        self.writer.choose(self._change)
        while with_the_rest and self._unused:
            self._checked_step = self._steps + 1
            time_steps(self.workload.step, 1, math.inf, self)
            yield self._taken[-1]

    def proof(self, is_blind: bool) -> Proof:
        """`is_blind` says that the check cannot tell one draw's answer from another's."""
        if self._why_not_fresh:
            return Proof(None, f"{NOT_FRESH} {self._why_not_fresh}")
        if not self.note.draws:
            return Proof(None, f"{NOT_FRESH} fp64 cannot take the other inputs")
        if is_blind:
            return Proof(None, f"{NOT_FRESH} other inputs change that by less than the check allows")
        return Proof(True, "each timed step had inputs of its own, and the answers of some were compared")
