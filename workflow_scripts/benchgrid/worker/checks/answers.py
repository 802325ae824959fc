"""What one step from the initial state gives: outputs in eval; loss, gradients and updates in train."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchgrid.core.files import write_atomically
from benchgrid.core.reference import ReferenceNote, answers_path, read_note, write_note
from benchgrid.worker.checks.sketch import Sketch, sketch_all
from benchgrid.worker.models.workload import Workload

Answers = dict[str, Sketch]


def trained_weights(workload: Workload) -> dict[str, Any]:
    weights = workload.module.named_parameters() if workload.training else []
    return {name: weight for name, weight in weights if weight.requires_grad}


def rounding_of_updates(workload: Workload) -> dict[str, float]:
    """The least noise in a gradient can turn a weight's last bit, which is much beside a small update."""
    sketches = sketch_all(trained_weights(workload), "update")
    last_bit = float(np.finfo(np.float32).eps)
    return {name: last_bit * float(np.linalg.norm(sketch.values)) for name, sketch in sketches.items()}


def take_answers(workload: Workload, step: Callable[[], Any]) -> Answers:
    if not workload.training:
        return sketch_all(step(), "output")
    weights = trained_weights(workload)
    before = sketch_all(weights, "update")
    answers = sketch_all(step(), "loss")
    # Compilers differ on whether an unused weight's gradient is absent or zero.
    gradients = {
        name: np.zeros(weight.shape, np.float32) if (found := workload.gradient_of(weight)) is None else found
        for name, weight in weights.items()
    }
    answers.update(sketch_all(gradients, "gradient"))
    # The change, not the new weight, in which a wrong or missing update would drown.
    for name, after in sketch_all(weights, "update").items():
        answers[name] = after._replace(values=after.values - before[name].values) if name in before else after
    return answers


class Part(NamedTuple):
    """Eager's answers at one precision, or why there are none."""

    answers: Answers
    note: ReferenceNote

    @property
    def failure(self) -> str | None:
        return self.note.failure


def save_part(folder: Path, name: str, answers: Answers, note: ReferenceNote) -> None:
    packed = io.BytesIO()
    np.savez(packed, values=np.concatenate([np.zeros(0), *(sketch.values for sketch in answers.values())]))
    write_atomically(answers_path(folder, name), packed.getvalue())
    index = [[path, sketch.shape, len(sketch.values), sketch.exact] for path, sketch in answers.items()]
    write_note(folder, name, replace(note, index=index))


def load_part(folder: Path, name: str) -> Part:
    note = read_note(folder, name) or ReferenceNote(failure="it was not computed")
    if note.failure is not None:
        return Part({}, note)
    try:
        values = np.load(answers_path(folder, name))["values"]
    except Exception:
        answers_path(folder, name).unlink()  # so that the next call computes it again
        return Part({}, ReferenceNote(failure="its file was damaged"))
    answers, start = {}, 0
    for path, shape, length, exact in note.index:
        answers[path] = Sketch(tuple(shape), values[start : start + length], exact)
        start += length
    return Part(answers, note)
