"""Judges a cell's answers by the error that eager itself has. docs/method.md gives the rule."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchgrid.core.precisions import PRECISIONS, Precision
from benchgrid.core.record_parts import Accuracy
from benchgrid.core.reference import FALLBACK_TRUTH, TRUTH, ReferenceNote
from benchgrid.worker.checks.answers import Answers, Part

# Where eager is further than this from the truth, an answer of zeros would pass too.
WEAK_CHECK = 1 / 3
# A random output is wrong only if it is this many times further off than eager is from itself.
VARIATION_MULTIPLE = 10
# A GPU's sums come in another order in each run. What differs by less than this share is steady.
NOISE = PRECISIONS[FALLBACK_TRUTH].tolerance
# Even at our rate, CUDA's dropout drops one element in 2**25, which moves a gradient by about 0.1%.
RANDOM_GRADIENT = 0.01


def norm(values: np.ndarray) -> float:
    return float(np.linalg.norm(values))


def distances(answers: Answers, other: Answers) -> dict[str, float]:
    """For each of `other`'s tensors. One that cannot be compared is infinitely far."""
    return {
        name: norm(answers[name].values - sketch.values)
        if name in answers and answers[name].shape == sketch.shape
        else math.inf
        for name, sketch in other.items()
    }


def group_of(name: str) -> str:
    return re.split(r"[.\[]", name)[0]


def first_nan(answers: Answers) -> str | None:
    return next((name for name, sketch in answers.items() if np.isnan(sketch.values).any()), None)


def difference_in_form(answers: Answers, expected: Answers) -> str | None:
    for name in [*expected, *answers]:
        if name not in answers or name not in expected:
            return f"{name}: only {'eager' if name in expected else 'this cell'} has it"
        if answers[name].shape != expected[name].shape:
            return f"{name} has shape {list(answers[name].shape)}, and {list(expected[name].shape)} in eager"
    return None


class Finding(NamedTuple):
    name: str
    scale: float
    error: float
    eager_error: float
    allowed: float
    varies: bool
    allowed_if_steady: float

    @property
    def excess(self) -> float:
        return self.error / self.allowed if self.allowed else math.inf if self.error else 0.0

    def relative(self, amount: float) -> float:
        return amount / self.scale if self.scale else amount


def typical_sizes(truth: Answers) -> dict[str, float]:
    """The root mean square element of all gradients, of all updates, and so on."""
    squares: dict[str, list[float]] = {}
    for name, sketch in truth.items():
        totals = squares.setdefault(group_of(name), [0.0, 0.0])
        totals[0] += 0 if sketch.exact else norm(sketch.values) ** 2
        totals[1] += math.prod(sketch.shape)
    return {group: math.sqrt(total / max(elements, 1)) for group, (total, elements) in squares.items()}


def examine(
    answers: Answers, eager: Answers, truth: Answers, variability: ReferenceNote, rule: Precision
) -> list[Finding]:
    errors, eager_errors, typical = distances(answers, truth), distances(eager, truth), typical_sizes(truth)
    findings = []
    for name, sketch in truth.items():
        scale = size = norm(sketch.values)
        group, variation = group_of(name), variability.variation.get(name, 0.0)
        allowed, random_above = rule.eager_multiple * eager_errors[name], NOISE
        if group in ("gradient", "update"):
            # A gradient that is zero in theory, as of a bias before a norm layer, is all rounding noise.
            usual = typical[group] * math.sqrt(math.prod(sketch.shape))
            scale, size = usual if scale < 1e-5 * usual else scale, max(scale, usual)
            # One ReLU that rounds to the other side of zero moves a gradient far more than rounding does.
            allowed = max(allowed, variability.sensitivity.get(name, 0.0))
            random_above = RANDOM_GRADIENT
        allowed += 0 if sketch.exact else rule.tolerance * scale
        if_steady = allowed
        if variation > NOISE * size:
            drifts = variability.drift.get(name, 0.0) > NOISE * size
            allowed += math.inf if drifts else VARIATION_MULTIPLE * variation
        varies = variation > (NOISE if allowed == math.inf else random_above) * size
        findings.append(Finding(name, scale, errors[name], eager_errors[name], allowed, varies, if_steady))
    return findings


