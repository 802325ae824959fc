"""The version of the method, which is part of every fingerprint."""

import hashlib
from functools import cache
from pathlib import Path

from benchgrid.core.packaged import PACKAGE

# All that runs between a planned cell and its record.
MEASURING_CODE = ("core", "launch", "timing", "worker")


@cache
def method_version(package: Path = PACKAGE) -> str:
    """A digest of the measuring code, so that no record outlives a change to it."""
    state = hashlib.sha256()
    for path in sorted(path for folder in MEASURING_CODE for path in (package / folder).rglob("*.py")):
        state.update(path.relative_to(package).as_posix().encode() + b"\0" + path.read_bytes())
    return state.hexdigest()[:16]
