"""Notices a backend that replaces the clock, the comparison or the reference from inside its process.

This guards against accidents, and against code that was searched for a better score. It is no sandbox.
"""

from __future__ import annotations

import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchgrid.core.record_parts import Proof
from benchgrid.core.reference import answers_path, note_path, read_note

CLOCKS = ("perf_counter", "perf_counter_ns", "monotonic", "process_time", "thread_time", "clock_gettime")
# What times steps, waits for them, or reads and compares their answers.
BORROWED = {
    "time": (time, CLOCKS),
    "numpy": (np, ("isnan", "isinf", "clip", "where", "pad", "load")),
    "numpy.linalg": (np.linalg, ("norm",)),
    "torch": (torch, ("equal", "allclose", "mul", "from_numpy")),
    "torch.cuda": (torch.cuda, ("synchronize",)),
    "torch.Tensor": (torch.Tensor, ("detach", "cpu", "numpy", "to_dense", "reshape", "copy_", "aminmax")),
}
OURS = ("benchgrid.worker.", "benchgrid.core.")
Place = tuple[str, Any, str]


def our_places() -> Iterator[Place]:
    """Each function, class, method and constant of the measuring code: its label, holder and name."""
    for label, module in [(name, each) for name, each in sys.modules.items() if name.startswith(OURS)]:
        for name, value in vars(module).items():
            if callable(value) or (name.isupper() and isinstance(value, (int, float))):
                yield label, module, name
            if isinstance(value, type) and value.__module__ == label:
                methods = [
                    key for key, each in vars(value).items() if callable(each) or isinstance(each, property)
                ]
                yield from ((f"{label}.{name}", value, key) for key in methods)


def identity_at(place: Place) -> tuple[Any, Any]:
    _, holder, name = place
    value = vars(holder).get(name)
    return value, getattr(value, "__code__", None)


def borrowed_places(*labels: str) -> list[Place]:
    return [(label, BORROWED[label][0], name) for label in labels for name in BORROWED[label][1]]


# At import, before any code of a model has run, since its file may hold a backend too.
REAL_CLOCKS = [(place, identity_at(place)) for place in borrowed_places("time")]


def crc_of(path: Path) -> int | None:
    return zlib.crc32(path.read_bytes()) if path.exists() else None


class TamperCheck:
    """Make it before the backend is imported."""

    def __init__(self, reference: Path, parts: list[str]) -> None:
        places = [*our_places(), *borrowed_places(*BORROWED)]
        self._code = [*REAL_CLOCKS, *((place, identity_at(place)) for place in places)]
        self._files: dict[Path, int | None] = {}
        self._changed: Path | None = None
        for part in parts:
            note, answers = read_note(reference, part), answers_path(reference, part)
            if note and note.failure is None and crc_of(answers) == note.answers_crc:
                self._files[answers] = note.answers_crc
                self._files[note_path(reference, part)] = crc_of(note_path(reference, part))

    def look_at_the_reference(self) -> None:
        """A file that was changed is removed, so that the next call computes it again."""
        for path in [path for path, crc in self._files.items() if crc_of(path) != crc]:
            self._changed = self._changed or path
            path.unlink(missing_ok=True)

    def proof(self) -> Proof:
        self.look_at_the_reference()
        if self._changed:
            return Proof(False, f"the reference's {self._changed.name} was changed while it ran")
        for place, before in self._code:
            if any(now is not then for now, then in zip(identity_at(place), before)):
                return Proof(False, f"it replaced {place[0]}.{place[2]}, on which its measurement relies")
        return Proof(True, "the clock, the comparison and the reference were left alone")
