"""A user's file of samples: on each line a text, or two texts with a tab between them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchgrid.core.errors import UsageError
from benchgrid.core.files import read_text
from benchgrid.core.tasks import Task

MOST_TEXT_MB = 10
# A cell and what ends it. Spreadsheets quote a cell, but other tools leave a text's own quotes as they are,
# which the csv module would drop or run on from. So quotes count only around a whole cell.
CELL = re.compile(r'(?:"((?:[^"\t]|"")*|(?:[^"\n]|"")*)"|([^\t\n]*))([\t\n])')
FIRST_OF_A_PAIR = "query|question|premise"
HEADING = re.compile(
    rf"({FIRST_OF_A_PAIR}|passage|document|context|answer|hypothesis|sentence|text)[ _]?([12ab]|pair)?",
    re.IGNORECASE,
)
Sample = tuple[str, ...]


class Line(NamedTuple):
    line: int
    texts: Sample
    """Its cells that are not empty."""


def rows_in(text: str) -> Iterator[Line]:
    line, texts, ends = 1, [], 0
    for cell in CELL.finditer(text + "\n"):
        quoted, bare, end = cell.groups()
        texts.append((bare if quoted is None else quoted.replace('""', '"')).strip())
        ends += cell[0].count("\n")
        if end == "\n":
            if any(texts):
                yield Line(line, tuple(filter(None, texts)))
            line, texts = ends + 1, []


def checked_pairs(path: Path, rows: list[Line], task: Task) -> list[Sample]:
    a_pair = next((row for row in rows if len(row.texts) == 2), None)
    for row in rows:
        if len(row.texts) > 2:
            raise UsageError(
                f"{path}, line {row.line}: it has {len(row.texts)} texts with tabs between them, and a pair "
                "has two. Take out other columns, and replace a tab within a text by a space."
            )
        if len(row.texts) == 1 and task.pairs == "always":
            raise UsageError(
                f"{path}, line {row.line}: it has one text, and {task.name} reads pairs. "
                "Write two texts on the line with a tab between them, or delete it."
            )
        if len(row.texts) == 1 and a_pair:
            raise UsageError(
                f"{path}, line {row.line}: it has one text, but line {a_pair.line} has two with a tab "
                "between them. Give every line two texts, or replace the tabs by spaces."
            )
    return [row.texts for row in rows]


def below_headings(pairs: list[Sample]) -> list[Sample]:
    """In the order that a model takes, if a first row names the columns."""
    if not (pairs and all(map(HEADING.fullmatch, pairs[0]))):
        return pairs
    leads = [bool(re.match(FIRST_OF_A_PAIR, heading, re.IGNORECASE)) for heading in pairs[0]]
    return [pair[::-1] for pair in pairs[1:]] if leads == [False, True] else pairs[1:]


def samples_in(path: Path, task: Task | None = None) -> list[Sample]:
    """All are single texts, or all are pairs. With no task to say what a tab means, lines are left whole."""
    if path.stat().st_size > MOST_TEXT_MB * 2**20:
        raise UsageError(f"{path}: a file of text may have {MOST_TEXT_MB} MB. Keep a part of it.")
    text = re.sub(r"\r\n?", "\n", read_text(path))
    samples: list[Sample] = [(line,) for line in map(str.strip, text.split("\n")) if line]
    if task and task.pairs != "never":
        rows = list(rows_in(text))
        if task.pairs == "always" or any(len(row.texts) > 1 for row in rows):
            samples = below_headings(checked_pairs(path, rows, task))
    if not samples:
        raise UsageError(f"{path}: it has no text. Write one sample on each line.")
    return samples
