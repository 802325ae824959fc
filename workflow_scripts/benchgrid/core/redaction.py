"""Keeps secrets out of what is not ours to word: logs, reasons, typed commands, and older runs' files."""

from __future__ import annotations

import functools
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from benchgrid.core.files import write_atomically
from benchgrid.core.secrets import (
    CARRIER,
    DIGEST,
    EMBEDDED_CREDENTIAL,
    KNOWN,
    Secret,
    arguments_as_stored,
    as_stored,
    is_credential,
    stand_in_for,
)

# A shorter value, such as 1, would be found all over a log.
SHORTEST = 6
# Set in a plan or record that was written with digests in place of secrets, and so need not be searched.
HIDES_SECRETS = "secrets_hidden"
# Keys of a stored plan or record.
HOLD_VARIABLES = ("variables", "reference_variables", "env")
HOLD_FREE_TEXT = {"reason", "notes", "seen", "code", "withheld", "unpaired", "otherwise", "failure", "text"}
HOLD_FREE_TEXT |= {"what", "fetch_command", "lines", "tensor"}
TEXT_FILES = (".log", ".txt", ".py", ".md", ".csv", ".json")
IN_A_COMMAND = re.compile(r"(\$\{\w+:\?is a secret\})")


@functools.cache
def inherited_credentials() -> list[Secret]:
    """Of the shell, which cells inherit. What is part of our own paths cannot be hidden."""
    paths = f"{os.getcwd()} {sys.executable}"
    return [
        Secret(name, value)
        for name, value in os.environ.items()
        if is_credential(name, value) and value not in paths and not name.startswith(CARRIER)
    ]


def spellings_of(value: str) -> Iterator[str]:
    """Also each line of it and each credential inside it, as Python and JSON print them."""
    inside = [part for found in EMBEDDED_CREDENTIAL.finditer(value) for part in found.groups() if part]
    for part in (value, *map(str.strip, value.splitlines()), *inside, *map(unquote, inside)):
        yield from (part, repr(part)[1:-1], json.dumps(part)[1:-1], part.replace("'", "'\"'\"'"))


@functools.lru_cache(maxsize=2)
def names_by_spelling(secrets: tuple[Secret, ...]) -> dict[str, str]:
    found = {text: name for name, value in secrets for text in spellings_of(value) if len(text) >= SHORTEST}
    return {text: found[text] for text in sorted(found, key=len, reverse=True)}


def secret_texts() -> dict[str, str]:
    """Each with its variable's name, the longest first."""
    return names_by_spelling((*inherited_credentials(), *KNOWN.values()))


def redacted(text: str, only_credentials: bool = False) -> str:
    """Code must still run afterwards, so there a value that only may be a secret is left."""
    secrets = (*inherited_credentials(), *KNOWN.values())
    chosen = tuple(each for each in secrets if is_credential(*each)) if only_credentials else secrets
    for secret, name in names_by_spelling(chosen).items():
        text = text.replace(secret, f"${name}")
    return text


def path_as_stored(path: str) -> str:
    for _, value in (*inherited_credentials(), *KNOWN.values()):
        if len(value) >= SHORTEST and value in path:
            path = path.replace(value, stand_in_for(value))
    return redacted(path)


def real_path(stored: str) -> str:
    for _, value in (*inherited_credentials(), *KNOWN.values()) if DIGEST.search(stored) else ():
        stored = stored.replace(stand_in_for(value), value)
    return stored


def without_credentials(command: str) -> str:
    """For a command that is only ever printed."""
    for found in EMBEDDED_CREDENTIAL.finditer(command):
        command = command.replace(next(filter(None, found.groups())), "$TOKEN")
    return command


def command_as_stored(words: Iterable[str]) -> list[str]:
    """A secret that was typed becomes its variable, which a shell refuses to leave empty."""
    stored = list(words)
    for name, value in sorted(KNOWN.values(), key=lambda secret: -len(secret.value)):
        spelt = "|".join(map(re.escape, (value, json.dumps(value)[1:-1], value.replace("'", "''"))))
        given = re.compile(rf"(\b{re.escape(name)}['\"]?\s*:[\s\['\"]*)(?:{spelt})")
        stored = [given.sub(rf"\1${{{name}:?is a secret}}", word) for word in stored]
    return [redacted(word) if "{" in word else word for word in stored]


def shell_command(words: Iterable[str]) -> str:
    """As `shlex.join`, for words of a stored command."""

    def quoted(word: str) -> str:
        parts = filter(None, IN_A_COMMAND.split(word))
        return "".join(f'"{part}"' if IN_A_COMMAND.match(part) else shlex.quote(part) for part in parts)

    return " ".join(quoted(word) or "''" for word in words)


def with_digests(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(with_digests, data)) if data and isinstance(data[0], dict) else data
    if not isinstance(data, dict):
        return data
    stored: dict[str, Any] = {}
    for key, value in data.items():
        if key in HOLD_VARIABLES and isinstance(value, dict):
            stored[key] = as_stored(value)
        elif key == "environment" and isinstance(value, dict):  # the rest of it is ours
            stored[key] = {
                **value,
                **as_stored({n: value[n] for n in data.get("variables", ()) if n in value}),
            }
        elif key in ("args", "options"):
            stored[key] = arguments_as_stored(value)
        elif key == "fetch_command":
            stored[key] = without_credentials(value)
        else:
            stored[key] = value if key == "dependencies" else with_digests(value)
    return stored


def with_text_redacted(data: Any, is_free_text: bool = False) -> Any:
    if isinstance(data, dict):
        return {key: with_text_redacted(value, key in HOLD_FREE_TEXT) for key, value in data.items()}
    if isinstance(data, list) and data and not isinstance(data[0], (int, float)):
        return [with_text_redacted(each, is_free_text) for each in data]
    return redacted(data) if is_free_text and isinstance(data, str) else data


def without_secrets(data: Any) -> Any:
    """Of a plan or record. Those that earlier versions stored hold them in clear."""
    if not (isinstance(data, dict) and data.get(HIDES_SECRETS)):
        data = with_digests(data)
    if isinstance(data, dict) and "command" in data:
        data["command"] = command_as_stored(data["command"])
    return with_text_redacted(data) if secret_texts() else data


def copy_without_secrets(source: Path, target: Path) -> None:
    """Of a file of text. A damaged record is copied too, so that it is reported where it is read."""
    content = os.fsdecode(source.read_bytes())
    try:
        data = json.loads(content)
        cleared = content if (stored := without_secrets(data)) == data else json.dumps(stored)
    except (ValueError, TypeError):
        cleared = redacted(content, only_credentials=source.suffix != ".log")
    if cleared != content or source != target:
        write_atomically(target, os.fsencode(cleared))
