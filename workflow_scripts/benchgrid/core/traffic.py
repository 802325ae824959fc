"""An entry's `traffic`: the kinds of sample that it may name, and a table of lengths and counts."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from benchgrid.core.errors import UsageError
from benchgrid.core.files import read_text
from benchgrid.core.samples import MOST_TEXT_MB

# Stands for the traffic of an entry that is served without naming any: the rows of its own inputs.
OWN_INPUTS = "its own inputs"
# Of a larger sample, so many requests are kept, spread evenly over its lengths.
MOST_REQUESTS = 2000
LONGEST = 1_000_000
# `1.000` may mean a thousand.
WHOLE = re.compile(r"\d{1,18}(\.00?)?")
NUMBER = re.compile(r"[-+]?[\d.]+")
LENGTH_HEADING = re.compile(r"len|token|size", re.IGNORECASE)
COUNT_HEADING = re.compile(r"count|requests|freq|number|weight|^n$", re.IGNORECASE)
ROW_HEADING = re.compile(r"(^|[\W_])(id|index|row)$", re.IGNORECASE)
FOR_TEXTS = "For texts, save the file as .txt, with a tab between the texts of a pair."

Item = TypeVar("Item")


def spread(ordered: Sequence[Item], wanted: int, offset: float = 0.5) -> list[Item]:
    """One from each of `wanted` equal parts, at that share of the part. Few items repeat."""
    return [ordered[int((part + offset) * len(ordered) / wanted)] for part in range(wanted)]


def with_both_ends(ordered: Sequence[Item], most: int) -> list[Item]:
    if len(ordered) <= most:
        return list(ordered)
    return [ordered[round(part * (len(ordered) - 1) / (most - 1))] for part in range(most)]


def rows_of(path: Path) -> list[tuple[int, list[str]]]:
    """Each with its line's number. Spreadsheets part their cells by commas, semicolons or tabs."""
    if path.stat().st_size > MOST_TEXT_MB * 2**20:
        raise UsageError(f"{path}: a file of traffic may have {MOST_TEXT_MB} MB. Keep a part of it.")
    lines = enumerate(re.split(r"\r\n?|\n", read_text(path)), 1)
    cells = (
        (at, [each.strip().strip('"').strip() for each in re.split(r"[,;\t]", line)]) for at, line in lines
    )
    return [(at, row) for at, row in cells if any(row) and row[0][:4] != "sep="]


def is_table(path: Path) -> bool:
    """By its name, or by having nothing but numbers below its first line."""
    if path.suffix.casefold() in (".json", ".jsonl", ".ndjson"):
        raise UsageError(
            f"{path}: JSON is not read as traffic. Save one text on each line, or use a function."
        )
    if path.suffix.casefold() == ".csv":
        return True
    body = [cell for _, row in rows_of(path)[1:] for cell in row if cell]
    return bool(body) and all(map(NUMBER.fullmatch, body))


def columns_under(headings: list[str]) -> list[int]:
    """That of the lengths, and then that of the counts if there is one. Empty if they cannot be told."""
    named = [at for at, each in enumerate(headings) if each]
    lengths = [at for at in named if LENGTH_HEADING.search(headings[at])]
    counts = [at for at in named if at not in lengths and COUNT_HEADING.search(headings[at])]
    others = [at for at in named if at not in (*lengths, *counts) and not ROW_HEADING.search(headings[at])]
    return [*lengths, *counts] if len(lengths) == 1 and len(counts) <= 1 and not others else []


def counts_by_length(path: Path) -> dict[int, int]:
    rows, counts = rows_of(path), dict[int, int]()
    first = rows[0][1] if rows else []
    width = max((at + 1 for at, each in enumerate(first) if each), default=0)
    columns = list(range(min(width, 2)))
    if first and not any(map(NUMBER.fullmatch, first)):
        if not (columns := columns_under(first)):
            raise UsageError(
                f"{path}, line {rows[0][0]}: expected the headings length and count. {FOR_TEXTS}"
            )
        rows = rows[1:]
    else:
        width = len(columns)
    for line, row in rows:
        cells = [row[at] if at < len(row) else "" for at in columns]
        if any(row[width:]) or not all(map(WHOLE.fullmatch, cells)):
            wanted = "a length and a count, such as 128,4000" if columns[1:] else "one length, such as 128"
            raise UsageError(f"{path}, line {line}: expected {wanted}. {FOR_TEXTS}")
        length, count, *_ = (int(each.partition(".")[0]) for each in [*cells, "1"])
        if not 0 < length <= LONGEST:
            raise UsageError(f"{path}, line {line}: a length must be from 1 to {LONGEST:,}. Correct it.")
        if count:
            counts[length] = counts.get(length, 0) + count
    if not counts:
        raise UsageError(
            f"{path}: it has no request. Write a length and a count on each line, such as 128,40."
        )
    return counts


def lengths_in(path: Path) -> list[int]:
    """One for each request that is kept, from the shortest to the longest."""
    counts = sorted(counts_by_length(path).items())
    ends = list(itertools.accumulate(count for _, count in counts))
    return [counts[bisect.bisect_right(ends, at)][0] for at in with_both_ends(range(ends[-1]), MOST_REQUESTS)]
