"""Judges a cell's answers, trial after trial, by the error that eager itself has."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchgrid.core.margins import judged
from benchgrid.core.precisions import Precision
from benchgrid.core.record_parts import Accuracy
from benchgrid.core.reference import DRAW, FALLBACK_TRUTH, TRUTH, UNSEEN, ReferenceNote, truth_for
from benchgrid.core.text import count
from benchgrid.worker.checks.allowance import Finding, distances, examine, examine_training, size_of
from benchgrid.worker.checks.answers import (
    LATER,
    OWN,
    Answers,
    Part,
    draw_names,
    gradients_in,
    group_of,
    is_written,
    of_trial,
)
from benchgrid.worker.checks.ties import beyond_ties
from benchgrid.worker.checks.unseen import EXTREMES, LARGER
from benchgrid.worker.checks.weakness import weaknesses

# On extreme inputs, eager agrees with fp64 if it is within this share of the tolerance, or this many times
# as far off as on the model's own.
AGREEING_SHARE, AGREEING_MULTIPLE = 0.1, 2


class Trial(NamedTuple):
    kind: str
    answers: Answers
    remark: str = ""
    """When it ran, for the reason of a failure."""


class WrongAnswerError(Exception):
    """In a way that no tolerance excuses."""

    def __init__(self, reason: str, nan: bool = False, in_form: bool = False) -> None:
        super().__init__(reason)
        self.nan, self.in_form = nan, in_form


def has_nan(answers: Answers) -> list[str]:
    return [name for name, sketch in answers.items() if np.isnan(sketch.values).any()]


def results_of(answers: Answers) -> Answers:
    return {name: sketch for name, sketch in answers.items() if not is_written(name)}


def difference_in_form(answers: Answers, expected: Answers) -> str | None:
    for name in [*expected, *answers]:
        if name not in expected and is_written(name):
            return f"the step writes to {name}, which eager leaves alone"
        if name not in answers or name not in expected:
            return f"{name}: only {'eager' if name in expected else 'this cell'} has it"
        if answers[name].shape != expected[name].shape:
            return f"{name} has shape {list(answers[name].shape)}, and {list(expected[name].shape)} in eager"
    return None


def overall(findings: Iterable[Finding], amounts: dict[str, float]) -> float | None:
    """The relative error of all outputs, or all gradients, taken as one vector."""
    chosen = [found for found in findings if group_of(found.name) in ("output", "gradient")]
    scale = math.hypot(*(found.scale for found in chosen))
    amount = math.hypot(*(amounts[found.name] for found in chosen))
    return amount / scale if scale and math.isfinite(amount) else None


def relative_distance(answers: Answers, truth: Answers) -> float:
    """Of all outputs, or all gradients, taken as one vector."""
    chosen = {
        name: each
        for name, each in truth.items()
        if group_of(name) in ("output", "gradient") and not each.exact
    }
    return math.hypot(*distances(answers, chosen).values()) / (size_of(chosen) or 1)


def why_unsound(eager: Answers, truth: Answers) -> str | None:
    eager, truth = results_of(eager), results_of(truth)
    if names := has_nan(eager) or has_nan(truth):
        return f"NaN in {names[0]}"
    return next((name for name in eager if name.startswith("infin") and name not in truth), None)


class Judge:
    """`tolerance` is the entry's own, if it has one. `cause` may know why a tensor is wrong here."""

    def __init__(
        self,
        parts: dict[str, Part],
        precision: str,
        rule: Precision,
        tolerance: float | None = None,
        cause: Callable[[str], str] = lambda name: "",
        is_rounded: bool = False,
    ) -> None:
        self.precision, self.rule, self.own_tolerance, self.cause = precision, rule, tolerance, cause
        self.eager, self.truth = parts[precision], parts[truth_for(precision) if is_rounded else TRUTH]
        self.variability = parts[FALLBACK_TRUTH].note
        # Where the weights are rounded, errors are reported against the model as it was.
        original = parts[TRUTH].answers or parts[FALLBACK_TRUTH].answers
        self._unrounded = of_trial(OWN, original) if is_rounded else None
        self.accuracy = Accuracy("pass", reference=TRUTH, nan=False, usual_tolerance=rule.tolerance)
        self.notes: list[str] = []
        self._needed, self._worst_share = 0.0, -1.0
        self._varying: str | None = None
        self.expected = functools.cache(self._sound_answers)
        own = results_of(of_trial(OWN, self.truth.answers))
        if problem := self.truth.failure or (has_nan(own) and "it gives NaN"):
            self.truth = self.eager if is_rounded else parts[FALLBACK_TRUTH]
            self.accuracy.reference = FALLBACK_TRUTH
            self.notes.append(f"checked against fp32, because fp64 cannot run: {problem}")

    @property
    def tolerance(self) -> float:
        return self.rule.tolerance if self.own_tolerance is None else self.own_tolerance

    def _sound_answers(self, kind: str) -> tuple[Answers, Answers]:
        """Eager's answers and the truth. Both are empty where eager gives nothing sound to compare with."""
        eager, truth = of_trial(kind, self.eager.answers), of_trial(kind, self.truth.answers)
        ours, theirs = self.eager.note, self.truth.note
        if kind == UNSEEN and ours.unseen != theirs.unseen:
            return {}, {}
        if kind.startswith(DRAW) and ours.drawn != theirs.drawn:
            return {}, {}
        if not truth or why_unsound(eager, truth):
            return {}, {}
        if kind in EXTREMES and not self._agree(kind, eager, truth):
            return {}, {}
        # A data-dependent shape may differ in fp64. Eager is then the truth for that tensor.
        apart = distances(truth, eager)
        return eager, {name: (truth if apart[name] < math.inf else eager)[name] for name in eager}

    def _agree(self, kind: str, eager: Answers, truth: Answers) -> bool:
        """Elsewhere the model cannot take those inputs, and no backend is to blame."""
        if kind == LARGER and self.accuracy.reference != TRUTH:
            return False
        own_eager, own_truth = self.expected(OWN)
        # In train, one ReLU near zero parts eager from fp64 by as much as nudged weights do.
        gradients = gradients_in(own_truth)
        nudged = math.hypot(*(self.variability.sensitivity.get(name, 0) for name in gradients))
        usual = max(relative_distance(own_eager, own_truth), nudged / (size_of(gradients) or 1))
        most = max(AGREEING_SHARE * self.rule.tolerance, AGREEING_MULTIPLE * usual)
        return relative_distance(eager, truth) <= most

    @property
    def _rule_on_other_inputs(self) -> Precision:
        """What a transform costs the model is judged on its own inputs. The others test the backend."""
        return replace(self.rule, eager_multiple=self.rule.eager_multiple or Precision.eager_multiple)

    def _variability_in(self, kind: str) -> ReferenceNote:
        return replace(self.variability, sensitivity=of_trial(kind, self.variability.sensitivity))

    @functools.cached_property
    def _over_all_draws(self) -> dict[str, tuple[float, float]]:
        """For each tensor, the most that any draw allows it, and its usual size.

        In one of many draws a small tensor is near zero, or eager is right by luck.
        """
        found: dict[str, list[Finding]] = {}
        rule = self._rule_on_other_inputs
        for kind in draw_names(self.eager.note.draws):
            eager, truth = self.expected(kind)
            for each in examine(eager, eager, truth, self._variability_in(kind), rule):
                found.setdefault(each.name, []).append(each)
        return {
            name: (max(each.allowed for each in own), statistics.median(each.tolerated for each in own))
            for name, own in found.items()
        }

    def _allowed_as_in_any_draw(self, found: Finding) -> Finding:
        allowed, size = self._over_all_draws.get(found.name, (0, 0))
        allowed *= max(found.tolerated / size, 1) if size else 1
        return found._replace(allowed=max(found.allowed, allowed), tolerated=max(found.tolerated, size))

    def without_reference(self, answers: Answers) -> Accuracy | None:
        nan = bool(has_nan(results_of(answers)))
        if failure := self.eager.failure or self.truth.failure:
            return Accuracy("eager_failed", f"the eager reference failed: {failure}", nan, retry=True)
        eager = of_trial(OWN, self.eager.answers)
        if unsound := why_unsound(eager, of_trial(OWN, self.truth.answers)):
            return Accuracy("eager_failed", f"eager itself gives {unsound} at {self.precision}", nan)
        if not eager and not answers:
            return Accuracy("eager_failed", "the model returns nothing that can be checked", nan)
        return None

    def _findings(self, trial: Trial) -> list[Finding]:
        eager, truth = self.expected(trial.kind)
        if not eager and trial.kind != OWN:
            return []
        unchecked = {*has_nan(eager), *has_nan(truth)}  # a cache may be left uninitialised
        unchecked |= (self.eager.written | self.truth.written) - set(eager)
        answers, eager, truth = (
            {name: sketch for name, sketch in each.items() if name not in unchecked}
            for each in (trial.answers, eager, truth)
        )
        if names := has_nan(answers):
            raise WrongAnswerError(f"NaN in {names[0]}, where eager has none{trial.remark}", nan=True)
        if mismatch := difference_in_form(answers, eager):
            raise WrongAnswerError(mismatch + trial.remark, in_form=True)
        note = self._variability_in(trial.kind)
        if trial.kind == LATER:
            if self._varying:  # where a step is random, so is all that follows it
                return []
            return examine_training(answers, eager, truth, note.sensitivity, self.rule)
        for name in (name for name in answers if not note.variation.get(name)):
            if wrong := beyond_ties(answers[name], eager[name], self.rule.tolerance):
                where = f"{count(wrong, 'element')} of {math.prod(answers[name].shape)}"
                raise WrongAnswerError(f"{name} differs in {where} that no tie explains{trial.remark}")
            if wrong == 0:
                answers[name] = eager[name]
        if trial.kind in EXTREMES or trial.kind.startswith(DRAW):
            findings = examine(answers, eager, truth, note, self._rule_on_other_inputs)
            # How far a random tensor varies is known only for the model's own inputs.
            return [self._allowed_as_in_any_draw(each) for each in findings if not each.for_variation]
        findings = examine(answers, eager, truth, note, self.rule)
        if trial.kind == OWN and self.accuracy.worst is None:
            self._note_errors(findings, answers, eager, truth)
        return findings

    def _note_errors(self, findings: list[Finding], answers: Answers, eager: Answers, truth: Answers) -> None:
        truth = {name: (self._unrounded or truth).get(name, each) for name, each in truth.items()}
        self.accuracy.error = overall(findings, distances(answers, truth))
        self.accuracy.eager_error = overall(findings, distances(eager, truth))
        self.accuracy.error_vs_eager = overall(findings, distances(answers, eager))

    def would_pass_a_stale_draw(self) -> bool:
        """Whether the answer to one draw is close enough to pass for another's."""
        one, other = draw_names(2)
        try:
            findings = self._findings(Trial(other, dict(self.expected(one)[0])))
        except WrongAnswerError:
            return False
        return all(each.share_of_allowed(self.tolerance) <= 1 for each in findings)

    def add(self, trial: Trial) -> None:
        findings, tolerance = self._findings(trial), self.tolerance
        for found in findings:
            if (share := found.share_of_allowed(tolerance)) > self._worst_share:
                self._worst_share = share
                self.accuracy.worst = {"tensor": found.name, "share_of_allowed": share}
            if found.varies:
                self._varying = self._varying or found.name
            elif found.error > found.limit(tolerance) - found.for_variation and share <= 1:
                self.note(f"{found.name} passes only because it varies between eager runs", once="varies")
        # Whatever the tolerance, the first margin that it does not cover is of the first trial that fails.
        worst = max(findings, key=lambda found: found.tolerance_needed, default=None)
        if worst and worst.tolerance_needed > self._needed:
            self._needed = worst.tolerance_needed
            margin = worst.margin(trial.remark + self.cause(worst.name))
            self.accuracy.margins = [*(self.accuracy.margins or []), margin]

    def note(self, weakness: str, once: str = "") -> None:
        if not (once and any(once in note for note in self.notes)):
            self.notes.append(f"a weak accuracy check: {weakness}")

    def verdict(self, answers: Answers, further: Iterable[Trial] = ()) -> Accuracy:
        """`answers` are of the model's own inputs. `further` ends at a plainly wrong answer."""
        if unjudged := self.without_reference(answers):
            self.notes.clear()
            return unjudged
        try:
            self.add(Trial(OWN, answers))
            for trial in further:
                self.add(trial)
        except WrongAnswerError as wrong:
            varies = wrong.in_form and math.inf in self.variability.variation.values()
            verdict = "nondeterministic" if varies else "fail"
            return replace(self.accuracy, verdict=verdict, reason=str(wrong), nan=wrong.nan, margins=None)
        if self._varying:
            self.accuracy.verdict = "nondeterministic"
            self.accuracy.reason = f"{self._varying} differs between two eager runs"
        self.accuracy.otherwise = [self.accuracy.verdict, self.accuracy.reason]
        self.accuracy.tolerance = self.tolerance
        accuracy = judged(self.accuracy, self.own_tolerance)
        for weakness in weaknesses(self.expected(OWN)[0], accuracy, self.precision):
            self.note(weakness)
        return accuracy
