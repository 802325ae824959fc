"""Which values may be secrets, and the digests that stand for them in every file.

The real values stay in memory. A sweep hands them to its jobs in variables, which Slurm passes on too.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from benchgrid.core.errors import UsageError
from benchgrid.core.variables import changes_a_cell, is_of_the_session

DIGEST = re.compile(r"digest:[0-9a-f]{16}")
CARRIER = "BENCHGRID_SECRET_"

CREDENTIAL_WORDS = (
    r"token|secrets?|pass(?:word|wd|phrase)|credentials?|authorization|cookie|signature|(?:api|access)[_-]?keys?"
    r"|(?<![a-z])(?:key|pass|pwd?|pat|pin|auth|sig)"
)
CREDENTIAL_NAME = re.compile(rf"(?:{CREDENTIAL_WORDS})(?![a-z])(?!.*_(?:file|path|dir|sock)$)", re.IGNORECASE)
# Inside a longer value: a URL's password or lone user, `token=...`, a header, and the shapes of known tokens.
EMBEDDED_CREDENTIAL = re.compile(
    r"://[^\s/:@]*:(\S+)@|(?:https?)://([^\s/:@]+)@"
    rf"|(?:(?:{CREDENTIAL_WORDS})=|--(?:token|password|api-key) |-token: )([^\s&;,'\"$][^\s&;,'\"]{{3,}})"
    r"|\b(?:bearer|basic) ([\w.+/=-]{12,})"
    r"|\b((?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-)(?=[\w-]*[a-z0-9]{16})[\w-]+)",
    re.IGNORECASE,
)
RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\w[\w+/=.-]{15,}")
SWITCH = re.compile(r"\d{0,3}|true|false|yes|no|on|off", re.IGNORECASE)
NUMBERS = r"[-+]?\d{1,10}(?:[.,x: ]\d{1,10})*(?:[eE][-+]?\d+)?"
# Such as channels_last, float32, flash_attention_2 and WARNING.
WORD = r"(?:[a-z]{1,9}\d{,2}|\d{1,2})"
WORDS = rf"(?=.{{,20}}$)(?:[A-Z]?{WORD}(?:[_, -]{WORD})*|[A-Z]{{1,8}})"
PATH = rf"(?:~|\.{{,2}})/[\w./ :~-]*|{WORD}(?:[_./-]{WORD})*(?:/{WORD}|\.[a-z]+)"
SETTING = re.compile(rf".{{,5}}|{NUMBERS}|{WORDS}|{PATH}|\w+://[\w.-]+(?::\d+)?/?")
# In front of the digest of an argument that was a whole number.
WHOLE_NUMBER = "int "


class Secret(NamedTuple):
    name: str
    value: str


def is_credential(name: str, value: str) -> bool:
    """By its name or its shape."""
    if SWITCH.fullmatch(value):
        return False
    if EMBEDDED_CREDENTIAL.search(value) or (CREDENTIAL_NAME.search(name) and name != "PWD"):
        return True
    return bool(RANDOM.fullmatch(value)) and not (SETTING.fullmatch(value) or is_of_the_session(name))


def may_be_secret(name: str, value: str) -> bool:
    """All but torch's and XLA's own variables, numbers, short words and paths, and any credential."""
    return is_credential(name, value) or not (changes_a_cell(name) or SETTING.fullmatch(value))


def is_digest(value: str) -> bool:
    return bool(DIGEST.fullmatch(value))


@functools.cache
def digest_of_secret(value: str) -> str:
    """Slow, so that a short password is hard to find by trying."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), b"benchgrid", 20_000).hex()[:16]


def stand_in_for(value: str) -> str:
    return f"digest:{digest_of_secret(value)}"


def carried_secrets() -> dict[str, Secret]:
    names = [name for name in os.environ if name.startswith(CARRIER)]
    return {f"digest:{name[len(CARRIER) :]}": Secret(*os.environ[name].split("=", 1)) for name in names}


# Those that this process has met or was handed, by their digests.
KNOWN = carried_secrets()


def carriers(digests: Iterable[str]) -> dict[str, str]:
    """The variables in which another process of ours finds these secrets."""
    return {CARRIER + each.partition(":")[2]: "=".join(KNOWN[each]) for each in digests if each in KNOWN}


def conceal(name: str, value: str) -> str:
    KNOWN.setdefault(stand_in := stand_in_for(value), Secret(name, value))
    return stand_in


@functools.cache
def is_hidden(name: str, value: str) -> bool:
    return not DIGEST.search(value) and may_be_secret(name, value)


def as_stored(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: conceal(name, v) if is_hidden(name, v) else v for name, v in variables.items()}


def real_value(name: str, stored: str) -> str:
    """A digest may be a part of the value, as where we have added to XLA_FLAGS."""
    if all(each in KNOWN for each in DIGEST.findall(stored)):
        return DIGEST.sub(lambda found: KNOWN[found[0]].value, stored)
    if name not in os.environ:
        raise UsageError(f"the run holds only a digest of {name}. Export {name}, and type the command again.")
    conceal(name, os.environ[name])  # so that what the process prints is kept clear of it
    return os.environ[name]


def real_values(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: real_value(name, value) for name, value in variables.items()}


def fit_to_share(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: v for name, v in variables.items() if not (is_digest(v) or may_be_secret(name, v))}


def arguments_as_stored(value: Any, name: str = "") -> Any:
    """Of `args` and `options`, which hold text of every kind, so only credentials are hidden."""
    is_named = bool(CREDENTIAL_NAME.search(name))
    if isinstance(value, dict):
        return {key: arguments_as_stored(each, name if is_named else str(key)) for key, each in value.items()}
    if isinstance(value, list):
        return [arguments_as_stored(each, name) for each in value]
    is_a_password = is_named and "pass" in name.lower() and not SWITCH.fullmatch(str(value))
    if is_a_password and type(value) is int:
        return WHOLE_NUMBER + conceal(name, str(value))
    if not isinstance(value, str) or DIGEST.search(value):
        return value
    is_secret = (
        is_a_password or (is_named and not SETTING.fullmatch(value)) or EMBEDDED_CREDENTIAL.search(value)
    )
    return conceal(name, value) if is_secret else value


def real_arguments(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: real_arguments(each, str(key)) for key, each in value.items()}
    if isinstance(value, list):
        return [real_arguments(each, name) for each in value]
    if not (isinstance(value, str) and DIGEST.search(value)):
        return value
    real = real_value(name, value)
    return int(real[len(WHOLE_NUMBER) :]) if value.startswith(WHOLE_NUMBER) else real
