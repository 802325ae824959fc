"""Runs the trials in eager, and finds how much their answers and their work vary by themselves."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable
from typing import Any

import torch

from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.reference import FALLBACK_TRUTH, ReferenceNote
from benchgrid.worker.checks.accuracy import has_nan, results_of
from benchgrid.worker.checks.allowance import NOISE, distances, norm
from benchgrid.worker.checks.answers import CARRIED, DROPOUT, LATER, UNSEEN, Answers, prefixed
from benchgrid.worker.checks.dropout_rates import NEGLIGIBLE_RATE, DropoutCalls, dropout_at, rates_in
from benchgrid.worker.checks.step_counts import flops_of
from benchgrid.worker.checks.ties import with_ties
from benchgrid.worker.checks.trials import Trials
from benchgrid.worker.checks.unseen import CHANGES
from benchgrid.worker.checks.work import Work, dispatched_work
from benchgrid.worker.internals.profiler import events_of
from benchgrid.worker.models.state import State
from benchgrid.worker.seeding import seed_everything


def size_of(work: Work) -> int:
    return sum(sum(counted.values()) for counted in vars(work).values())


class EagerTrials:
    """`studies_itself` is for fp32, whose variation stands for that of all precisions."""

    def __init__(
        self, state: State, seed: int, check_steps: int, tolerance: float, studies_itself: bool
    ) -> None:
        self.workload, self.trials = state.workload, Trials(state, seed)
        self.check_steps, self.tolerance, self.studies_itself = check_steps, tolerance, studies_itself
        self.note = ReferenceNote()
        self._works: list[Work] = []

    def _watched_step(self) -> Any:
        if not self.studies_itself:
            return self.workload.step()
        with torch.autograd.profiler.profile(record_shapes=True) as profile:
            result = self.workload.step()
        self._works.append(dispatched_work(events_of(profile) or [], False) or Work())
        return result

    def _first(self) -> Answers:
        """As a cell after its warm-up. Also notes the step's dropout."""
        calls, state = DropoutCalls(), self.trials.state

        def step() -> Any:
            calls.seen.clear()
            self._works.clear()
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
            return self._without_dropout(first)
        answers = prefixed(DROPOUT, first)
        if self.studies_itself:
            self.note.sensitivity |= prefixed(DROPOUT, distances(self._nudged(self.trials.start_own), first))
        with dropout_at(NEGLIGIBLE_RATE, self.workload.module):
            self._works.clear()
            self.trials.start_own()
            return {**answers, **self._without_dropout(self.trials.take(self._watched_step))}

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
            self.note.sensitivity |= distances(nudged, own)
            self.note.sensitivity |= prefixed(
                LATER, distances(trials.train_on(nudged, self.check_steps), later)
            )
            if unseen:
                self.note.sensitivity |= prefixed(
                    UNSEEN, distances(self._nudged(trials.start_unseen), unseen)
                )
        if self.tolerance and not training:
            own = with_ties(own, trials, trials.start_own, self.tolerance)
            unseen = with_ties(unseen, trials, trials.start_unseen, self.tolerance)
            carried = with_ties(carried, trials, trials.start_carried, self.tolerance)
        return {**own, **prefixed(LATER, later), **prefixed(UNSEEN, unseen), **prefixed(CARRIED, carried)}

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
        # Columns may have ranges of their own, and on CUDA an index out of range ends the process.
        changes = list(CHANGES)[self.workload.device.handle.type == "cuda" :]
        for change in [*changes, *[None] * self.workload.training]:
            self.trials.choose(change)
            try:
                self.trials.start_unseen()
                answers = self.trials.take() if self.trials.inputs_differ or not change else {}
            except Exception:
                traceback.print_exc()
                continue
            results = results_of(answers)
            overflows = any(name.startswith("infin") and name not in own for name in results)
            if results and not has_nan(results) and not overflows:
                found, self.note.unseen = answers, change
                if any(distances(results, results_of(own)).values()):
                    break
        self.trials.choose(self.note.unseen)
        return found

    def _nudged(self, start: Callable[[], None]) -> Answers:
        """After a change to the weights of the size of fp32's tolerance."""
        start()
        self.trials.nudge_weights(PRECISIONS[FALLBACK_TRUTH].tolerance)
        return self.trials.take()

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
