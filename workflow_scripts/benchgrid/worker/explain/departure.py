"""Compares two traces of one step, and finds where ours first departs from the original's for good."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchgrid.core.findings import GRADIENT, OUTPUT, RAISES, STATE, STEP, WRITE, Departure, SharedModule
from benchgrid.core.precisions import Precision
from benchgrid.core.reference import ReferenceNote
from benchgrid.worker.checks.accuracy import has_nan
from benchgrid.worker.checks.allowance import LARGEST, distances, examine
from benchgrid.worker.checks.answers import Answers
from benchgrid.worker.explain.module_pairs import (
    last_part,
    module_pairs,
    parent_of,
    weight_pairs,
    with_ancestors,
)
from benchgrid.worker.explain.module_trace import Event, Point, Trace

# An error may grow on its way. So an output counts from this share of the error in the model's result,
# or from that share of the error in a gradient, even if the tolerance would cover it.
OF_THE_RESULT, OF_A_GRADIENT = 0.1, 0.01


class Gap(NamedTuple):
    """Both amounts are relative to the tensor's size."""

    error: float
    allowed: float
    how: str = ""
    """What is wrong, where no amount can say it."""

    @property
    def departs(self) -> bool:
        return self.error > self.allowed


def gaps_in(
    ours: Answers, eager: Answers, truth: Answers, rule: Precision, nudged: Answers | None = None
) -> dict[str, Gap]:
    """By the rule of the accuracy check. Where the original has NaN, nothing is asked."""
    unsound = {*has_nan(eager), *has_nan(truth)}
    found = {}
    for name in (each for each in {**eager, **ours} if each not in unsound):
        if name not in ours or name not in eager:
            found[name] = Gap(LARGEST, 0, "has infinities in other places")
        elif ours[name].shape != eager[name].shape:
            found[name] = Gap(
                LARGEST, 0, f"has shape {list(ours[name].shape)}, not {list(eager[name].shape)}"
            )
        elif has_nan({name: ours[name]}):
            found[name] = Gap(LARGEST, 0, "has NaN")
    exact = {
        name: truth[name] if name in truth and truth[name].shape == each.shape else each
        for name, each in eager.items()
        if name not in unsound and name not in found
    }
    note = ReferenceNote(sensitivity=distances(nudged, exact) if nudged else {})
    for each in examine(ours, eager, exact, note, rule):
        found[each.name] = Gap(each.error / (each.scale or 1), each.limit(rule.tolerance) / (each.scale or 1))
    return found


def widest(gaps: Iterable[Gap]) -> Gap | None:
    return max(gaps, key=lambda gap: (gap.departs, gap.error), default=None)


def merged(by_tensor: dict[str, Answers]) -> Answers:
    return {name: sketch for each in by_tensor.values() for name, sketch in each.items()}


def modules_of(points: Iterable[Point]) -> list[str]:
    return list(dict.fromkeys(each.module for each in points if each.module not in ("", STEP)))


