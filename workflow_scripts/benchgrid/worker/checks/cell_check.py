"""Runs a cell's trials, and gives them to the judge."""

from __future__ import annotations

import itertools
import math
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.precisions import Precision
from benchgrid.core.record_parts import RAISED_IN_CHECK, Accuracy, Proof
from benchgrid.core.reference import FALLBACK_TRUTH, ROUNDED_PRODUCTS, UNSEEN, parts_for
from benchgrid.core.spec import Spec
from benchgrid.core.text import count
from benchgrid.worker.checks.accuracy import (
    Judge,
    Trial,
    WrongAnswerError,
    has_nan,
    relative_distance,
    results_of,
)
from benchgrid.worker.checks.allowance import distances, norm
from benchgrid.worker.checks.answers import (
    CARRIED,
    DROPOUT,
    LATER,
    LOSS_OF_STEP,
    OWN,
    Answers,
    load_part,
    of_trial,
)
from benchgrid.worker.checks.dropout_probe import KINDS, Probed, probe_dropout
from benchgrid.worker.checks.dropout_rates import NEGLIGIBLE_RATE, dropout_at
from benchgrid.worker.checks.dropout_series import AT_THE_REAL_RATE, Gap, fault_in, gap_between
from benchgrid.worker.checks.greedy import choices_in, with_tokens
from benchgrid.worker.checks.shared_answers import note_on_gradients, shared_part
from benchgrid.worker.checks.unseen import EXTREMES
from benchgrid.worker.failures import describe_failure
from benchgrid.worker.timing.series import Series

# Two masks that drop this many elements are never the same by chance.
MANY_DROPPED = 30


