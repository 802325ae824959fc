"""Builds an env from a requirements file, once."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchgrid.core.errors import UsageError
from benchgrid.core.text import one_line
from benchgrid.launch.locks import locked_on_all_hosts

MARKER = ".built"


def is_built(python: str) -> bool:
    return (Path(python).parent.parent / MARKER).exists() and Path(python).exists()


def run_uv(requirements: str, *command: str) -> str:
    from uv import find_uv_bin

    done = subprocess.run([find_uv_bin(), *command], capture_output=True, text=True)
    if done.returncode:
        raise UsageError(f"{requirements} could not be installed: {one_line(done.stderr, 600)}")
    return done.stdout


def build_env(python: str, requirements: str) -> str:
    """Returns the packages that the env holds, as pins."""
    folder = Path(python).parent.parent
    with locked_on_all_hosts(folder.with_suffix(".lock")):
        if not is_built(python):
            shutil.rmtree(folder, ignore_errors=True)
            run_uv(requirements, "--quiet", "venv", "--no-project", "--python", sys.executable, str(folder))
            install = ["--quiet", "pip", "install", "--compile-bytecode", "--python", python]
            run_uv(requirements, *install, "--requirements", requirements)
            (folder / MARKER).touch()
    return run_uv(requirements, "pip", "list", "--format", "freeze", "--python", python)
