"""Reads eager's answers from a reference's folder, with no torch."""

import io
import zlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from benchgrid.core.files import write_atomically
from benchgrid.core.reference import (
    BY_NAME,
    BY_PLACE,
    FALLBACK_TRUTH,
    SEPARATOR,
    TRUTH,
    ReferenceNote,
    answers_path,
    read_note,
    write_note,
)

if TYPE_CHECKING:
    import numpy as np

OWN = ""
RESULTS = ("output", "loss", "gradient", "infinities in output")


class Answer(NamedTuple):
    """One tensor, as a sketch that keeps distances."""

    shape: list[int]
    values: "np.ndarray"
    is_exact: bool


class StoredPart(NamedTuple):
    note: ReferenceNote
    trials: dict[str, dict[str, Answer]]
    """The results of each, without what a step writes to buffers and inputs."""


def read_part(folder: Path, part: str) -> StoredPart | None:
    """None if it failed, is absent or is damaged."""
    import numpy as np  # slow to import, and most runs compare no answers

    if not (note := read_note(folder, part)) or note.failure is not None:
        return None
    if zlib.crc32(packed := answers_path(folder, part).read_bytes()) != note.answers_crc:
        return None
    values, places = np.load(io.BytesIO(packed))["values"], note.places()
    trials: dict[str, dict[str, Answer]] = defaultdict(dict)
    for name, shape, _, is_exact, _ in note.index:
        trial, _, tensor = name.rpartition(SEPARATOR)
        if tensor.startswith(RESULTS):
            trials[trial][tensor] = Answer(shape, values[places[name]], is_exact)
    return StoredPart(note, dict(trials))


def copy_main_answers(source: Path, target: Path) -> None:
    """Those by which a later run is judged, without the many trials that check a cell."""
    import numpy as np

    for name in (FALLBACK_TRUTH, TRUTH):
        if part := read_part(source, name):
            kept = {
                f"{trial}{SEPARATOR}{tensor}" if trial else tensor: answer
                for trial in (OWN, BY_NAME, BY_PLACE)
                for tensor, answer in part.trials.get(trial, {}).items()
            }
            np.savez(
                packed := io.BytesIO(), values=np.concatenate([[], *(each.values for each in kept.values())])
            )
            write_atomically(answers_path(target, name), packed.getvalue())
            index = [
                [path, each.shape, len(each.values), each.is_exact, False] for path, each in kept.items()
            ]
            write_note(
                target, name, replace(part.note, index=index, answers_crc=zlib.crc32(packed.getvalue()))
            )
