"""Values from the user's shell, which may be tokens. Files hold only a digest of them."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Mapping

from benchgrid.core.variables import VARIABLES

FROM_THE_SHELL = "digest:"
# A shorter value, such as 1, is no secret, and would be found all over a log.
SHORTEST = 6
# A config may hold a token too, under a name such as these.
SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSWORD|KEY$")


@functools.cache
def digest_of_secret(value: str) -> str:
    """Slow, so that a short password cannot be found by trying."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), b"benchgrid", 20_000).hex()[:16]


def as_stored(name: str, value: str) -> str:
    return value if name in VARIABLES else FROM_THE_SHELL + digest_of_secret(value)


def is_secret(value: str) -> bool:
    return value.startswith(FROM_THE_SHELL) and len(value) == len(FROM_THE_SHELL) + 16


def fit_to_share(variables: Mapping[str, str]) -> dict[str, str]:
    """Without those that may be tokens."""
    return {
        name: value for name, value in variables.items() if not (is_secret(value) or SECRET_NAME.search(name))
    }


def secrets_in(variables: Mapping[str, str]) -> dict[str, str]:
    """The real values of those that are stored as digests."""
    return {name: os.environ.get(name, "") for name, value in variables.items() if is_secret(value)}


def redacted(text: str, secrets: Mapping[str, str]) -> str:
    for name, value in secrets.items():
        text = text.replace(value, f"${name}") if len(value) >= SHORTEST else text
    return text
