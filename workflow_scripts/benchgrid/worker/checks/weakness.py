"""What keeps eager's answers from telling a right backend from a wrong one."""

from __future__ import annotations

from collections.abc import Iterator

from benchgrid.core.record_parts import Accuracy
from benchgrid.worker.checks.answers import Answers, group_of

# Where eager is further than this from the truth, an answer of zeros would pass too.
LARGE_ERROR = 1 / 3


def weaknesses(eager: Answers, accuracy: Accuracy, precision: str) -> Iterator[str]:
    if accuracy.eager_error and accuracy.eager_error > LARGE_ERROR:
        yield f"at {precision}, eager itself is off by over a third"
    outputs = {name: sketch for name, sketch in eager.items() if group_of(name) == "output"}
    # An integer beside other outputs is often a size or a flag.
    telling = {name: sketch for name, sketch in outputs.items() if not sketch.exact} or outputs
    if name := next((name for name, sketch in telling.items() if sketch.constant), None):
        what = "constant" if telling[name].values.any() else "all zero"
        yield f"eager's {name} is {what}, so a backend that skips its work would pass"
    zero = [not sketch.values.any() for name, sketch in eager.items() if group_of(name) == "gradient"]
    if zero and 2 * sum(zero) >= len(zero):
        yield f"{sum(zero)} of eager's {len(zero)} gradients are all zero"
