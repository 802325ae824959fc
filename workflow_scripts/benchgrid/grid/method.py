"""The version of the method, which is part of every fingerprint."""

import hashlib
from functools import cache
from pathlib import Path

from benchgrid.core.packaged import PACKAGE

# All that runs between a planned cell and its record.
MEASURING_CODE = ("core", "launch", "timing", "worker")


@cache
def version_of(*folders: Path) -> str:
    state = hashlib.sha256()
    for folder in folders:
        for path in sorted(folder.rglob("*.py")):
            state.update(path.relative_to(folder.parent).as_posix().encode() + b"\0" + path.read_bytes())
    return state.hexdigest()[:16]


@cache
def method_version(package: Path = PACKAGE) -> str:
    """A digest of the measuring code, so that no record outlives a change to it."""
    return version_of(*(package / folder for folder in MEASURING_CODE))
