"""The cell: one experiment of the grid."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from benchgrid.core.text import slug, visible

MODES = ("eval", "train")
MODE_ALIASES = {"inference": "eval", "training": "train"}
BASE_VARIANT = "base"
CURRENT_ENV = "current"


class Cell(NamedTuple):
    suite: str
    model: str
    mode: str
    device: str
    backend: str
    precision: str
    variant: str
    env: str
    batch_size: int

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Cell:
        return cls._make([row[column] for column in cls._fields])

    @property
    def label(self) -> str:
        """Short enough for a line of the terminal: the usual variant and env go unsaid."""
        words = [self.model, self.mode, self.backend, self.precision]
        if self.variant != BASE_VARIANT:
            words.append(self.variant)
        if self.env != CURRENT_ENV:
            words.append(self.env)
        return visible(" ".join([*words, f"b{self.batch_size}"])).replace("\n", "\\n")

    def label_shared_with(self, other: Cell) -> str:
        shared = Cell._make(ours if ours == theirs else "" for ours, theirs in zip(self, other))
        return " ".join(shared.label.split())

    @property
    def folder(self) -> str:
        settings = (self.mode, self.device, self.backend, self.precision, self.variant, self.env)
        return f"cells/{slug(self.model)}/{slug('-'.join(settings))}-b{self.batch_size}"


KEY_COLUMNS = Cell._fields
