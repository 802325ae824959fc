"""Builds an env from a requirements file, once."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

from benchgrid.core.errors import UsageError
from benchgrid.core.text import one_line

MARKER = ".built"


def is_built(python: str) -> bool:
    return (Path(python).parent.parent / MARKER).exists() and Path(python).exists()


def build_env(python: str, requirements: str) -> None:
    from uv import find_uv_bin

    folder, uv = Path(python).parent.parent, find_uv_bin()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_built(python):
            return
        shutil.rmtree(folder, ignore_errors=True)
        for command in (
            ["venv", "--no-project", "--python", sys.executable, str(folder)],
            ["pip", "install", "--compile-bytecode", "--python", python, "--requirements", requirements],
        ):
            done = subprocess.run([uv, "--quiet", *command], capture_output=True, text=True)
            if done.returncode:
                raise UsageError(f"{requirements} could not be installed: {one_line(done.stderr, 600)}")
        (folder / MARKER).touch()
