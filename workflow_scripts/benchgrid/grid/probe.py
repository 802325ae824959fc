"""Prints what a Python environment holds, as JSON. It runs in that env, and imports none of its packages."""

from __future__ import annotations

import hashlib
import importlib.metadata
import importlib.util
import json
import platform
import re
import subprocess
import sys
import zlib
from pathlib import Path

REGISTERED_BACKEND = re.compile(
    r'^@register_\w*backend\s+(?:@.*\s+)*def (\w+)|^@?register_\w*backend\(\s*name="(\w+)"', re.MULTILINE
)
SOURCE_BUILDS = ("torch", "torch_xla", "torchvision", "triton", "timm", "transformers")


def folder_of(module: str) -> Path | None:
    spec = importlib.util.find_spec(module)
    return Path(spec.origin).parent if spec and spec.origin else None


def checksum_of_library(path: Path, cache: Path) -> str:
    """Remembered by size and time: a built libtorch is a gigabyte."""
    stat = path.stat()
    remembered = cache / hashlib.sha256(f"{path}{stat.st_size}{stat.st_mtime_ns}".encode()).hexdigest()
    if not remembered.exists() or not remembered.read_text():
        value = 0
        with open(path, "rb") as library:
            while block := library.read(2**24):
                value = zlib.crc32(block, value)
        remembered.write_text(str(value))
    return remembered.read_text()


def git(folder: Path, *arguments: str) -> bytes:
    try:
        return subprocess.run(["git", "-C", str(folder), *arguments], capture_output=True).stdout
    except OSError:
        return b""


def build_of(folder: Path, cache: Path) -> str:
    """A working tree's version number does not change with its code."""
    state = hashlib.sha256(git(folder, "diff", "HEAD", "--", "."))
    for name in git(folder, "ls-files", "-z", "--others", "--exclude-standard", "--", "*.py").split(b"\0")[
        :-1
    ]:
        state.update((folder / name.decode()).read_bytes())
    for library in sorted([*folder.glob("*.so"), *folder.glob("lib/*.so"), *folder.parent.glob("_XLAC*.so")]):
        state.update(checksum_of_library(library, cache).encode())
    return f"{git(folder, 'rev-parse', '--short=12', 'HEAD').decode().strip()}.{state.hexdigest()[:8]}"


def installed() -> tuple[dict[str, str], dict[str, list[str]], list[str]]:
    """Versions by distribution, distributions by module, and the backends that packages register."""
    versions: dict[str, str] = {}
    providers: dict[str, list[str]] = {}
    backends: list[str] = []
    for distribution in importlib.metadata.distributions():
        header = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        fields = dict(reversed(re.findall(r"^(Name|Version): (.*)$", header[:4000], re.MULTILINE)))
        name = re.sub(r"[-.]", "_", fields.get("Name", "").lower())
        if not name or name in versions:
            continue
        versions[name] = fields.get("Version", "")
        files = distribution.read_text("RECORD") or ""
        for module in set(re.findall(r"^(\w+)(?:/__init__\.py|\.py|\.[\w.-]*so),", files, re.MULTILINE)):
            providers.setdefault(module, []).append(name)
        backends += [each.name for each in distribution.entry_points if each.group == "torch_dynamo_backends"]
    return versions, providers, backends


def describe(cache: Path) -> dict[str, object]:
    versions, providers, backends = installed()
    for name in SOURCE_BUILDS:
        folder = folder_of(name)
        if folder is None:
            versions.pop(name, None)
        elif folder.parent.name not in ("site-packages", "dist-packages") or "git" in versions.get(name, ""):
            versions[name] = f"{versions.get(name, '0')}+{build_of(folder, cache)}"
    if torch := folder_of("torch"):
        for source in (torch / "_dynamo" / "backends").glob("*.py"):
            backends += ["".join(names) for names in REGISTERED_BACKEND.findall(source.read_text())]
    return {
        "versions": {**versions, "python": platform.python_version()},
        "providers": providers,
        "backends": sorted(set(backends)),
        "path": sys.path,
    }


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    print(json.dumps(describe(Path(sys.argv[1]))))
