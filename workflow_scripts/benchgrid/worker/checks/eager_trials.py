"""Runs the trials in eager, and finds how much their answers and their work vary by themselves."""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
import sys
import time
import traceback
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from benchgrid.core.reference import BY_NAME, BY_PLACE, FALLBACK_TRUTH, TRUTH, TRYING, UNSEEN, ReferenceNote
from benchgrid.core.spec import Spec
from benchgrid.worker.channel import Channel
from benchgrid.worker.checks.accuracy import has_nan, results_of
from benchgrid.worker.checks.allowance import NOISE, distances, norm
from benchgrid.worker.checks.answers import CARRIED, DROPOUT, LATER, OWN, Answers, draw_names, prefixed
from benchgrid.worker.checks.common_terms import on_common_terms, seeded_in
from benchgrid.worker.checks.deferred_work import subclasses_in
from benchgrid.worker.checks.dropout_rates import (
    NEGLIGIBLE_RATE,
    DropoutCalls,
    MasksOfSeed,
    dropout_at,
    rates_in,
)
from benchgrid.worker.checks.dropout_series import gap_between
from benchgrid.worker.checks.greedy import choices_in
from benchgrid.worker.checks.step_counts import flops_of
from benchgrid.worker.checks.ties import with_ties
from benchgrid.worker.checks.trials import Trials
from benchgrid.worker.checks.unseen import CHANGES, EXTREMES
from benchgrid.worker.checks.work import Work, dispatched_work
from benchgrid.worker.internals.profiler import IN_UPDATE, Event, events_of, outside
from benchgrid.worker.models.state import State
from benchgrid.worker.seeding import seed_everything

# Each draw costs a step at every precision. Quick models get many, which a rare fault needs, and slow ones
# get enough unless they are very slow. The seconds are those of fp32.
FEWEST_DRAWS, ENOUGH_DRAWS, MOST_DRAWS = 2, 5, 40
SPARE_S, SPARE_S_IN_TRAIN, MOST_S = 0.3, 1.5, 3
# So many draws must give the work that the model's own inputs give.
WATCHED_DRAWS = 2
READS_VALUES = (
    "_local_scalar_dense",
    "nonzero",
    "equal",
    "resolve_neg",
    "masked_select",
    "_unique2",
    "bincount",
)


def is_sound(answers: Answers, own: Answers) -> bool:
    overflows = any(name.startswith("infin") and name not in own for name in answers)
    return bool(answers) and not (has_nan(answers) or overflows)


def operators_in(events: list[Event]) -> list[tuple[str, Any]]:
    return [(each.name, each.shapes) for each in outside(events, (IN_UPDATE,)) if not each.nbytes]


def size_of(work: Work) -> int:
    return sum(sum(counted.values()) for counted in vars(work).values())


class Attempts(NamedTuple):
    """Tells the launcher which change of the inputs is being tried, in case it ends this process."""

    channel: Channel
    phase: str
    fatal: Collection[str]

    def announce(self, change: str | None) -> None:
        self.channel.enter(f"{self.phase}{TRYING}{change}" if change else self.phase)


def random_states(device: torch.device) -> list[Any]:
    on_device = torch.cuda.get_rng_state(device).tolist() if device.type == "cuda" else None
    return [random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist(), on_device]


