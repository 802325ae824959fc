"""Gives an accuracy's verdict under any tolerance, from its record and with nothing measured."""

from __future__ import annotations

from dataclasses import replace

from benchgrid.core.record_parts import Accuracy

# An error this many times eager's own is no rounding, whatever the tolerance allows.
SUSPECT_MULTIPLE, LEAST_ROUNDING = 100, 2**-26


def judged(accuracy: Accuracy, tolerance: float | None) -> Accuracy:
    """None is the tolerance of its precision. A verdict that no tolerance changes has no margins."""
    if not accuracy.margins or not accuracy.otherwise:
        return accuracy
    tolerance = accuracy.usual_tolerance or 0 if tolerance is None else tolerance
    for margin in accuracy.margins:
        allowed = margin["allowed"] + tolerance * margin["tolerated"]
        if margin["error"] > allowed:
            reason = f"{margin['tensor']} is off by {margin['error']:.2g} of its size"
            reason += f" (eager {margin['eager_error']:.2g}, allowed {allowed:.2g}){margin['remark']}"
            return replace(accuracy, verdict="fail", reason=reason, tolerance=tolerance)
    verdict, reason = accuracy.otherwise
    return replace(accuracy, verdict=verdict, reason=reason, tolerance=tolerance)


def rests_on_the_tolerance(accuracy: Accuracy) -> str | None:
    if accuracy.verdict != "pass" or not accuracy.error or accuracy.eager_error is None:
        return None
    multiple = accuracy.error / max(accuracy.eager_error, LEAST_ROUNDING)
    if multiple <= SUSPECT_MULTIPLE:
        return None
    return (
        f"a weak accuracy check: its error is {multiple:.0f} times eager's, and passes on the tolerance alone"
    )
