"""Small helpers for messages and file names."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

DIGEST_LENGTH = 16
ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def one_line(text: object, limit: int = 300) -> str:
    """Text that is safe in a terminal or a table cell, whatever a model put in it."""
    line = " ".join(ESCAPES.sub("", str(text)).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def visible(text: str) -> str:
    """With control characters other than line feeds spelt out, so that no terminal obeys them."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def and_more(others: int) -> str:
    """What follows the first few of a list."""
    return f" and {others} more" if others > 0 else ""


def hash_blocks(blocks: Iterable[bytes]) -> str:
    state = hashlib.sha256()
    for block in blocks:
        state.update(block)
    return state.hexdigest()[:DIGEST_LENGTH]


def canonical_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, default=str).encode()


def digest(value: Any) -> str:
    return hash_blocks([canonical_json(value)])


@functools.cache
def slug(name: str) -> str:
    """One plain path component. A name that had to change gets a hash, so it stays distinct."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).lstrip(".-")[:48]
    return plain if plain == name and plain else f"{plain}_{digest(name)[:6]}"
