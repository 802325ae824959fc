"""Builds an env from a requirements file, once."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchgrid.core.errors import UsageError
from benchgrid.core.text import one_line
from benchgrid.launch.locks import locked

MARKER = ".built"


def is_built(python: str) -> bool:
    return (Path(python).parent.parent / MARKER).exists() and Path(python).exists()


def build_env(python: str, requirements: str) -> None:
    from uv import find_uv_bin

    folder, uv = Path(python).parent.parent, find_uv_bin()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_suffix(".lock")):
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