class Comparison:
    """Modules go by the original's names. `truth` is the original in fp64, and `nudged` as in the check."""

    def __init__(
        self,
        ours: Trace,
        original: Trace,
        rule: Precision,
        truth: Trace | None = None,
        nudged: Trace | None = None,
    ) -> None:
        self.ours, self.original, self.rule = ours, original, rule
        self.truth, self.nudged = truth or original, nudged
        self.pairs = {
            own: name
            for own, name in module_pairs(ours.layout, original.layout, set(ours.calls)).items()
            if name in original.calls or not name
        }
        self._own_name = {STEP: STEP} | {name: own for own, name in self.pairs.items()}
        self._own_weight = {name: own for own, name in weight_pairs(ours.layout, original.layout).items()}

    def _counterpart(self, point: Point) -> Point | None:
        """Calls are paired in order, which takes as many on both sides."""
        own = self._own_name.get(point.module)
        if own is None or self.ours.calls[own] != self.original.calls[point.module]:
            return None
        return point._replace(module=own)

    def _gap_at(self, point: Point, tolerance: float) -> Gap | None:
        """None if it cannot be compared. Within the model, a rewrite may lay a tensor out otherwise."""
        own, eager = self._counterpart(point), self.original.values[point].sketches
        if own not in self.ours.values:
            return Gap(LARGEST, 0, "is missing") if point.module == STEP else None
        ours, truth = self.ours.values[own].sketches, self.truth.values.get(point)
        if ours["output"].shape != eager["output"].shape and point.module != STEP:
            return None
        rule = replace(self.rule, tolerance=tolerance)
        return widest(gaps_in(ours, eager, truth.sketches if truth else eager, rule).values())

    @functools.cached_property
    def compared(self) -> list[str]:
        """The modules inside the model of which a tensor can be compared."""
        return modules_of(each for each in self.original.values if self._gap_at(each, self.rule.tolerance))

    def shared_modules(self) -> list[SharedModule]:
        classes = self.original.layout.classes
        return [
            SharedModule(name, own, classes[name], self._sources.get(own, ""))
            for own, name in self.pairs.items()
        ]

    def _departure(self, kind: str, module: str, tensor: str, gap: Gap) -> Departure:
        own = self._own_name.get(module, module)
        found = Departure(kind, module, own, self._sources.get(own, ""), tensor, how=gap.how)
        return found if gap.how else replace(found, error=gap.error, allowed=gap.allowed)

    def _paired_around(self, own: str) -> str:
        return own if own == STEP else next(each for each in with_ancestors(own) if each in self.pairs)

    @functools.cached_property
    def _sources(self) -> dict[str, str]:
        """For each of our modules, its first line that the original never runs, or else its first."""
        known = {text for lines in self.original.lines.values() for text in lines}
        lines = [(text, name, place) for name, own in self.ours.lines.items() for text, place in own.items()]
        found: dict[str, str] = {}
        for _, name, place in sorted(lines, key=lambda line: line[0] in known):
            found.setdefault(self._paired_around(name), place)
        return found

    def _of_event(self, kind: str, event: Event) -> Departure:
        module = self.pairs.get(self._paired_around(event.module), STEP)
        found = Departure(kind, module, event.module, event.source)
        return replace(found, tensor=event.what) if kind == WRITE else replace(found, how=event.what)

    def departure(self) -> Departure | None:
        for name, write in self.ours.writes.items():
            if name not in self.original.writes:
                return self._of_event(WRITE, write)
        if self.ours.failure:
            return self._of_event(RAISES, self.ours.failure)
        gradients, tolerance = self._departing_gradients(), self.rule.tolerance
        if worst := widest(gradients.values()):
            tolerance = min(tolerance, OF_A_GRADIENT * worst.error)
        return self._in_an_output(tolerance) or self._in_a_gradient(gradients) or self._in_a_buffer()

    def _is_result(self, point: Point) -> bool:
        """In train a loss can agree, as an average does, where the outputs do not."""
        is_models = self.original.gradients and not (point.module or point.is_input)
        return point.module == STEP or bool(is_models)

    def _in_an_output(self, tolerance: float) -> Departure | None:
        """Follows the data back from the result, as far as tensors that agree, to the first that does not."""
        values = self.original.values
        results = {point: self._gap_at(point, tolerance) for point in filter(self._is_result, values)}
        wrong = {point: gap for point, gap in results.items() if gap and gap.departs}
        if not wrong:
            return None
        tolerance = min(tolerance, OF_THE_RESULT * max(gap.error for gap in wrong.values()))
        gaps = {point: wrong.get(point) or self._gap_at(point, tolerance) for point in values}
        way = self._behind(wrong, gaps)
        first, gap = next((point, gap) for point in way if (gap := gaps[point]) and gap.departs)
        module = first.module
        if first.is_input:
            module = next((each for each in values[first].callers if each in self._own_name), STEP)
        before = [each for each in self._behind([first], gaps) if each != first and not each.is_input]
        earlier = list(values)[: list(values).index(first)]
        return replace(
            self._departure(OUTPUT, module, first.path, gap),
            input_of=first.module if first.is_input else None,
            agreeing=modules_of(each for each in before if gaps[each]),
            uncompared=modules_of(each for each in before if not gaps[each]),
            made_good=modules_of(p for p in earlier if not p.is_input and (g := gaps[p]) and g.departs),
            folded_into=self._folded_into(first, way),
        )

    def _behind(self, ends: Iterable[Point], gaps: dict[Point, Gap | None]) -> list[Point]:
        """In order: those, and what they were computed from, back to the nearest points that agree."""
        values, reached = self.original.values, set(ends)
        for point in reversed(values):
            if point in reached and ((gap := gaps[point]) is None or gap.departs):
                reached |= values[point].sources
        return [point for point in values if point in reached]

    def _folded_into(self, first: Point, way: list[Point]) -> list[str]:
        """Where its weights have changed: the next modules with weights, if theirs have too."""
        weights = self.original.layout.weights
        holders = set(map(parent_of, weights))
        changed = {parent_of(name) for name in weights if name not in self._own_weight}
        if first.is_input or first.module not in changed:
            return []
        reached, found = {first}, []
        for point in way:
            if self.original.values[point].sources & reached:
                if point.is_input or point.module not in holders:
                    reached.add(point)
                elif point.module in changed:
                    found.append(point)
        return modules_of(found)

    def _departing_gradients(self) -> dict[str, Gap]:
        """Beside new weights, one that is dropped or never read has been replaced, and is not compared."""
        ours, kept = self.ours, set(self._own_weight.values())
        has_new = any(held.is_trained and name not in kept for name, held in ours.layout.weights.items())
        answers: Answers = {}
        eager: Answers = {}
        for name, sketches in self.original.gradients.items():
            is_weight, key = name in self.original.layout.weights, f"gradient.{name}"
            own = self._own_weight.get(name) if is_weight else name
            sketch = eager[key] = sketches[key]
            if own in ours.gradients:
                answers[key] = ours.gradients[own][f"gradient.{own}"]
            elif is_weight and has_new and own not in ours.weights_read:
                del eager[key]
            else:
                answers[key] = sketch._replace(values=np.zeros_like(sketch.values))
        nudged = merged(self.nudged.gradients) if self.nudged else None
        gaps = gaps_in(answers, eager, merged(self.truth.gradients), self.rule, nudged)
        return {key.removeprefix("gradient."): gap for key, gap in gaps.items() if gap.departs}

    def _in_a_gradient(self, gaps: dict[str, Gap]) -> Departure | None:
        """A wrong gradient spoils all that are further from the loss."""
        if not gaps:
            return None
        order = {name: place for place, name in enumerate(self.original.weights_read)}
        name = max(gaps, key=lambda each: order.get(each, -1))
        module = parent_of(name) if name in self.original.layout.weights else ""
        return self._departure(GRADIENT, module, name, gaps[name])

    def _in_a_buffer(self) -> Departure | None:
        for name in self.original.written_buffers:
            module, eager = parent_of(name), self.original.buffers[name]
            own = f"{self._own_name.get(module, module)}.{last_part(name)}".lstrip(".")
            if own in self.ours.buffers:
                gaps = gaps_in(self.ours.buffers[own], eager, self.truth.buffers.get(name, eager), self.rule)
                if (gap := widest(gaps.values())) and gap.departs:
                    return self._departure(STATE, module, name, gap)
        return None