class EagerTrials:
    """`lead` is fp32's note, if there is one yet. Its draws are then taken as they are."""

    def __init__(
        self,
        state: State,
        spec: Spec,
        part: str,
        tolerance: float,
        lead: ReferenceNote | None,
        attempts: Attempts,
    ) -> None:
        self.workload, self.trials, self.lead = state.workload, Trials(state, spec.seed), lead
        self.check_steps, self.tolerance = spec.check_steps, tolerance
        self.studies_itself = part == FALLBACK_TRUTH  # its variation stands for that of all precisions
        # Only the user's own code has other versions, which draw their weights in another order.
        self.is_for_other_versions = bool(spec.model.get("factory")) and part in (FALLBACK_TRUTH, TRUTH)
        self.note = ReferenceNote()
        self._works: list[Work] = []
        self._events: list[Event] = []
        self._attempts = attempts

    def _try_in_turn(self, changes: Sequence[str | None], attempt: Callable[[str | None], bool]) -> None:
        """Until `attempt` says that it wants no more. The model may refuse any of them."""
        for change in (each for each in changes if each not in self._attempts.fatal):
            self._attempts.announce(change)
            try:
                if attempt(change):
                    break
            except Exception:
                traceback.print_exc()
                try:
                    self.workload.device.finish_step()
                except Exception:
                    sys.exit("the device is lost")  # the launcher starts another process, without this change
        self._attempts.announce(None)

    def _profiled_step(self) -> Any:
        with torch.autograd.profiler.profile(record_shapes=True) as profile:
            result = self.workload.step()
        self._events = events_of(profile) or []
        return result

    def _watched_step(self) -> Any:
        before = random_states(self.workload.device.handle)
        result = self._profiled_step() if self.studies_itself else self.workload.step()
        self.note.is_random = self.note.is_random or random_states(self.workload.device.handle) != before
        self.note.subclasses = subclasses_in(result)
        self.note.greedy = self.note.greedy or choices_in(self.workload.token_logits(result))
        if self.studies_itself:
            self._works.append(dispatched_work(self._events) or Work())
        return result

    def _first(self) -> Answers:
        """As a cell after its warm-up. Also notes the step's dropout."""
        calls, state = DropoutCalls(), self.trials.state

        def step() -> Any:
            calls.seen.clear()
            self._works.clear()
            self.note.greedy = []
            with calls if self.workload.training else contextlib.nullcontext():
                return self._watched_step()

        self.trials.start_own()
        answers = self.trials.take(step)
        if not (settled := state.observe()):
            while not settled:
                state.rewind()
                self.workload.step()
                settled = state.observe()
            state.keep_as_settled()
            self.trials.start_own()
            answers = self.trials.take(step)
        if self.workload.training and (calls.seen or rates_in(self.workload.module)):
            self.note.dropout = [[kind, rate, elements] for (kind, rate), elements in calls.seen.items()]
        return answers

    def run(self) -> Answers:
        first = self._first()
        if self.note.dropout is None:
            return {**self._without_dropout(first), **self._drawn(first)}
        if self.studies_itself:
            self.note.masks_repeat = self._next_step_repeats(first)
        answers = {**prefixed(DROPOUT, first), **self._drawn(first)}
        if self.studies_itself:
            self._note_sensitivity(DROPOUT, self._nudged(self.trials.start_own), first)
        with dropout_at(NEGLIGIBLE_RATE, self.workload.module):
            self._works.clear()
            self.trials.start_own()
            return {**answers, **self._without_dropout(self.trials.take(self._watched_step))}

    def _next_step_repeats(self, last: Answers) -> bool:
        self.trials.start_unseeded()
        gap = gap_between(self.trials.take_results(), last)
        return gap is not None and gap.distance <= NOISE

    def _without_dropout(self, own: Answers) -> Answers:
        trials, training = self.trials, self.workload.training
        later = trials.train_on(own, self.check_steps) if training else {}
        unseen = self._unseen(own)
        carried = self._carried() if trials.state.is_carried and not training else {}
        if self.studies_itself:
            self._measure_variation(own)
            self.note.flops = flops_of(self._works[0]) or 0
            self.note.changing_work = self._changing_work(own)
        if self.studies_itself and training:
            nudged = self._nudged(trials.start_own)
            self._note_sensitivity(OWN, nudged, own)
            self._note_sensitivity(LATER, trials.train_on(nudged, self.check_steps), later)
            if unseen:
                self._note_sensitivity(UNSEEN, self._nudged(trials.start_unseen), unseen)
        if self.tolerance and not training:
            own = with_ties(own, trials, trials.start_own, self.tolerance)
            unseen = with_ties(unseen, trials, trials.start_unseen, self.tolerance)
            carried = with_ties(carried, trials, trials.start_carried, self.tolerance)
        answers = {**own, **prefixed(LATER, later), **prefixed(UNSEEN, unseen), **prefixed(CARRIED, carried)}

        def add(extreme: str | None) -> bool:
            if (found := self._changed(extreme, str(extreme), own)) and trials.inputs_differ:
                answers.update(prefixed(str(extreme), self._studied(extreme, str(extreme), found)))
            return False

        self._try_in_turn(list(filter(trials.writer.choose, EXTREMES)), add)
        return {**answers, **self._on_common_terms(own)} if self.is_for_other_versions else answers

    def _on_common_terms(self, own: Answers) -> Answers:
        answers: Answers = {}

        def add(trial: str | None) -> bool:
            self.trials.start_own()
            with on_common_terms(self.workload, str(trial), self.note.seeded or []):
                found = self.trials.take_results()
            answers.update(prefixed(str(trial), found) if is_sound(found, own) else {})
            return False

        def find_seeded(_: str | None) -> bool:
            self.trials.start_own()
            self.note.seeded = self.lead.seeded if self.lead else seeded_in(self.workload)
            return True

        self._try_in_turn(["another seed"], find_seeded)
        if self.note.seeded is not None:
            self._try_in_turn([BY_NAME, BY_PLACE], add)
        return answers

    def _changed(self, change: str | None, trial: str, own: Answers, profiled: bool = False) -> Answers:
        """Empty if those inputs make the model overflow."""
        self.trials.start_changed(change, trial)
        answers = self.trials.take_results(self._profiled_step if profiled else None)
        return answers if is_sound(answers, own) else {}

    def _studied(self, change: str | None, trial: str, answers: Answers) -> Answers:
        """Finds how far rounding can move them."""
        start = functools.partial(self.trials.start_changed, change, trial)
        if not self.workload.training:
            return with_ties(answers, self.trials, start, self.tolerance) if self.tolerance else answers
        if self.studies_itself:
            start()
            self.trials.nudge_weights()
            if self.note.dropout is None or trial in EXTREMES:
                self._note_sensitivity(trial, self.trials.take_results(), answers)
            else:
                self._note_mask_gap(answers)
        return answers

    def _note_mask_gap(self, answers: Answers) -> None:
        with MasksOfSeed(self.trials.seed + 1 + len(self.note.mask_gaps)):
            other = self.trials.take_results()
        if gap := gap_between(other, answers):
            self.note.mask_gaps.append(list(gap))

    def _wants_a_draw(self, taken: int, seconds: float) -> bool:
        if self.lead:  # an emulated type can be a hundred times as slow
            return taken < self.lead.draws and (taken < FEWEST_DRAWS or seconds < 4 * MOST_S)
        spare_s = SPARE_S_IN_TRAIN if self.workload.training else SPARE_S
        return taken < FEWEST_DRAWS or seconds < (MOST_S if taken < ENOUGH_DRAWS else spare_s)

    def _draws_of(self, change: str | None, own: Answers, own_operators: list[Any]) -> Answers:
        """Empty unless eager takes them all well, and does the same work on them to give other answers."""
        answers: Answers = {}
        start, self.note.draws, self.note.mask_gaps = time.perf_counter(), 0, []
        for taken, trial in enumerate(draw_names(MOST_DRAWS)):
            if not self._wants_a_draw(taken, time.perf_counter() - start):
                break
            is_watched = bool(change and not self.lead and taken < WATCHED_DRAWS)
            if not (found := self._changed(change, trial, own, is_watched)):
                return {}
            if is_watched and operators_in(self._events) != own_operators:
                return {}
            if is_watched and self.trials.inputs_differ and not any(distances(own, found).values()):
                return {}
            answers |= prefixed(trial, self._studied(change, trial, found))
            self.note.draws += 1
        return answers

    def _drawn(self, own: Answers) -> Answers:
        """For the timed steps. Where no change suits the model, each draw is of its own inputs."""
        if self.lead:
            changes, own_operators, self.note.reads_values = [self.lead.drawn], [], self.lead.reads_values
        else:
            if not (self.studies_itself and self.note.dropout is None):  # the very first step may do more
                self._changed(None, OWN, own, profiled=True)
            changes = list(filter(self.trials.writer.choose, CHANGES))
            own_operators = operators_in(self._events)
            self.note.reads_values = any(
                name.removeprefix("aten::") in READS_VALUES for name, _ in own_operators
            )
        answers: Answers = {}

        def take(change: str | None) -> bool:
            answers.update(self._draws_of(change, own, own_operators))
            self.note.drawn = change
            return bool(answers)

        self._try_in_turn(list(dict.fromkeys([*changes, None])), take)
        self.note.draws = self.note.draws if answers else 0
        return answers

    def _carried(self) -> Answers:
        try:
            self.trials.start_carried()
            return self.trials.take()
        except Exception:  # its cache may have room for only one step
            traceback.print_exc()
            return {}

    def _unseen(self, own: Answers) -> Answers:
        """With the first change of the inputs that the model takes well. In train the weights move anyway."""
        found: Answers = {}

        def take(change: str | None) -> bool:
            nonlocal found
            self.trials.change = change
            self.trials.start_unseen()
            answers = self.trials.take() if self.trials.inputs_differ or not change else {}
            if not is_sound(results_of(answers), own):
                return False
            found, self.note.unseen = answers, change
            return any(distances(results_of(answers), results_of(own)).values())

        self._try_in_turn([*CHANGES, None] if self.workload.training else list(CHANGES), take)
        self.trials.change = self.note.unseen
        return found

    def _nudged(self, start: Callable[[], None]) -> Answers:
        start()
        self.trials.nudge_weights()
        return self.trials.take()

    def _note_sensitivity(self, trial: str, nudged: Answers, answers: Answers) -> None:
        self.note.sensitivity |= prefixed(trial, distances(nudged, answers))

    def _again(self, own: Answers, seed: int) -> dict[str, float]:
        self.trials.start_own()
        seed_everything(seed)
        found = distances(self.trials.take(self._watched_step, own), own)
        rounding = self.trials.rounding_of_updates() if any(found.values()) else {}
        return {name: max(distance - rounding.get(name, 0.0), 0.0) for name, distance in found.items()}

    def _measure_variation(self, own: Answers) -> None:
        seed, note = self.trials.seed, self.note
        note.variation = self._again(own, seed + 1)
        if any(note.variation.values()):
            draws = [note.variation, self._again(own, seed + 2), self._again(own, seed + 3)]
            note.variation = {name: max(draw[name] for draw in draws) for name in own}
            # What differs even with the same seed follows a state that we cannot restore, and has no bound.
            note.drift = self._again(own, seed)

    def _changing_work(self, own: Answers) -> str | None:
        """Work that is done once, at random or in every tenth step is the model's own. A trend is not."""
        first = size_of(self._works[0])
        if all(size_of(work) == first for work in self._works):
            return None
        for _ in range(4):
            self._again(own, self.trials.seed)
        sizes = list(map(size_of, self._works[-4:]))
        trend = len(set(sizes)) == len(sizes) and sizes in (sorted(sizes), sorted(sizes, reverse=True))
        drifts = any(distance > NOISE * norm(own[name].values) for name, distance in self.note.drift.items())
        if not (trend or (drifts and first not in sizes)):
            return None
        return f"in eager it went from {first:,} operations to {sizes[-1]:,} within {len(self._works)} steps"
