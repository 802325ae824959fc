"""KernelBench's problems, and the candidates that are to replace them."""

from __future__ import annotations

import ast
import functools
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.kernelbench import assigns_batch_size
from benchgrid.core.spec import Spec
from benchgrid.worker.loading import resolve
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.counterparts import held_by, matched
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.tensors import overwrite


@functools.cache
def problem_at(path: str, batch_size: int) -> Any:
    """The size is replaced in its source, since other constants may be made from it."""
    tree = ast.parse(Path(path).read_bytes(), path)
    for statement in filter(assigns_batch_size, tree.body):
        assert isinstance(statement, ast.Assign)
        statement.value = ast.copy_location(ast.Constant(batch_size), statement.value)
    name = f"kernelbench_problem_{batch_size}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
    return module


def problem_of(spec: Spec) -> Any:
    return problem_at(spec.model["kernelbench"], spec.cell.batch_size)


def constructed(kind: Callable[..., torch.nn.Module], spec: Spec) -> torch.nn.Module:
    """As in KernelBench, a candidate draws the problem's weights because it starts from the same seed."""
    seed_everything(spec.seed)
    arguments = problem_of(spec).get_init_inputs()
    seed_everything(spec.seed)
    return kind(*arguments)


def from_kernelbench(spec: Spec) -> Built:
    problem = problem_of(spec)
    return Built(constructed(problem.Model, spec), tuple(problem.get_inputs()))


def candidate_of(spec: Spec) -> Callable[[torch.nn.Module], torch.nn.Module]:
    """As a rewrite. Where it starts with a constant that we have moved in the problem, it gets our values."""
    initial = {
        name: held._replace(address=0)
        for name, held in held_by(constructed(problem_of(spec).Model, spec)).items()
    }

    def rewrite(original: torch.nn.Module) -> torch.nn.Module:
        candidate = constructed(resolve(str(spec.variant.rewrite)), spec)
        ours, theirs = (
            dict([*each.named_parameters(), *each.named_buffers()]) for each in (original, candidate)
        )
        for name, counterpart in matched(initial, held_by(candidate)).items():
            overwrite(theirs[name], ours[counterpart])
        return candidate

    return rewrite
