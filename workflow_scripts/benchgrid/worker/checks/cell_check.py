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
from benchgrid.core.record_parts import IN_A_SERIES, RAISED_IN_CHECK, Accuracy
from benchgrid.core.reference import FALLBACK_TRUTH, ROUNDED_PRODUCTS, parts_for
from benchgrid.core.spec import Spec
from benchgrid.core.text import count
from benchgrid.worker.backends.base import Backend
from benchgrid.worker.checks.accuracy import Judge, Trial, WrongAnswerError, has_nan, results_of
from benchgrid.worker.checks.allowance import distances, norm
from benchgrid.worker.checks.answers import (
    CARRIED,
    DROPOUT,
    LATER,
    LOSS_OF_STEP,
    OWN,
    UNSEEN,
    Answers,
    load_part,
    of_trial,
)
from benchgrid.worker.checks.dropout_probe import KINDS, Probed, probe_dropout
from benchgrid.worker.checks.dropout_rates import NEGLIGIBLE_RATE, dropout_at
from benchgrid.worker.checks.sketch import sketch_leaves
from benchgrid.worker.checks.trials import Trials
from benchgrid.worker.failures import describe_failure
from benchgrid.worker.models.state import State
from benchgrid.worker.parallel import group
from benchgrid.worker.tensors import dense
from benchgrid.worker.trees import named_leaves

# Ten steps in a row meet a fault of every tenth step. 63 meet one of a random tenth 998 times in 1000.
ENOUGH_STEPS, MOST_STEPS = 10, 63
# A train step's answers take far longer to read, and its cell has compiled for far longer.
SPARE_SECONDS, SPARE_SECONDS_IN_TRAIN, MOST_SECONDS = 0.3, 4, 10
# Two masks that drop this many elements are never the same by chance.
MANY_DROPPED = 30
# Whatever the masks, dropout does not make gradients this many times as large.
WILD_GRADIENT = 30


def gradient_norm(answers: Answers) -> float:
    return math.hypot(*(norm(each.values) for name, each in answers.items() if name.startswith("gradient")))


def same_leaves(one: list[tuple[str, Any]], other: list[tuple[str, Any]]) -> bool:
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
            return a.dtype == b.dtype and torch.equal(a, b)
        return type(a) is type(b) and isinstance(a, (int, float, str)) and a == b

    return len(one) == len(other) and all(a[0] == b[0] and same(a[1], b[1]) for a, b in zip(one, other))


