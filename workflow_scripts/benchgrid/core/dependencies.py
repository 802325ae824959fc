"""What a process read: files, folders, installed packages and variables. A record holds while they do."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchgrid.core.files import hash_file
from benchgrid.core.json_fields import Json
from benchgrid.core.secrets import digest_of_secret
from benchgrid.core.text import digest

# The worker's list of what it reads, in its scratch folder, and the kinds of entry there.
READS, FILE, FOLDER, WRITTEN, VARIABLE = "reads.jsonl", "file", "folder", "written", "variable"
SEARCHED = "searched"
# In a forked worker: the time from which on the entries before this one were read, in nanoseconds.
READ_SINCE = "read since"
# In place of a state, where the process may have read either of two.
EDITED_MEANWHILE = "edited while it ran"
# Past this size, a file whose size and time are the same is not read again.
LARGE_BYTES = 2**22
INSTALL_FOLDERS = ("site-packages", "dist-packages")
CODE_IN_RECORD = re.compile(r"^((\w+)(?:/[^,\n]*)?\.(?:py|[\w.-]*so),[^,\n]*)", re.MULTILINE)
HOLD_NO_MODULES = ("__pycache__", "include", "tests")


@dataclass
class Dependencies:
    files: dict[str, str] = field(default_factory=dict)
    """The state of each, and of each folder that was listed, by its absolute path."""
    packages: dict[str, str] = field(default_factory=dict)
    """By the name that is imported."""
    variables: dict[str, str] = field(default_factory=dict)
    """A digest of each value in the user's shell. Empty if it was not set."""
    anchors: list[str] = field(default_factory=list)
    """The suite's folder and the working folder. Paths move with them."""
    search_path: list[str] = field(default_factory=list)
    """The env's folders of modules that are not installed, as from PYTHONPATH."""
    unknown: Json = field(default_factory=dict, repr=False)

    def is_the_users(self, path: str) -> bool:
        return any(path.startswith(f"{anchor}/") for anchor in self.anchors if anchor)

    def include(self, other: Dependencies, paths: Mapping[str, str] | None = None) -> None:
        """`paths` says where the other's files are now."""
        files = {(paths or {}).get(path, path): state for path, state in other.files.items()}
        pairs = (self.files, files), (self.packages, other.packages), (self.variables, other.variables)
        for ours, theirs in pairs:
            for name, state in theirs.items():
                same = ours.setdefault(name, state).split("@")[0] == state.split("@")[0]
                ours[name] = ours[name] if same else EDITED_MEANWHILE

    def moved_to(self, anchors: list[str]) -> dict[str, str]:
        """Where each file is now. One outside the folders has moved with them if it is found so."""
        moves = sorted(zip(self.anchors, anchors), key=lambda move: -len(move[0]))  # the innermost first
        paths = {}
        for path in self.files if self.anchors != anchors else ():
            candidates = [(os.path.relpath(path, old), new) for old, new in moves]
            inside = [os.path.join(new, way) for way, new in candidates if not way.startswith(os.pardir)]
            beside = [os.path.normpath(os.path.join(new, way)) for way, new in candidates]
            paths[path] = next(iter(inside or filter(os.path.exists, beside)), path)
        return paths

    def _imported_now(self, path: str, search_path: tuple[str, ...]) -> str | None:
        """The file that the same import finds, if the search path has other folders now."""
        old = next((folder for folder in self.search_path if path.startswith(f"{folder}/")), None)
        if old is None or old in search_path:
            return None
        return next(filter(stat_of, (folder + path.removeprefix(old) for folder in search_path)), None)

    def changes(self, anchors: list[str], search_path: tuple[str, ...]) -> Iterator[str]:
        """Since the process ran. `search_path` is that of the env's Python."""
        paths = self.moved_to(anchors)
        for old_path, state in self.files.items():
            path = self._imported_now(old_path, search_path) or paths.get(old_path, old_path)
            if (now := file_state(path, state)).split("@")[0] != state.split("@")[0]:
                inside = Path(path).is_relative_to(os.getcwd())
                yield f"{os.path.relpath(path) if inside else path} {'has changed' if now else 'is gone'}"
        for name, state in self.packages.items():
            now = next(filter(None, (package_state(folder, name) for folder in search_path)), "")
            if now != state:
                old, new = (each.partition(" ")[0] for each in (state, now))
                how = "is gone" if not now else f"went from {old} to {new}" if old != new else "was edited"
                yield f"the package {name} {'was edited' if state == EDITED_MEANWHILE else how}"
        for name, state in self.variables.items():
            if variable_state(name) != state:
                yield f"the variable {name} has changed"


class Installation(NamedTuple):
    version: str
    code: str
    """A digest, since a developer installs many builds under one version."""
    time_ns: int


def variable_state(name: str) -> str:
    return digest_of_secret(os.environ[name]) if name in os.environ else ""


@functools.cache
def stat_of(path: str) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return os.stat(path)
    return None


def file_state(path: str, known: str = "") -> str:
    """Empty if it is not there. What follows an @ only saves reading a large file again."""
    if not (found := stat_of(path)):
        return ""
    stamp = f"@{found.st_size}.{found.st_mtime_ns}" * (found.st_size > LARGE_BYTES)
    try:
        if os.path.isdir(path):
            return digest(
                sorted(name for name in os.listdir(path) if name[0] != "." and name != "__pycache__")
            )
        return known if stamp and known.endswith(stamp) else hash_file(Path(path)) + stamp
    except OSError:
        return ""


@functools.cache
def installations(folder: str) -> dict[str, list[Installation]]:
    """For each module of a folder of packages, the distributions that it comes from."""
    found: dict[str, list[Installation]] = {}
    for record in sorted(Path(folder).glob("*.dist-info/RECORD")):
        lines = CODE_IN_RECORD.findall(record.read_text(errors="replace"))
        version, code = record.parent.stem.rpartition("-")[2], digest(sorted(line for line, _ in lines))
        for module in {module for _, module in lines}:
            found.setdefault(module, []).append(Installation(version, code, record.stat().st_mtime_ns))
    return found


def code_under(path: str) -> Iterator[os.DirEntry[str]]:
    for entry in os.scandir(path):
        if entry.name.endswith((".py", ".so")):
            yield entry
        elif entry.name not in HOLD_NO_MODULES and entry.is_dir(follow_symlinks=False):
            yield from code_under(entry.path)


@functools.cache
def edits_in(folder: str, module: str) -> dict[str, int]:
    """The code that is newer than its installation, with its times."""
    installed = max((each.time_ns for each in installations(folder).get(module, [])), default=0)
    base = os.path.join(folder, module)
    paths = [entry.path for entry in code_under(base)] if os.path.isdir(base) else [f"{base}.py"]
    times = {path: found.st_mtime_ns for path in sorted(paths) if (found := stat_of(path))}
    return {path: time for path, time in times.items() if time > installed}


@functools.cache
def package_state(folder: str, module: str) -> str:
    """Its version, and a digest of its code as installed and as edited. Empty if it is not in the folder."""
    if os.path.basename(folder) not in INSTALL_FOLDERS or not os.path.isdir(folder):
        return ""
    installed, edits = installations(folder).get(module, []), edits_in(folder, module)
    version = "+".join(each.version for each in installed) or "unversioned"
    code = digest([[each.code for each in installed], [hash_file(Path(path)) for path in edits]])
    return f"{version} {code}" if installed or edits else ""


def forget_what_was_seen(packages_too: bool = True) -> None:
    """Going through the packages takes a quarter of a second."""
    for remembering in (stat_of, hash_file, *(installations, edits_in, package_state) * packages_too):
        remembering.cache_clear()
