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
NUMBER = re.compile(r"\d+(\.0*)?")
COUNT_HEADING = re.compile(r"count|requests?|freq\w*|number|weight|n", re.IGNORECASE)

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
    return [(at, row) for at, each in cells if (row := list(filter(None, each))) and row[0][:4] != "sep="]


def is_table(path: Path) -> bool:
    """By its name, or by having nothing but two columns of numbers below its first line."""
    if path.suffix.casefold() == ".csv":
        return True
    body = [row for _, row in rows_of(path)[1:]]
    return bool(body) and all(len(row) == 2 and all(map(NUMBER.fullmatch, row)) for row in body)


def counts_by_length(path: Path) -> dict[int, int]:
    rows, counts = rows_of(path), dict[int, int]()
    has_headings = bool(rows) and len(rows[0][1]) <= 2 and not any(map(NUMBER.fullmatch, rows[0][1]))
    counts_lead = has_headings and len(rows[0][1]) == 2 and COUNT_HEADING.fullmatch(rows[0][1][0])
    for line, row in rows[has_headings:]:
        if len(row) > 2 or not all(NUMBER.fullmatch(each) and len(each) < 20 for each in row):
            raise UsageError(
                f"{path}, line {line}: expected a length and a count, such as 128,40. "
                "For texts, save the file as .txt, with a tab between the texts of a pair."
            )
        length, count, *_ = (
            int(each.partition(".")[0]) for each in [*(row[::-1] if counts_lead else row), "1"]
        )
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