class CellCheck:
    def __init__(
        self, spec: Spec, reference: Path, state: State, backend: Backend, clock: Callable[[], float]
    ) -> None:
        self.spec, self.workload, self.backend, self.clock = spec, state.workload, backend, clock
        self.parts = {part: load_part(reference, part) for part in parts_for(spec.reference_precisions)}
        self.eager, self._yardstick = self.parts[spec.precision], spec.precision
        state.keep_as_settled()
        self.trials = Trials(state, spec.seed, self.eager.note.unseen)
        self.written = self.eager.written
        self.notes: list[str] = []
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
        self.trials.start_own()
        self.first = self._take(step)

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
        """For code that another process has checked: on the first step, and on one with unseen values."""
        judge = self._judge(rule)
        if self.eager.note.dropout is not None:
            fault = self._fault_at_the_real_rate(judge)
            return replace(judge.accuracy, verdict="fail", reason=fault) if fault else judge.accuracy
        has_unseen = self.spec.backend.compiles and judge.expected(UNSEEN)[0]
        return judge.verdict(self.first, self._guarded(self._on_unseen_values()) if has_unseen else ())

    def _on_unseen_values(self) -> Iterator[Trial]:
        self.trials.start_unseen(in_place=True)
        yield Trial(UNSEEN, self._take(), ", with values that it had not seen")

    def verdict(self, rule: Precision) -> Accuracy:
        """It may compile again, so all else that is asked of the compiled code must be done by now."""
        judge = self._judge(rule)
        if self.eager.note.dropout is None:
            accuracy = judge.verdict(self.first, self._guarded(self._trials(judge, self.first)))
        else:
            accuracy = self._with_dropout(judge)
        self.notes += judge.notes
        return replace(accuracy, steps=self.steps, losses=self.losses)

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
                same_masks * probed.draws_eagers_masks, self._guarded(self._trials(judge, own))
            )
            return judge.verdict(own, further)

    def _probe(self, judge: Judge) -> Probed:
        spec, uses = self.spec, [(kind, rate) for kind, rate, _ in self.eager.note.dropout or []]
        beside_eager = spec.cell.device == spec.reference_device
        if not spec.backend.compiles and beside_eager:
            return Probed("", True, NEGLIGIBLE_RATE)
        dtype = self.workload.dtype or torch.float32
        try:
            probed = probe_dropout(uses, self.backend.compiled, self.workload.device, dtype)
        except Exception as error:
            traceback.print_exc()
            judge.note(f"its dropout could not be probed: {describe_failure(error).reason}")
            return Probed("", False, 0.0)
        same_masks = probed.draws_eagers_masks and beside_eager and self.backend.keeps_eagers_layouts
        if not same_masks and (
            unprobed := [kind for kind, _ in uses if kind not in KINDS] or ["dropout"] * (not uses)
        ):
            judge.note(f"the rate and scale of its {unprobed[0]} are not checked")
        return probed._replace(draws_eagers_masks=same_masks)

    def _fault_at_the_real_rate(self, judge: Judge) -> str:
        """What shows in the timed code whatever its masks."""
        (eager, _), (undropped, _) = judge.expected(DROPOUT), judge.expected(OWN)
        if not (eager and undropped):
            return ""
        if names := has_nan(results_of(self.first)):
            return f"NaN in {names[0]}, where eager has none, with dropout at its real rate"
        multiple = gradient_norm(self.first) / (max(map(gradient_norm, (eager, undropped))) or math.inf)
        if multiple > WILD_GRADIENT:
            return (
                f"with dropout at its real rate, its gradients are {multiple:.3g} times as large as eager's"
            )
        uses = self.eager.note.dropout or []
        dropped = sum(
            min(rate, 1 - rate) * n for kind, rate, n in uses if kind in ("dropout", "in-place dropout")
        )
        if dropped >= MANY_DROPPED and any(distances(results_of(eager), results_of(undropped)).values()):
            answers = []
            for _ in range(2):
                self.trials.state.reset()  # and no seed
                answers.append(results_of(self._take()))
            if not any(distances(*answers).values()):
                return "two steps give the same gradients, so dropout is skipped or its masks never change"
        return ""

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
            after = f", after the step{remark}" * bool(remark)
            raise WrongAnswerError(f"{RAISED_IN_CHECK} {failure.reason}{after}") from None

    def _trials(self, judge: Judge, own: Answers) -> Iterator[Trial]:
        trials, training = self.trials, self.workload.training
        if training:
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
        if not unseen or not any(
            apart[name] > judge.rule.tolerance * norm(eager[name].values) for name in apart
        ):
            judge.note("no other inputs were found that change eager's answer, so a stale one would pass")
        what = "inputs and weights" if training else "inputs"
        yield from self._in_a_row(
            [UNSEEN, OWN] if unseen else [OWN], f", with {what} that it had not seen", judge
        )
        if judge.expected(CARRIED)[0]:
            trials.start_carried()
            self.steps += 1
            yield Trial(CARRIED, self._take(), ", from the state that the step before left")

    def _in_a_row(self, kinds: list[str], unseen: str, judge: Judge) -> Iterator[Trial]:
        """Each step has other values than the one before, so an answer that is left over shows."""
        start, trials, compiled_before = self.clock(), self.trials, self.backend.compile_count()
        compiles = self.spec.backend.compiles
        spare_s = SPARE_SECONDS_IN_TRAIN if compiles and self.workload.training else SPARE_SECONDS
        known: dict[str, list[tuple[str, Any]]] = {}
        for number, kind in enumerate(itertools.cycle(kinds), 1):
            if number <= len(kinds) + 1:  # other values may take another branch, which is compiled once
                start += (self.clock() - start) * group.of_first(
                    self.backend.compile_count() != compiled_before
                )
            spent = self.clock() - start
            enough = number >= (ENOUGH_STEPS if compiles else 3) and spent > spare_s
            ends = number > 1 and (number >= MOST_STEPS or enough or spent > MOST_SECONDS)
            is_last = ends and kind == kinds[0]
            trials.start_unseen(in_place=is_last) if kind == UNSEEN else trials.start_own()
            remark = unseen * (kind == UNSEEN) + f", in step {number} {IN_A_SERIES}" * (number > 1)
            if number == 1 or is_last or self.written or self.workload.training:
                yield Trial(kind, self._take(), remark)
            else:
                # Copied at once, as a caller would read it. Most are the same as before, bit for bit.
                self.steps += 1
                result = named_leaves(self.workload.step(), "output")
                leaves = [
                    (name, dense(v).clone() if isinstance(v, torch.Tensor) else v) for name, v in result
                ]
                if not (kind in known and same_leaves(leaves, known[kind])):
                    known[kind] = leaves
                    yield Trial(kind, sketch_leaves(leaves), remark, results_only=True)
            if is_last:
                break
        trials.return_to_own_inputs()
        if compiles and number < ENOUGH_STEPS:
            judge.note(
                f"its steps are slow, so only {number} in a row were checked, and a rare fault may pass"
            )

    def _keep_losses(self, later: Answers, judge: Judge) -> None:
        sides = later, of_trial(LATER, judge.truth.answers), of_trial(LATER, judge.eager.answers)
        names = [name for name in later if name.startswith(LOSS_OF_STEP)]
        losses = [
            [float(side[name].values[0]) if name in side else math.nan for side in sides] for name in names
        ]
        self.losses = [[loss if math.isfinite(loss) else None for loss in row] for row in losses] or None
