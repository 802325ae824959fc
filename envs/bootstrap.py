"""Builds .venv from envs/current.txt for ./run, with nothing but the standard library."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PINS, VENV, TOOLS = ROOT / "envs" / "current.txt", ROOT / ".venv", ROOT / ".tools"
BUILDER = ROOT / ".venv.builder"
# Snakemake needs 3.11, and torch_xla has no wheel for 3.14.
PYTHONS = ">=3.11,<3.14"


def call(*command: str | Path) -> None:
    subprocess.run([str(word) for word in command], check=True)


def find_uv() -> str | Path:
    fetched = TOOLS / "bin" / "uv"
    # Not that of an activated .venv, which is about to be cleared.
    if (installed := shutil.which("uv")) and VENV not in Path(installed).parents:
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


def is_gone(owner: str) -> bool:
    host, _, process = owner.rpartition(" ")
    if host != socket.gethostname():
        return False
    try:
        os.kill(int(process), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


@contextmanager
def only_builder() -> Iterator[None]:
    """On a shared file system flock may fail or hold on one host only, and making a link is still atomic."""
    with open(__file__) as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        said = False
        while True:
            with suppress(FileExistsError):
                BUILDER.symlink_to(f"{socket.gethostname()} {os.getpid()}")
                break
            with suppress(FileNotFoundError):
                if is_gone(owner := os.readlink(BUILDER)):
                    BUILDER.unlink()
                elif not said:
                    said = True
                    print(f"Waiting for {owner} to build it. If that died, delete {BUILDER}.", flush=True)
            time.sleep(0.5)
        try:
            yield
        finally:
            BUILDER.unlink(missing_ok=True)


if __name__ == "__main__":
    with only_builder():
        try:
            build(sys.argv[1])
        except subprocess.CalledProcessError:
            sys.exit(
                "Could not build the environment: see the error above, then type the same command again."
            )
