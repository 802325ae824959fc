"""The cell: one experiment of the grid."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from benchgrid.core.text import count, slug, visible

MODES = ("eval", "train")
MODE_ALIASES = {"inference": "eval", "training": "train"}
BASE_VARIANT = "base"
CURRENT_ENV = "current"
WITH_THREADS = re.compile(r"(.+)\+(?:1_thread|([2-9]|[1-9][0-9]{1,8})_threads)")


def with_threads(variant: str, threads: int | None) -> str:
    """Such as base+2_threads. Cells that differ only in their thread count are told apart by this name."""
    return f"{variant}+{count(threads, 'thread').replace(' ', '_')}" if threads else variant


def split_threads(variant: str) -> tuple[str, int | None]:
    """Undoes `with_threads`."""
    found = WITH_THREADS.fullmatch(variant)
    return (found[1], int(found[2] or 1)) if found else (variant, None)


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
    def plain_variant(self) -> str:
        """Without a thread count."""
        return split_threads(self.variant)[0]

    @property
    def named_threads(self) -> int | None:
        """None unless thread counts are an axis of its grid."""
        return split_threads(self.variant)[1]

    def in_variant(self, variant: str) -> Cell:
        """At the same thread count."""
        return self._replace(variant=with_threads(variant, self.named_threads))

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
