"""Judges a backend's answers on a graph, by the rule of the accuracy check."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch

from benchgrid.core.findings import RIGHT, WRONG, Outcome
from benchgrid.core.precisions import PRECISIONS, Precision
from benchgrid.core.reference import ReferenceNote
from benchgrid.core.spec import Spec
from benchgrid.worker.checks.accuracy import difference_in_form, has_nan
from benchgrid.worker.checks.allowance import LARGEST, NOISE, Finding, distances, examine
from benchgrid.worker.checks.answers import Answers
from benchgrid.worker.checks.sketch import sketch_leaves
from benchgrid.worker.devices import Device
from benchgrid.worker.explain.graph import Graph
from benchgrid.worker.explain.runner import Change, Runner
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.tensors import dense

# Steps take their inputs at these scales in turn, so that an answer that is left over shows.
SCALES = (1.0, 0.75)
EAGER_DRAWS, BACKEND_DRAWS = 16, 5
# Of the statistics of a random answer: how much further a backend may be from eager than eager from itself.
DRAW_MULTIPLE, DRAW_SLACK = 3, 0.01


class EagerError(Exception):
    """Eager cannot run this graph, so the backend is not to blame."""


def in_eager(compute: Callable[[], Any]) -> Any:
    try:
        return compute()
    except Exception as error:
        raise EagerError(str(error)) from error


def rule_for(spec: Spec, values: Iterable[Any]) -> Precision:
    """`native` is allowed what the narrowest type among its `values` is."""
    rule = spec.precision_row
    types = {each.dtype for each in values if torch.is_tensor(each)}
    if spec.precision == "native" and types & {torch.bfloat16, torch.float16}:
        rule = PRECISIONS["bf16"]
    return rule if spec.tolerance is None else replace(rule, tolerance=spec.tolerance)


def answers_of(runner: Runner, change: Change) -> Answers:
    return sketch_leaves(runner.run(*runner.inputs(change)).items())


class Expected:
    """Eager's answers at one scale of the inputs."""

    def __init__(self, graph: Graph, device: Device, scale: float, rule: Precision) -> None:
        self.graph, self.device, self.scale, self.rule = graph, device, scale, rule
        answers = in_eager(lambda: answers_of(Runner(graph, device), self.scaled))
        self.unsound = set(has_nan(answers))
        self.eager = self.sound(answers)

    def scaled(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor * self.scale

    def _nudged(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.scaled(tensor) * (1 + NOISE * torch.randn_like(tensor))

    def sound(self, answers: Answers) -> Answers:
        return {name: sketch for name, sketch in answers.items() if name not in self.unsound}

    @functools.cached_property
    def _truth(self) -> tuple[Answers, ReferenceNote]:
        """In fp64 where that runs, and how far inputs that are off by a rounding move each answer."""
        try:
            runner = Runner(self.graph.in_fp64(), self.device)
            exact = answers_of(runner, self.scaled)
        except Exception:
            runner, exact = Runner(self.graph, self.device), self.eager
        apart = distances(exact, self.eager)
        truth = {name: (exact if apart[name] < math.inf else self.eager)[name] for name in self.eager}
        seed_everything(0)
        draws = [distances(in_eager(lambda: answers_of(runner, self._nudged)), truth) for _ in range(2)]
        moved = {name: max(draw[name] for draw in draws) for name in truth}
        ties = {name: moved[name] for name, sketch in truth.items() if sketch.exact}
        return truth, ReferenceNote(sensitivity=moved, variation=ties)

    def findings(self, answers: Answers, in_full: bool = False) -> list[Finding]:
        """Most answers are within the tolerance of eager's, and then need no truth."""
        rough = examine(answers, self.eager, self.eager, ReferenceNote(), self.rule)
        if not in_full and all(each.share_of_allowed(self.rule.tolerance) <= 1 for each in rough):
            return rough
        return examine(answers, self.eager, *self._truth, self.rule)

    def outcome(self, answers: Answers) -> Outcome:
        answers, tolerance = self.sound(answers), self.rule.tolerance
        if names := has_nan(answers):
            return Outcome(WRONG, "NaN where eager has none", names[0], LARGEST, tolerance)
        if mismatch := difference_in_form(answers, self.eager):
            name = next(name for name in [*self.eager, *answers] if name in mismatch)
            return Outcome(WRONG, mismatch, name.split()[-1], LARGEST, tolerance)
        worst = max(self.findings(answers), key=lambda each: each.share_of_allowed(tolerance), default=None)
        if not worst or worst.share_of_allowed(tolerance) <= 1:
            return Outcome(RIGHT)
        error, allowed = (each / (worst.scale or 1) for each in (worst.error, worst.limit(tolerance)))
        return Outcome(WRONG, "", worst.name.split()[-1], error, allowed)


def judge_values(tested: Runner, eager_device: Device, rule: Precision, steps: int) -> Outcome:
    expected = [Expected(tested.graph, eager_device, scale, rule) for scale in SCALES]
    for step in range(steps):
        each = expected[step % len(SCALES)]
        if (outcome := each.outcome(answers_of(tested, each.scaled))).kind != RIGHT:
            outcome.step = step
            return outcome
    return Outcome(RIGHT)


def statistics_apart(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """In size, and in the share of zeros. Neither depends on which elements were drawn."""
    size = actual.norm() / expected.norm() - 1 if expected.any() else actual.norm()
    zeros = (actual == 0).double().mean() - (expected == 0).double().mean()
    return float((size.abs() + zeros.abs()).nan_to_num(LARGEST, LARGEST))


def judge_statistics(tested: Runner, eager_device: Device) -> Outcome:
    """For a random operator, whose numbers a backend need not draw as eager does."""

    def draw(runner: Runner) -> dict[str, torch.Tensor]:
        return {name: dense(each).double() for name, each in runner.run(*runner.inputs()).items()}

    eager = in_eager(lambda: Runner(tested.graph, eager_device))
    seed_everything(0)
    expected = in_eager(lambda: draw(eager))

    def apart(runner: Runner, draws: int) -> dict[str, tuple[float, ...]]:
        rows = (
            [statistics_apart(each[n], expected[n]) for n in expected] for each in map(draw, [runner] * draws)
        )
        return dict(zip(expected, zip(*rows)))

    usual, found = apart(eager, EAGER_DRAWS), apart(tested, BACKEND_DRAWS)
    for name in expected:
        error, allowed = statistics.median(found[name]), DRAW_MULTIPLE * max(usual[name]) + DRAW_SLACK
        if error > allowed:
            return Outcome(WRONG, "its size or its share of zeros is not eager's", name, error, allowed)
    return Outcome(RIGHT)
