"""Eager's answers, by trial, and their files."""

from __future__ import annotations

import io
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from benchgrid.core.files import write_atomically
from benchgrid.core.reference import (
    BY_NAME,
    BY_PLACE,
    DRAW,
    SEPARATOR,
    UNSEEN,
    ReferenceNote,
    answers_path,
    read_note,
    write_note,
)
from benchgrid.worker.checks.sketch import Sketch
from benchgrid.worker.checks.unseen import EXTREMES

T = TypeVar("T")
Answers = dict[str, Sketch]
# The trials: the model's own inputs; unseen inputs and weights; further train steps; real dropout; and the
# step that follows another, in a model that keeps state.
OWN, LATER, DROPOUT, CARRIED = "", "later", "dropout", "carried"
# Beside those, each of the EXTREMES is a trial, and each draw of the inputs that a timed step may get.
OF_OTHER_TRIALS = re.compile(
    f"({'|'.join([UNSEEN, LATER, DROPOUT, CARRIED, BY_NAME, BY_PLACE, *EXTREMES])}|{DRAW}[0-9]+){SEPARATOR}"
)
LOSS_OF_STEP, ALL_UPDATES = "the loss of step ", "the change of all weights"


def draw_names(count: int) -> list[str]:
    return [f"{DRAW}{number}" for number in range(1, count + 1)]


def group_of(name: str) -> str:
    return re.split(r"[.\[]", name)[0]


def gradients_in(answers: Answers) -> Answers:
    return {name: each for name, each in answers.items() if group_of(name) == "gradient"}


def is_written(name: str) -> bool:
    """Whether it is a buffer, a cache or an input, and no result."""
    return name.removeprefix("infinities in ").startswith(("state", "input", "labels"))


def prefixed(trial: str, named: dict[str, T]) -> dict[str, T]:
    return {f"{trial}{SEPARATOR}{name}" if trial else name: value for name, value in named.items()}


def of_trial(trial: str, named: dict[str, T]) -> dict[str, T]:
    if not trial:
        return {name: value for name, value in named.items() if not OF_OTHER_TRIALS.match(name)}
    start = trial + SEPARATOR
    return {name.removeprefix(start): value for name, value in named.items() if name.startswith(start)}


class Part(NamedTuple):
    """Eager's answers at one precision, or why there are none."""

    answers: Answers
    note: ReferenceNote

    @property
    def failure(self) -> str | None:
        return self.note.failure

    @property
    def written(self) -> set[str]:
        """In any trial."""
        return set(filter(is_written, (name.rpartition(SEPARATOR)[2] for name in self.answers)))


def save_part(folder: Path, name: str, answers: Answers, note: ReferenceNote) -> None:
    packed, sketches = io.BytesIO(), list(answers.values())
    arrays: dict[str, Any] = {
        "values": np.concatenate([np.zeros(0), *(sketch.values for sketch in sketches)])
    }
    arrays |= {f"ties{index}": each.ties for index, each in enumerate(sketches) if each.ties is not None}
    (np.savez_compressed if len(arrays) > 1 else np.savez)(packed, **arrays)
    write_atomically(answers_path(folder, name), packed.getvalue())
    index = [
        [path, each.shape, len(each.values), each.exact, each.constant] for path, each in answers.items()
    ]
    write_note(folder, name, replace(note, index=index, answers_crc=zlib.crc32(packed.getvalue())))


def load_part(folder: Path, name: str) -> Part:
    note = read_note(folder, name) or ReferenceNote(failure="it was not computed")
    if note.failure is not None:
        return Part({}, note)
    packed = answers_path(folder, name).read_bytes()
    if zlib.crc32(packed) != note.answers_crc:
        answers_path(folder, name).unlink()  # so that the next call computes it again
        return Part({}, ReferenceNote(failure="its file was damaged"))
    arrays = dict(np.load(io.BytesIO(packed)))
    answers, places = {}, note.places()
    for index, (path, shape, _, exact, constant) in enumerate(note.index):
        values = arrays["values"][places[path]]
        answers[path] = Sketch(tuple(shape), values, exact, constant, ties=arrays.get(f"ties{index}"))
    return Part(answers, note)
