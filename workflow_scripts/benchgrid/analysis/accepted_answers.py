"""The changes of answers that a repository has accepted, in a small file that is committed with them.

It holds a few sums over the answers before and after. So it accepts that very change on any machine, and no
later one.
"""

import json
import math
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from benchgrid.analysis.answers import FP32, LEFT_OUT, Version, rates_of
from benchgrid.analysis.result import Result
from benchgrid.analysis.stored_answers import Answer
from benchgrid.baselines.locate import accepted_answers_path
from benchgrid.core.errors import UsageError
from benchgrid.core.files import read_text, write_atomically
from benchgrid.core.reference import DRAW

SUMS = 3
Sums = dict[str, list[float]]
Accepted = dict[str, tuple[Sums, Sums]]


def read_accepted(path: Path) -> Accepted:
    try:
        return TypeAdapter(Accepted).validate_json(read_text(path)) if path.exists() else {}
    except ValidationError:
        raise UsageError(
            f"{path} is damaged, perhaps by a merge. Delete it, and accept the run again."
        ) from None


def key_of(result: Result) -> str:
    return f"{result.cell.model} {result.cell.mode} b{result.cell.batch_size}"


def on_one_scale(answers: dict[str, Answer]) -> Iterator[float]:
    """So that a small output counts beside a large one. Gradients share a scale: some are only noise."""
    groups: dict[str, list[float]] = defaultdict(list)
    for name, answer in answers.items():
        groups["gradients" if name.startswith("gradient") else name] += filter(math.isfinite, answer.values)
    for values in groups.values():
        size = math.hypot(*values) or 1
        yield from (math.log(size), *(value / size for value in values))


def sums_of(result: Result) -> Sums:
    """For each trial, its answers added up with random signs."""
    if not (version := Version.read(Path(result.reference or ""))):
        return {}
    sums = {"dropout": rates_of(version.fp32.note)}
    for trial, answers in (version.truth or version.fp32).trials.items():
        if not trial.startswith((DRAW, *LEFT_OUT)):
            values = list(on_one_scale(answers))
            signs = (random.Random(seed).choices((-1, 1), k=len(values)) for seed in range(SUMS))
            added = [
                math.fsum(sign * value for sign, value in zip(own, values, strict=True)) for own in signs
            ]
            sums[trial or "own"] = [float(f"{each:.8g}") for each in added]
    return sums


def are_alike(stored: Sums, now: Sums) -> bool:
    return stored.keys() == now.keys() and all(
        len(now[trial]) == len(sums) and math.dist(sums, now[trial]) <= FP32.tolerance
        for trial, sums in stored.items()
    )


def is_accepted(a: Result, b: Result) -> bool:
    stored = read_accepted(accepted_answers_path(b.cell.suite)).get(key_of(b))
    return bool(stored and are_alike(stored[0], sums_of(a)) and are_alike(stored[1], sums_of(b)))


def accept_answers(path: Path, changed: list[tuple[Result, Result]]) -> list[str]:
    """Returns the names of their models. Each has a line of its own, so that branches merge."""
    new = {key_of(b): (a, b) for a, b in changed}
    accepted = read_accepted(path) | {key: (sums_of(a), sums_of(b)) for key, (a, b) in new.items()}
    lines = [f" {json.dumps(key)}: {json.dumps(accepted[key])}" for key in sorted(accepted)]
    write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")
    return list(new)
