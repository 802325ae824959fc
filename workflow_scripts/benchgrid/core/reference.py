"""A reference's folder: eager's answers for one model, a part for each precision."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from benchgrid.core.files import write_json
from benchgrid.core.precisions import WEIGHT_BITS
from benchgrid.core.typed_json import Json

TRUTH, FALLBACK_TRUTH = "fp64", "fp32"
# The part that shows what it costs a model to have its products' inputs rounded to bf16.
ROUNDED_PRODUCTS = "amp"
# In the name of a phase, between a part and the change of the inputs that it is trying.
TRYING = ", trying: "
# A random output is wrong only if it is this many times further off than eager is from itself.
VARIATION_MULTIPLE = 10
# In an answer's name, this follows the trial's. The trial of the model's own inputs and weights has no name.
SEPARATOR = "\t"
UNSEEN, DRAW = "unseen", "draw "
# The trials on weights and inputs that follow from no seed, but from each weight's name or else its place.
BY_NAME, BY_PLACE = "weights by name", "weights by place"


class Terms(NamedTuple):
    """Digests that say on which trials two versions of a model can be compared."""

    names: str
    shapes: str
    """Of its weights: their names with their shapes, and the shapes alone in order."""
    values_by_name: str
    values_in_order: str
    inputs: str
    kept_inputs: str
    """As in the trials BY_NAME and BY_PLACE, which replace the inputs that are continuous."""


@dataclass
class ReferenceNote:
    """What is stored beside one part's answers, or why there are none. Distances are by tensor name."""

    failure: str | None = None
    checksum: str | None = None
    """Of the weights and inputs."""
    terms: list[str] | None = None
    """The fields of `Terms`."""
    seeded: list[str] | None = None
    """The weights and inputs whose values follow from the seed. Only those are ever replaced."""
    weights: int = 0
    """How many the model has."""
    variation: dict[str, float] = field(default_factory=dict)
    """How far eager is from its own answers with other seeds."""
    drift: dict[str, float] = field(default_factory=dict)
    """The same with the same seed."""
    sensitivity: dict[str, float] = field(default_factory=dict)
    """The same after a small change to the weights."""
    unseen: str | None = None
    """Which change made the inputs that a cell has not seen."""
    drawn: str | None = None
    """Which change gives the timed steps their inputs. It leaves eager's work as it is."""
    draws: int = 0
    """For how many draws of that change there are answers."""
    reads_values: bool = False
    """Whether the model's Python code reads a tensor's values, and so may branch on them."""
    is_random: bool = False
    """Whether a step draws random numbers, even if its answers seldom show it."""
    subclasses: list[str] = field(default_factory=list)
    """Of Tensor, among its results."""
    mask_gaps: list[list[float]] = field(default_factory=list)
    """With dropout: how far other masks move the gradients of each draw."""
    masks_repeat: bool = False
    """Whether eager's dropout has the same masks in every step, as in a model that sets a seed."""
    greedy: list[list[float]] = field(default_factory=list)
    """Of a decoder, at each position: its likeliest token, and how far that leads."""
    answers_crc: int | None = None
    """Of the answers' file."""
    dropout: list[list[Any]] | None = None
    """In train, each kind that was seen, its rate and its elements. None if the model has no dropout."""
    flops: int = 0
    changing_work: str | None = None
    """What shows that the work differs from step to step, although the state is put back."""
    index: list[list[Any]] = field(default_factory=list)
    """For each tensor in the answers' file: name, shape, stored length, `exact` and `constant`."""

    def places(self) -> dict[str, slice]:
        """Of each tensor, in the `values` of the answers' file."""
        ends = list(itertools.accumulate((length for _, _, length, *_ in self.index), initial=0))
        return {row[0]: slice(start, end) for row, start, end in zip(self.index, ends, ends[1:])}

    def to_json(self) -> Json:
        unset = vars(ReferenceNote())
        return {name: value for name, value in vars(self).items() if value != unset[name]}


def truth_for(precision: str) -> str:
    """Rounded weights make another model, whose true answers are its own in fp64."""
    return f"{precision}.{TRUTH}" if precision in WEIGHT_BITS else TRUTH


def is_truth(part: str) -> bool:
    return part.rpartition(".")[2] == TRUTH


def parts_for(precisions: list[str]) -> list[str]:
    return list(dict.fromkeys([FALLBACK_TRUTH, TRUTH, *precisions, *map(truth_for, precisions)]))


def read_note(folder: Path, part: str) -> ReferenceNote | None:
    """Written after the part's answers, so that a note without a `failure` means they are whole."""
    try:
        note = ReferenceNote(**json.loads(note_path(folder, part).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    intact = note.failure is not None or answers_path(folder, part).exists()
    return note if intact else None


def write_note(folder: Path, part: str, note: ReferenceNote) -> None:
    write_json(note_path(folder, part), note.to_json())


def note_path(folder: Path, part: str) -> Path:
    return folder / f"{part}.json"


def answers_path(folder: Path, part: str) -> Path:
    return folder / f"{part}.npz"


def parts_to_compute(folder: Path, precisions: list[str]) -> list[str]:
    """Missing and failed parts. Many models cannot run in fp64, so that alone is not tried again."""
    notes = {part: read_note(folder, part) for part in parts_for(precisions)}
    wanting = [part for part, note in notes.items() if note is None or note.failure is not None]
    return [] if all(is_truth(part) and notes[part] for part in wanting) else wanting
