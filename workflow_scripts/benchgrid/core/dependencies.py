"""What a process read: files, folders, installed packages and variables. A record holds while they do."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchgrid.core.files import hash_file
from benchgrid.core.redaction import real_path
from benchgrid.core.secrets import digest_of_secret
from benchgrid.core.text import digest
from benchgrid.core.variables import changes_a_cell, is_of_the_session

# The worker's notes, in its scratch folder, and the kinds of entry there.
NOTES, VARIABLE, SEARCHED, IMPORTED_FROM = "notes.jsonl", "variable", "searched", "imported from"
PREFIX = "prefix"
ABSENT, LISTED_BY_THE_USER, LOADED, LOADED_SINCE = "absent module", "listed", "loaded", "loaded since"
# In place of a variable's name, where any may have been read.
ALL_VARIABLES = "*"
# The state of one that was looked up, and not listed.
A_FOLDER = "a folder"
# In place of a state, where the process may have read either of two.
EDITED_MEANWHILE = "edited while it ran"
# Past this size, a file whose size, times and inode are the same is not read again.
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
    relative: list[str] = field(default_factory=list)
    """Those of `files` that were only named from the working folder, and so surely move with it."""
    package_data: dict[str, str] = field(default_factory=dict)
    """The state of each file of an installed package that is not code, by its path among the packages."""
    absent_modules: list[str] = field(default_factory=list)
    """Those that it tried to import."""
    system: dict[str, str] = field(default_factory=dict)
    """The state of the host's own programs and libraries that it ran, such as the C++ compiler."""
    watched: bool = False
    """Whether `files` is whole. If not, it has only the code that was loaded."""

    def is_the_users(self, path: str) -> bool:
        return any(path.startswith(f"{anchor}/") for anchor in self.anchors if anchor)

    def include(self, other: Dependencies) -> None:
        paths = other.moved_to(self.anchors)
        files = {paths.get(path, path): state for path, state in other.files.items()}
        relative = {paths.get(path, path) for path in other.relative}
        absolute = (self.files.keys() - self.relative) | (files.keys() - relative)
        self.relative = sorted({*self.relative, *relative} - absolute)
        self.absent_modules = sorted({*self.absent_modules, *other.absent_modules})
        self.watched = self.watched and other.watched
        pairs = [(self.files, files), (self.packages, other.packages), (self.variables, other.variables)]
        pairs.append((self.package_data, other.package_data))
        for ours, theirs in pairs:
            for name, state in theirs.items():
                ours[name] = joined(ours.get(name, state), state)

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

    def _places_of(self, path: str, moved: str, search_path: tuple[str, ...]) -> list[str]:
        """Where the process may read that file now. An absolute path may be written out, and not move."""
        if imported := self._imported_now(path, search_path):
            return [imported]
        is_named_by_the_suite = path.endswith(".py") and os.path.dirname(path) in self.anchors
        is_code_that_moved = path.endswith(".py") and not stat_of(path)
        is_only_a_folder = self.files[path].startswith(A_FOLDER)
        if (
            moved == path
            or is_named_by_the_suite
            or is_code_that_moved
            or is_only_a_folder
            or path in self.relative
        ):
            return [moved]
        return [moved, path]

    def changes(self, anchors: list[str], search_path: tuple[str, ...]) -> Iterator[str]:
        """Since the process ran. `search_path` is that of the env's Python."""
        paths = self.moved_to(anchors)
        for old_path, state in self.files.items():
            places = self._places_of(old_path, paths.get(old_path, old_path), search_path)
            yield from itertools.islice(filter(None, (change_of(path, state) for path in places)), 1)
        for name, state in self.package_data.items():
            found = next(filter(stat_of, (os.path.join(folder, name) for folder in search_path)), name)
            yield from filter(None, [change_of(found, state)])
        present = set().union(*map(modules_in, (*search_path, *anchors)))
        yield from (
            f"the module {name} can now be imported" for name in self.absent_modules if name in present
        )
        for name, state in self.packages.items():
            now = next(filter(None, (package_state(folder, name) for folder in search_path)), "")
            if now != state:
                old, new = (each.partition(" ")[0] for each in (state, now))
                how = "is gone" if not now else f"went from {old} to {new}" if old != new else "was edited"
                yield f"the package {name} {'was edited' if state == EDITED_MEANWHILE else how}"
        for name, state in self.variables.items():
            if variable_state(name) != state:
                what = "a variable that it may read" if name == ALL_VARIABLES else f"the variable {name}"
                yield f"{what} has changed"

    def changes_of_the_system(self) -> Iterator[str]:
        return (f"{path} has changed" for path, state in self.system.items() if system_state(path) != state)


