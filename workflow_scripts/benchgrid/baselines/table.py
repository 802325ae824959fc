"""A baseline in memory, and which of its rows speak of a cell."""

import unicodedata
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from benchgrid.core.cell import BASE_VARIANT, Cell

Key = tuple[str, ...]
Values = dict[str, Any]
VARIANT, ENV = (Cell._fields.index(name) for name in ("variant", "env"))


@dataclass
class BaselineRow:
    key: Key
    """The key columns as written. An empty env or batch size stands for all."""
    values: Values
    flaky: str = ""
    notes: dict[str, str] = field(default_factory=dict)
    """The user's own columns, and below the comments above the row. Both survive an update."""
    comments: list[str] = field(default_factory=list)
    line: int = 0


@cache
def fold(part: str) -> str:
    return unicodedata.normalize("NFC", part).casefold()


def folded(key: Key) -> Key:
    return tuple(map(fold, key))


def keys_for(cell: Cell) -> list[Key]:
    """The keys of the rows that may speak of a cell, the most specific first."""
    scopes = [(cell.env, str(cell.batch_size)), (cell.env, ""), ("", str(cell.batch_size)), ("", "")]
    variants = dict.fromkeys([cell.variant, cell.plain_variant, BASE_VARIANT])
    head = tuple(map(str, cell[:VARIANT]))
    return [(*head, variant, *scope) for variant in variants for scope in scopes]


@dataclass
class Baseline:
    rows: dict[Key, BaselineRow] = field(default_factory=dict)
    """By folded key."""
    context: dict[Key, Values] = field(default_factory=dict)
    """What else was seen when a row was accepted, by folded key up to the variant. It gates nothing."""
    preamble: list[str] = field(default_factory=list)
    closing: list[str] = field(default_factory=list)

    def covers(self, cell: Cell) -> bool:
        """Whether the lack of a row for this cell is news."""
        return True

    def rows_for(self, cell: Cell) -> list[BaselineRow]:
        return [self.rows[key] for key in map(folded, keys_for(cell)) if key in self.rows]

    def expects(self, cell: Cell) -> Values | None:
        """What a row leaves empty, it inherits."""
        rows = self.rows_for(cell)
        return {name: value for row in reversed(rows) for name, value in row.values.items()} if rows else None

    def flaky(self, cell: Cell) -> str:
        return next((row.flaky for row in self.rows_for(cell) if row.flaky), "")

    def context_of(self, cell: Cell) -> Values | None:
        keys = (folded(key[:ENV]) for key in keys_for(cell))
        return next((self.context[key] for key in keys if key in self.context), None)
