"""Mistakes in what a user typed or saved, and the words that point to the fix."""

from __future__ import annotations

import difflib
import errno
import re
from collections.abc import Iterable

LISTED_AT_MOST = 12


class UsageError(Exception):
    """Bad input. Its message is shown alone, without a traceback."""


# What a user can mend, and so what is shown without a traceback.
USERS_ERRORS = (UsageError, OSError, UnicodeEncodeError)


def describe(error: Exception) -> str:
    if isinstance(error, UnicodeEncodeError):
        return f"this locale cannot spell {error.object!a}. Set PYTHONUTF8=1."
    if not isinstance(error, OSError):
        return str(error)
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    fix = " Make room, and type the same command again." if is_full else ""
    return ": ".join(str(part) for part in (error.filename, error.strerror or error) if part) + "." + fix


def suggest(word: object, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid word, or else the choices."""
    by_folded = {name.casefold(): name for name in valid}
    folded = str(word).casefold()
    close = difflib.get_close_matches(folded, by_folded, n=1, cutoff=0.6)
    close = close or [name for name in by_folded if len(folded) > 2 and folded in name]
    if close:
        return f"Did you mean '{by_folded[close[0]]}'?"
    names = list(by_folded.values())
    more = f" and {len(names) - LISTED_AT_MOST} more" if len(names) > LISTED_AT_MOST else ""
    return f"Choose from: {', '.join(names[:LISTED_AT_MOST])}{more}."


def nearest(word: str, valid: Iterable[str]) -> str:
    """As `suggest`, for a catalogue of hundreds, in which the one nearest name is often not the one meant."""
    names = list(valid)
    bare = {re.sub(r"[\W_]", "", name.casefold()): name for name in names}
    wanted = re.sub(r"[\W_]", "", word.casefold())
    close = difflib.get_close_matches(wanted, bare, n=3, cutoff=0.3)
    close = list(
        dict.fromkeys([*close[:1], *sorted((n for n in bare if n.startswith(wanted)), key=len), *close])
    )
    return (
        "Did you mean " + " or ".join(f"'{bare[name]}'" for name in close[:3]) + "?"
        if close
        else suggest(word, names)
    )


def choose(word: object, valid: Iterable[str], kind: str, aliases: dict[str, str] | None = None) -> str:
    """The valid name that `word` spells, in any letter case. Raises ValueError with a suggestion."""
    names, text = list(valid), str(word).strip()
    if text in names:
        return text
    by_folded = {**(aliases or {}), **{name.casefold(): name for name in names}}
    if text.casefold() in by_folded:
        return by_folded[text.casefold()]
    raise ValueError(f"unknown {kind} '{text}'. {suggest(text, names)}")
