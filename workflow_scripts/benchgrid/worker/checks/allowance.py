"""How far each tensor is from the truth, and how far it may be. docs/accuracy.md gives the rule."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from benchgrid.core.precisions import PRECISIONS, Precision
from benchgrid.core.reference import FALLBACK_TRUTH, VARIATION_MULTIPLE, ReferenceNote
from benchgrid.core.typed_json import Json
from benchgrid.worker.checks.answers import ALL_UPDATES, LOSS_OF_STEP, Answers, group_of

# A GPU's sums come in another order in each run. What differs by less than this share is steady.
NOISE = PRECISIONS[FALLBACK_TRUTH].tolerance
# Even at a negligible rate, CUDA's dropout drops one element in 2**25, which moves a gradient by about 0.1%.
RANDOM_GRADIENT = 0.01
# Errors compound from step to step, by a factor that is itself chance.
COMPOUNDING = 3
LARGEST = 1e30


def norm(values: np.ndarray) -> float:
    return float(np.linalg.norm(values))


def size_of(answers: Answers) -> float:
    """Of all of them, taken as one vector."""
    return math.hypot(*(norm(each.values) for each in answers.values()))


def distances(answers: Answers, other: Answers) -> dict[str, float]:
    """For each of `other`'s tensors. One that cannot be compared is infinitely far."""
    return {
        name: norm(answers[name].values - sketch.values)
        if name in answers and answers[name].shape == sketch.shape
        else math.inf
        for name, sketch in other.items()
    }


class Finding(NamedTuple):
    name: str
    scale: float
    error: float
    eager_error: float
    allowed: float
    """Beside the tolerance."""
    tolerated: float
    """What the tolerance is a share of."""
    for_variation: float = 0
    varies: bool = False

    def limit(self, tolerance: float) -> float:
        return self.allowed + self.for_variation + tolerance * self.tolerated

    def share_of_allowed(self, tolerance: float) -> float:
        limit = self.limit(tolerance)
        return min(self.error / limit if limit else math.inf if self.error else 0.0, LARGEST)

    @property
    def tolerance_needed(self) -> float:
        excess = self.error - self.limit(0)
        return 0.0 if not excess > 0 else excess / self.tolerated if self.tolerated else math.inf

    def margin(self, remark: str) -> Json:
        amounts = {"error": self.error, "eager_error": self.eager_error, "allowed": self.limit(0)}
        relative = {**amounts, "tolerated": self.tolerated}
        shares = {key: min(amount / (self.scale or 1), LARGEST) for key, amount in relative.items()}
        return {"tensor": self.name, **shares, "remark": remark}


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
        if group in ("gradient", "update", "state"):
            # What is zero in theory, as the gradient of a bias before a norm layer, is all rounding noise.
            usual = typical[group] * math.sqrt(math.prod(sketch.shape))
            scale, size = usual if scale < 1e-5 * usual else scale, max(scale, usual)
        if group in ("gradient", "update"):
            # One ReLU that rounds to the other side of zero moves a gradient far more than rounding does.
            allowed = max(allowed, variability.sensitivity.get(name, 0.0))
            random_above = RANDOM_GRADIENT
        for_variation = 0.0
        if variation > NOISE * size:
            drifts = variability.drift.get(name, 0.0) > NOISE * size
            for_variation = math.inf if drifts else VARIATION_MULTIPLE * variation
        varies = variation > (NOISE if for_variation == math.inf else random_above) * size
        tolerated = 0 if sketch.exact else scale
        findings.append(
            Finding(name, scale, errors[name], eager_errors[name], allowed, tolerated, for_variation, varies)
        )
    return findings


def examine_training(
    answers: Answers, eager: Answers, truth: Answers, sensitivity: dict[str, float], rule: Precision
) -> list[Finding]:
    """Of several steps. Where the weights' change may be off by some share, so may the loss's change."""
    errors, eager_errors = distances(answers, truth), distances(eager, truth)
    allowed = {
        name: max(rule.eager_multiple * eager_errors[name], COMPOUNDING * sensitivity.get(name, 0.0))
        for name in truth
    }
    sizes = {name: norm(sketch.values) for name, sketch in truth.items()}
    share = allowed[ALL_UPDATES] / sizes[ALL_UPDATES] if sizes.get(ALL_UPDATES) else 0.0
    losses = [name for name in truth if name.startswith(LOSS_OF_STEP)]
    travelled = 0.0
    for before, name in zip(losses, losses[1:]):
        travelled += norm(truth[name].values - truth[before].values)
        allowed[name] = max(allowed[name] + share * travelled, allowed[before])
    largest_loss = max((sizes[name] for name in losses), default=0.0)
    return [
        Finding(name, scale, errors[name], eager_errors[name], allowed[name], scale)
        for name in truth
        for scale in [largest_loss if name in losses else sizes[name]]
    ]