class Installation(NamedTuple):
    version: str
    code: str
    """A digest, since a developer installs many builds under one version."""
    time_ns: int


def variable_state(name: str) -> str:
    if name == ALL_VARIABLES:
        names = sorted(each for each in os.environ if not (changes_a_cell(each) or is_of_the_session(each)))
        return digest_of_secret(repr([(each, os.environ[each]) for each in names]))
    return digest_of_secret(os.environ[name]) if name in os.environ else ""


@functools.cache
def stat_of(path: str) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return os.stat(path)
    return None


def file_state(path: str, known: str = "", hashes_large: bool = True) -> str:
    """Empty if it is not there. A large file's has its stamp after an @, and perhaps nothing else."""
    if not (at := stat_of(path)):
        return ""
    try:
        if os.path.isdir(path):
            names = (name for name in os.listdir(path) if name[0] != "." and name != "__pycache__")
            return digest(sorted(names))
        if at.st_size <= LARGE_BYTES:
            return hash_file(Path(path))
        # Unlike the first two, the last two cannot be copied from another file.
        stamp = f"@{at.st_size}.{at.st_mtime_ns}.{at.st_ctime_ns}.{at.st_ino}"
        if not hashes_large:
            return stamp
        return known if known.endswith(stamp) and known != stamp else hash_file(Path(path)) + stamp
    except OSError:
        return ""


def folder_state(path: str) -> str | None:
    """Of one that was only looked up. A model may have followed a link itself, and then named its target."""
    if not os.path.isdir(path):
        return None
    return f"{A_FOLDER} at {digest(os.readlink(path))}" if os.path.islink(path) else A_FOLDER


def system_state(path: str) -> str:
    """A package manager gives a file the same size and time on every host."""
    return f"{at.st_size}.{int(at.st_mtime)}" if (at := stat_of(path)) else ""


def is_same(one: str, other: str) -> bool:
    """By content, or by stamp where a large file was only looked up."""
    (content, _, stamp), (other_content, _, other_stamp) = one.partition("@"), other.partition("@")
    return (
        content == other_content
        if content and other_content
        else (bool(one), stamp) == (bool(other), other_stamp)
    )


def joined(one: str, other: str) -> str:
    """The state that says more, of two processes that used the same file."""
    if one and other and one.startswith(A_FOLDER) != other.startswith(A_FOLDER):
        return other if one.startswith(A_FOLDER) else one
    return max(one, other, key=len) if is_same(one, other) else EDITED_MEANWHILE


def change_of(stored_path: str, state: str) -> str | None:
    path = real_path(stored_path)
    if state == folder_state(path):
        return None
    if is_same(now := file_state(path, state, hashes_large=bool(state.partition("@")[0])), state):
        return None
    inside = Path(stored_path).is_relative_to(os.getcwd())
    return f"{os.path.relpath(stored_path) if inside else stored_path} {'has changed' if now else 'is gone'}"


@functools.cache
def modules_in(folder: str) -> frozenset[str]:
    """The names that an import could find there."""
    with contextlib.suppress(OSError):
        names = (name for name in os.listdir(folder) if "." not in name or name.endswith((".py", ".so")))
        return frozenset(name.partition(".")[0] for name in names)
    return frozenset()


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
    of_packages = (installations, edits_in, package_state) if packages_too else ()
    for remembering in (stat_of, hash_file, modules_in, *of_packages):
        remembering.cache_clear()
