"""Builds .venv from envs/current.txt for ./run, with nothing but the standard library."""

from __future__ import annotations

import fcntl
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PINS, VENV, TOOLS = ROOT / "envs" / "current.txt", ROOT / ".venv", ROOT / ".tools"
# Snakemake needs 3.11, and torch_xla has no wheel for 3.14.
PYTHONS = ">=3.11,<3.14"


def call(*command: str | Path) -> None:
    subprocess.run([str(word) for word in command], check=True)


def find_uv() -> str | Path:
    fetched = TOOLS / "bin" / "uv"
    if installed := shutil.which("uv"):
        return installed
    if not fetched.exists():
        pin = re.findall(r"^uv==\S+", PINS.read_text(), re.MULTILINE)[0]
        install = ["-m", "pip", "install", "--quiet", "--no-warn-script-location", pin]
        # Some distributions ship venv without pip, and others pip without venv.
        if subprocess.run([sys.executable, "-m", "venv", str(TOOLS)], capture_output=True).returncode == 0:
            call(TOOLS / "bin" / "python", *install)
        else:
            call(sys.executable, *install, "--upgrade", "--target", TOOLS)
    return fetched


def build(stamp: str) -> None:
    marker, python = VENV / ".pins", VENV / "bin" / "python"
    if marker.exists() and marker.read_text() == stamp and python.exists():
        return  # another ./run built it while we waited
    print("Building the pinned environment in .venv (about 7 GB, a few minutes)...", flush=True)
    uv = find_uv()
    request = sys.executable if (3, 11) <= sys.version_info[:2] < (3, 14) else PYTHONS
    call(uv, "venv", "--quiet", "--clear", "--no-project", "--python", request, VENV)
    # Without bytecode every cell's imports take three times as long.
    install = [uv, "pip", "install", "--quiet", "--python", python]
    call(*install, "--no-deps", "--editable", ROOT)
    call(*install, "--no-deps", "--compile-bytecode", "--requirements", PINS)
    marker.write_text(stamp)


if __name__ == "__main__":
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            build(sys.argv[1])
        except subprocess.CalledProcessError:
            sys.exit(
                "Could not build the environment: see the error above, then type the same command again."
            )
