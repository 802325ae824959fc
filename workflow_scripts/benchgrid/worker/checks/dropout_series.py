"""Judges steps with dropout at its real rate. Their masks are not eager's, so only statistics can agree."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from benchgrid.worker.checks.allowance import distances, size_of
from benchgrid.worker.checks.answers import Answers, gradients_in

# A step may be so many times as far from eager's as eager's own is with other masks, at the most.
MULTIPLE = 2
# However steady the size of eager's gradients seems in a few draws, it may vary by this factor.
LEAST_FACTOR = 1.5
# Fewer steps may all have lost a layer, but no mask changes the gradients' size by this factor.
FEWEST_STEPS, WILD_FACTOR = 3, 30
AT_THE_REAL_RATE = "dropout at its real rate"


class Gap(NamedTuple):
    """Between two steps' gradients, taken as one vector."""

    distance: float
    """As a share of their size."""
    log_size: float


def gap_between(found: Answers, eager: Answers) -> Gap | None:
    found, eager = gradients_in(found), gradients_in(eager)
    ours, theirs = size_of(found), size_of(eager)
    if not 0 < theirs < math.inf:
        return None
    log_size = abs(math.log(ours / theirs)) if 0 < ours < math.inf else math.inf
    return Gap(math.hypot(*distances(found, eager).values()) / theirs, log_size)


def fault_in(gaps: Sequence[Gap], eagers: Sequence[Gap], rounding: float) -> str:
    """One dropped layer can put a right step far off, so three in four must be.

    `rounding` is the share by which the cell's precision may put it off.
    """
    if not (gaps and eagers):
        return ""
    found = Gap(*(sorted(each)[len(gaps) // 4] for each in zip(*gaps)))
    most = Gap(*map(max, zip(*eagers)))
    are_enough = len(gaps) >= FEWEST_STEPS
    least_allowed = math.log(LEAST_FACTOR if are_enough else WILD_FACTOR)
    if found.log_size > max(least_allowed, MULTIPLE * most.log_size) + rounding:
        factor = math.exp(found.log_size)
        return f"with {AT_THE_REAL_RATE}, its gradients' size is off by a factor of {factor:.3g}"
    # Where masks often drop nothing, a few of them do not show how far others can move the answer.
    is_known = min(each.distance for each in eagers) > most.distance / 10
    if are_enough and is_known and found.distance > MULTIPLE * most.distance + rounding:
        return (
            f"with {AT_THE_REAL_RATE}, its gradients are off by {found.distance:.2g} of their size, "
            f"where other masks move eager's by {most.distance:.2g}"
        )
    return ""
