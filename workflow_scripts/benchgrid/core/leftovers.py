"""Folders that a library makes outside a worker's scratch folder, and needs until the worker has ended."""

from __future__ import annotations

import os
import shlex
import shutil
from pathlib import Path

LIST = "leftovers"


def remove_afterwards(scratch: Path, folder: str) -> None:
    with open(scratch / LIST, "ab") as listed:
        listed.write(os.fsencode(folder) + b"\0")


def remove_leftovers(scratch: Path) -> None:
    if (scratch / LIST).exists():
        for folder in (scratch / LIST).read_bytes().split(b"\0")[:-1]:
            shutil.rmtree(folder, ignore_errors=True)
        (scratch / LIST).unlink()


def removing_leftovers(scratch: Path) -> str:
    """The same as a shell's command, for when the launcher is killed."""
    return f"xargs -0 rm -rf -- < {shlex.quote(str(scratch / LIST))}"