class CellCheck:
    def __init__(self, spec: Spec, reference: Path, series: Series, takes_all_draws: bool) -> None:
        """`takes_all_draws` is for a process that no timed one follows."""
        self.spec, self.workload, self.backend = spec, series.workload, series.upkeep.backend
        self.series, self.trials, self._takes_all_draws = series, series.trials, takes_all_draws
        self.parts = {part: load_part(reference, part) for part in parts_for(spec.reference_precisions)}
        self._weights_differ = False
        if counterparts := self.workload.counterparts:
            self.parts = {name: shared_part(part, counterparts) for name, part in self.parts.items()}
            self._weights_differ = self.workload.training and counterparts.has_new_weights
        self.eager, self._yardstick = self.parts[spec.precision], spec.precision
        self.written = self.eager.written
        self.notes = [note_on_gradients(counterparts)] if counterparts and self._weights_differ else []
        self.steps = 0
        self.losses: list[list[float | None]] | None = None

    @property
    def reference_flops(self) -> int:
        return self.parts[FALLBACK_TRUTH].note.flops // self.spec.ranks

    def allow_for_rounded_products(self) -> None:
        """Eager on a CPU rounds nothing at fp32, so its error there would allow nothing."""
        if ROUNDED_PRODUCTS in self.parts and not self.parts[ROUNDED_PRODUCTS].failure:
            self._yardstick = ROUNDED_PRODUCTS

    def _take(self, step: Callable[[], Any] | None = None) -> Answers:
        self.steps += 1
        return self.trials.take(step, self.written)

    def first_step(self, step: Callable[[], Any]) -> None:
        """From the first state, on the inputs that were timed."""

        def watched() -> Any:
            result = step()
            self._greedy = choices_in(self.workload.token_logits(result))
            return result

        self.trials.start_own()
        self.first = self._take(watched)

    def _judge(self, rule: Precision) -> Judge:
        spec = self.spec
        return Judge(
            self.parts,
            self._yardstick,
            rule,
            spec.tolerance,
            self.backend.cause_of_error,
            bool(spec.weight_bits),
        )

    def brief_verdict(self, rule: Precision) -> Accuracy:
        """For code that another process has checked: on the first step, and on those of the series."""
        judge = self._judge(rule)
        if self.eager.note.dropout is None:
            accuracy = judge.verdict(self.first, self._guarded(self._series()))
        else:
            fault = self._fault_at_the_real_rate(judge)
            accuracy = replace(judge.accuracy, verdict="fail", reason=fault) if fault else judge.accuracy
        return replace(accuracy, steps=self.steps)

    def verdict(self, rule: Precision) -> Accuracy:
        """It may compile again, so all else that is asked of the compiled code must be done by now."""
        judge = self._judge(rule)
        if self.eager.note.dropout is None:
            trials = itertools.chain(self._trials(judge, self.first), self._series())
            accuracy = judge.verdict(self.first, self._guarded(trials))
        else:
            accuracy = self._with_dropout(judge)
        self.notes += judge.notes
        accuracy = with_tokens(accuracy, self._greedy, judge.eager.note.greedy, rule)
        return replace(accuracy, steps=self.steps, losses=self.losses)

    def fresh_inputs_proof(self, rule: Precision) -> Proof:
        is_blind = self.eager.note.dropout is None and self._judge(rule).would_pass_a_stale_draw()
        return self.series.proof(is_blind)

    def _series(self) -> Iterator[Trial]:
        for trial in self.series.trials_taken(self._takes_all_draws and self._may_differ_from_eager):
            self.steps += 1
            yield trial

    @property
    def _may_differ_from_eager(self) -> bool:
        return not self.spec.is_plain_eager or self.spec.cell.device != self.spec.reference_device

    def _with_dropout(self, judge: Judge) -> Accuracy:
        probed = self._probe(judge)
        if fault := probed.fault or self._fault_at_the_real_rate(judge):
            return replace(
                judge.accuracy, verdict="fail", reason=fault, nan=bool(has_nan(results_of(self.first)))
            )
        same_masks = [Trial(DROPOUT, self.first, ", with dropout at its real rate and eager's masks")]
        with dropout_at(probed.least_rate, self.workload.module):
            self.backend.forget_graphs()
            self.trials.start_own()
            own = self._take()
            further = itertools.chain(
                same_masks if probed.draws_eagers_masks else [], self._guarded(self._trials(judge, own))
            )
            return judge.verdict(own, further)

    def _probe(self, judge: Judge) -> Probed:
        spec, uses = self.spec, [(kind, rate) for kind, rate, _ in self.eager.note.dropout or []]
        beside_eager = spec.cell.device == spec.reference_device
        if not self._may_differ_from_eager:
            return Probed("", True, NEGLIGIBLE_RATE)
        dtype = self.workload.dtype or torch.float32
        try:
            probed = probe_dropout(uses, self.backend.compiled, self.workload.device, dtype)
        except Exception as error:
            traceback.print_exc()
            judge.note(f"its dropout could not be probed: {describe_failure(error).reason}")
            return Probed("", False, 0.0)
        same_masks = probed.draws_eagers_masks and beside_eager and self.backend.keeps_eagers_layouts
        same_masks = same_masks and not spec.variant.rewrite  # it may draw them in another order or shape
        unprobed = [kind for kind, _ in uses if kind not in KINDS] if uses else ["dropout"]
        if unprobed and not same_masks:
            judge.note(f"the rate and scale of its {unprobed[0]} are not checked")
        return probed._replace(draws_eagers_masks=same_masks)

    def _fault_at_the_real_rate(self, judge: Judge) -> str:
        """What shows in the timed code whatever its masks."""
        (eager, _), (undropped, _) = judge.expected(DROPOUT), judge.expected(OWN)
        if not (eager and undropped):
            return ""
        if fault := self._fault_in_the_series(judge):
            return fault
        uses = self.eager.note.dropout or []
        dropped = sum(
            min(rate, 1 - rate) * n for kind, rate, n in uses if kind in ("dropout", "in-place dropout")
        )
        masks_must_change = dropped >= MANY_DROPPED and not judge.variability.masks_repeat
        if masks_must_change and any(distances(results_of(eager), results_of(undropped)).values()):
            answers = []
            for _ in range(2):
                self.trials.start_unseeded()
                answers.append(results_of(self._take()))
            if not any(distances(*answers).values()):
                return "two steps give the same gradients, so dropout is skipped or its masks never change"
        return ""

    def _fault_in_the_series(self, judge: Judge) -> str:
        gaps: dict[str, Gap] = {}
        try:
            for trial in [Trial(DROPOUT, self.first), *self._guarded(self._series())]:
                if not (eager := judge.expected(trial.kind)[0]):
                    continue
                if names := has_nan(results_of(trial.answers)):
                    return f"NaN in {names[0]}, where eager has none, with {AT_THE_REAL_RATE}{trial.remark}"
                if gap := gap_between(trial.answers, eager):
                    gaps[trial.kind] = gap
        except WrongAnswerError as wrong:
            return str(wrong)
        rounding = judge.rule.eager_multiple * relative_distance(*judge.expected(OWN)) + judge.tolerance
        eagers = [Gap(*each) for each in judge.variability.mask_gaps]
        timed = [gap for kind, gap in gaps.items() if kind in self.series.timed_draws]
        return fault_in(list(gaps.values()), eagers, rounding) or fault_in(timed, eagers, rounding)

    def _guarded(self, trials: Iterator[Trial]) -> Iterator[Trial]:
        """A step that raises is a wrong answer."""
        remark = ""
        try:
            for trial in trials:
                remark = trial.remark
                yield trial
        except Exception as error:
            traceback.print_exc()
            if (failure := describe_failure(error)).status == "oom":
                raise
            after = f", after the step{remark}" if remark else ""
            raise WrongAnswerError(f"{RAISED_IN_CHECK} {failure.reason}{after}") from None

    def _trials(self, judge: Judge, own: Answers) -> Iterator[Trial]:
        trials, training = self.trials, self.workload.training
        if training and not self._weights_differ:
            if self.eager.note.dropout is None:  # other steps have run since the first
                trials.start_own()
                own = self._take()
            later = trials.train_on(own, self.spec.check_steps)
            self.steps += self.spec.check_steps - 1
            self._keep_losses(later, judge)
            if not judge.expected(LATER)[0]:
                judge.note(f"eager's own training is not finite for {count(self.spec.check_steps, 'step')}")
            yield Trial(LATER, later, f", in {count(self.spec.check_steps, 'step')} of training")
        (unseen, _), (eager, _) = judge.expected(UNSEEN), judge.expected(OWN)
        apart = distances(results_of(unseen), results_of(eager))
        is_telling = any(apart[name] > judge.rule.tolerance * norm(eager[name].values) for name in apart)
        if not (self._weights_differ or (unseen and is_telling)):
            judge.note("no other inputs were found that change eager's answer, so a stale one would pass")
        if unseen:
            what = "inputs and weights" if training else "inputs"
            trials.start_unseen()
            yield Trial(UNSEEN, self._take(), f", with {what} that it had not seen")
        if judge.expected(CARRIED)[0]:
            trials.start_carried()
            self.steps += 1
            yield Trial(CARRIED, self._take(), ", from the state that the step before left")
        for kind in EXTREMES if self._may_differ_from_eager else ():
            if judge.expected(kind)[0]:
                trials.start_changed(kind, kind)
                self.steps += 1
                yield Trial(kind, trials.take_results(), f", with {kind}")
        trials.return_to_own_inputs()

    def _keep_losses(self, later: Answers, judge: Judge) -> None:
        sides = later, of_trial(LATER, judge.truth.answers), of_trial(LATER, judge.eager.answers)
        names = [name for name in later if name.startswith(LOSS_OF_STEP)]
        losses = [
            [float(side[name].values[0]) if name in side else math.nan for side in sides] for name in names
        ]
        self.losses = [[loss if math.isfinite(loss) else None for loss in row] for row in losses] or None