def overall(findings: Iterable[Finding], amounts: dict[str, float]) -> float | None:
    """The relative error of all outputs, or all gradients, taken as one vector."""
    chosen = [found for found in findings if group_of(found.name) in ("output", "gradient")]
    scale, amount = (
        math.hypot(*each) for each in ([f.scale for f in chosen], [amounts[f.name] for f in chosen])
    )
    return amount / scale if scale and math.isfinite(amount) else None


def without_reference(answers: Answers, eager: Part, truth: Part, precision: str) -> Accuracy | None:
    """The verdict where eager gives nothing sound to compare with."""
    if failure := eager.failure or truth.failure:
        return Accuracy("eager_failed", f"the eager reference failed: {failure}", retry=True)
    if name := first_nan(eager.answers) or first_nan(truth.answers):
        return Accuracy("eager_failed", f"eager itself gives NaN in {name} at {precision}")
    if overflowed := [
        name for name in eager.answers if name.startswith("infin") and name not in truth.answers
    ]:
        return Accuracy("eager_failed", f"eager itself gives {overflowed[0]} at {precision}")
    if not eager.answers and not answers:
        return Accuracy("eager_failed", "the model returns nothing that can be checked")
    return None


def judge(
    answers: Answers, parts: dict[str, Part], precision: str, rule: Precision
) -> tuple[Accuracy, list[str]]:
    """The verdict, and notes for the record."""
    eager, truth_name = parts[precision], TRUTH
    notes = []
    if problem := parts[TRUTH].failure or (first_nan(parts[TRUTH].answers) and "it gives NaN"):
        truth_name = FALLBACK_TRUTH
        notes.append(f"checked against fp32, because fp64 cannot run: {problem}")
    truth, variability = parts[truth_name], parts[FALLBACK_TRUTH].note
    nan = first_nan(answers)
    if verdict := without_reference(answers, eager, truth, precision):
        return replace(verdict, nan=bool(nan)), []
    accuracy = Accuracy("pass", reference=truth_name, nan=bool(nan))
    if nan:
        return replace(accuracy, verdict="fail", reason=f"NaN in {nan}, where eager has none"), notes
    if mismatch := difference_in_form(answers, eager.answers):
        varies = math.inf in variability.variation.values()
        return replace(accuracy, verdict="nondeterministic" if varies else "fail", reason=mismatch), notes
    # A data-dependent shape may differ in fp64. Eager is then the truth for that tensor.
    apart = distances(truth.answers, eager.answers)
    expected = {name: (truth.answers if apart[name] < math.inf else eager.answers)[name] for name in apart}
    findings = examine(answers, eager.answers, expected, variability, rule)
    accuracy.error = overall(findings, {found.name: found.error for found in findings})
    accuracy.eager_error = eager_error = overall(findings, {f.name: f.eager_error for f in findings})
    accuracy.error_vs_eager = overall(findings, distances(answers, eager.answers))
    worst = max(findings, key=lambda f: f.excess, default=None)
    accuracy.worst = {"tensor": worst.name, "share_of_allowed": min(worst.excess, 1e30)} if worst else None
    if worst and worst.excess > 1:
        error, own, allowed = map(worst.relative, (worst.error, worst.eager_error, worst.allowed))
        reason = f"{worst.name} is off by {error:.2g} of its size (eager {own:.2g}, allowed {allowed:.2g})"
        return replace(accuracy, verdict="fail", reason=reason), notes
    if varying := next((found for found in findings if found.varies), None):
        reason = f"{varying.name} differs between two eager runs"
        return replace(accuracy, verdict="nondeterministic", reason=reason), notes
    if noisy := next((found for found in findings if found.error > found.allowed_if_steady), None):
        notes.append(f"a weak accuracy check: {noisy.name} passes only because it varies between eager runs")
    if eager_error and eager_error > WEAK_CHECK:
        notes.append(f"a weak accuracy check: at {precision}, eager itself is off by over a third")
    return accuracy, notes
