"""A reference's folder: eager's answers for one model, a part for each precision."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchgrid.core.files import write_json
from benchgrid.core.json_fields import Json, from_fields
from benchgrid.core.precisions import WEIGHT_BITS

TRUTH, FALLBACK_TRUTH = "fp64", "fp32"
# The part that shows what it costs a model to have its products' inputs rounded to bf16.
ROUNDED_PRODUCTS = "amp"


@dataclass
class ReferenceNote:
    """What is stored beside one part's answers, or why there are none. Distances are by tensor name."""

    failure: str | None = None
    checksum: str | None = None
    """Of the weights and inputs."""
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
    dropout: list[list[Any]] | None = None
    """In train, each kind that was seen, its rate and its elements. None if the model has no dropout."""
    flops: int = 0
    changing_work: str | None = None
    """What shows that the work differs from step to step, although the state is put back."""
    index: list[list[Any]] = field(default_factory=list)
    """For each tensor in the answers' file: name, shape, stored length, `exact` and `constant`."""
    unknown: Json = field(default_factory=dict, repr=False)

    def to_json(self) -> Json:
        if self.failure is not None:
            return {"failure": self.failure, **self.unknown}
        distances = {"variation": self.variation, "drift": self.drift, "sensitivity": self.sensitivity}
        found = {"unseen": self.unseen, "flops": self.flops, "changing_work": self.changing_work}
        taken: Json = {name: values for name, values in {**distances, **found}.items() if values}
        taken |= {} if self.dropout is None else {"dropout": self.dropout}
        return {
            "checksum": self.checksum,
            "weights": self.weights,
            **taken,
            "index": self.index,
            **self.unknown,
        }

    @classmethod
    def from_json(cls, data: Json) -> ReferenceNote:
        note = from_fields(cls, data)
        # Older references name the tensors that drift, and not by how much.
        note.drift = note.drift or dict.fromkeys(data.get("drifting", []), math.inf)
        return note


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
        note = ReferenceNote.from_json(json.loads((folder / f"{part}.json").read_bytes()))
    except (OSError, ValueError, AttributeError):
        return None
    intact = note.failure is not None or answers_path(folder, part).exists()
    return note if intact else None


def write_note(folder: Path, part: str, note: ReferenceNote) -> None:
    write_json(folder / f"{part}.json", note.to_json())


def answers_path(folder: Path, part: str) -> Path:
    return folder / f"{part}.npz"


def parts_to_compute(folder: Path, precisions: list[str]) -> list[str]:
    """Missing and failed parts. Many models cannot run in fp64, so that alone is not tried again."""
    notes = {part: read_note(folder, part) for part in parts_for(precisions)}
    wanting = [part for part, note in notes.items() if note is None or note.failure is not None]
    return [] if all(is_truth(part) and notes[part] for part in wanting) else wanting
