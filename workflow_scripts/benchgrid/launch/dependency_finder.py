"""Turns what a worker touched and noted into the dependencies of its record."""

import json
import os
import re
import stat
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchgrid.core import dependencies as states
from benchgrid.core import file_watcher as uses
from benchgrid.core.dependencies import ALL_VARIABLES, EDITED_MEANWHILE, INSTALL_FOLDERS, Dependencies
from benchgrid.core.file_watcher import Touched
from benchgrid.core.host import host_folder
from benchgrid.core.packaged import PACKAGE
from benchgrid.core.redaction import path_as_stored
from benchgrid.core.spec import Spec
from benchgrid.core.variables import changes_a_cell, is_of_the_session
from benchgrid.launch.reads import PLANNED_WITH, anchors_of, read_of_reference
from benchgrid.launch.scratch import PREFIX

MOST_FILES = 10_000
# A compiler's cache changes with every use, and holds only what follows from files that are watched.
COMPILER_CACHES = ["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH"]
COMPILER_CACHES += ["XLA_PERSISTENT_CACHE_PATH", "CCACHE_DIR"]
NEVER_AN_INPUT = re.compile(
    r"/__pycache__(/|$)|/<[^/]*>|/\.(triton|nv|ccache)(/|$)"
    r"|/\.cache/(benchgrid(?!/revisions/)|torch_extensions|torch/kernels|ccache)(/|$)|/\.snakemake(/benchgrid(/\w*)?)?$"
)
OF_THE_KERNEL = re.compile(r"/(proc|sys|dev(?!/shm/[^/]*\.\w+$|/shm/.*/)|run(?!/media/))(/|$)|/dev/shm/sem\.")
# Of an installed package: what its version and the digest of its code stand for.
CODE_OR_METADATA = re.compile(r"\.(pyc?|so[.\d]*|a|h|hpp|cuh|pth)$|/include/|\.(dist|egg)-info/")
# Of these, only programs and libraries count. Python's own version is in the fingerprint.
SYSTEM_FOLDERS = r"(lib\w*|s?bin|include|[\w-]+-linux-gnu|share/(locale|zoneinfo|terminfo|ca-certificates))"
OF_THE_SYSTEM = re.compile(
    rf"^(/usr|/usr/local)?/{SYSTEM_FOLDERS}(/|$)|^/(etc|usr/local/cuda[^/]*|var/(lib/sss|db|run)|\.singularity\.d)(/|$)"
)
OF_PYTHON = re.compile(r"/(lib|include)/(lib)?python3|/bin/python[\d.]*$|/pyvenv\.cfg$")
LIBRARY = re.compile(r"\.so(\.\d+)*$")
INSTALLED = re.compile(rf"(.*?/(?:{'|'.join(INSTALL_FOLDERS)}))(?:/([^/.]*)(/|\.py$|\.[^/]*so$|$)?|$)")


def notes_in(scratch: Path) -> dict[str, list[Any]]:
    noted: dict[str, list[Any]] = defaultdict(list)
    with suppress(OSError):
        for line in (scratch / states.NOTES).read_bytes().splitlines():
            with suppress(ValueError):
                kind, name = json.loads(line)
                noted[kind].append(name)
    return noted


def normalised(path: str) -> str:
    """After a link, `..` leads elsewhere than the text says."""
    before, dots, after = path.rpartition("/../")
    return os.path.normpath(os.path.join(os.path.realpath(before + dots), after) if dots else path)


class DependencyFinder:
    """Decides what each path that a process touched is to its record. `own` are the variables that we set."""

    def __init__(self, spec: Spec, scratch: Path, run: Path, own: dict[str, str]) -> None:
        self.touched, self.own = Touched.read(scratch), own
        self.found = Dependencies(anchors=anchors_of(spec), watched=self.touched.is_whole)
        self.noted, self.scratch = notes_in(scratch), str(scratch)
        self.earlier = (read_of_reference(run / spec.reference) or Dependencies()).files
        variables, temporary = {**os.environ, **own}, os.path.realpath(tempfile.gettempdir())
        ours = [
            PACKAGE,
            run / "cells",
            run / "references",
            *(Path(variables[name]) for name in COMPILER_CACHES if variables.get(name)),
        ]
        ours += [Path(cache, "torch_extensions") for cache in filter(None, [variables.get("XDG_CACHE_HOME")])]
        self.passed_over = tuple(f"{os.path.realpath(folder)}/" for folder in ours)
        self.passed_over += (
            f"{temporary}/{PREFIX}",
            f"{os.path.realpath(host_folder())}/",
            f"{temporary}/torchinductor_",
        )
        self.env_folders = tuple(f"{folder}/" for folder in ("/usr/local", *self.noted[states.PREFIX]))
        self.temporary_name = re.compile(rf"{re.escape(temporary)}/tmp\w{{8}}(/|$)")
        searched = ":".join(variables.get(name, "") for name in ("PATH", "LD_LIBRARY_PATH")).split(":")
        self.program_folders = tuple(f"{os.path.normpath(each)}/" for each in searched if each[:1] == "/")
        self.import_folders = {*self.noted[states.IMPORTED_FROM], *self.found.anchors}
        self.loads_own_library = False

    def _add(self, path: str, used: list[str], since_ns: int) -> None:
        if (installed := INSTALLED.match(path)) and installed[1] in self.noted[states.SEARCHED]:
            if installed[3] is not None and uses.READ in used:
                self._add_package(installed[1], installed[2], since_ns)
                self._add_package_data(installed[1], path)
            return
        if OF_THE_KERNEL.match(path) and not self.found.is_the_users(path):
            return
        real = os.path.realpath(path)
        if NEVER_AN_INPUT.search(path) or f"{real}/".startswith(self.passed_over) or OF_PYTHON.search(real):
            return
        at = states.stat_of(real)
        if OF_THE_SYSTEM.search(real) and not self.found.is_the_users(real):
            if at and (uses.EXECUTED in used or (uses.READ in used and LIBRARY.search(real))):
                self.found.system[path if uses.EXECUTED in used else real] = states.system_state(real)
        elif used[0] == uses.REPLACED or (uses.APPENDED in used and uses.READ not in used):
            return  # the process's own output, whatever was there before
        elif at or (uses.REPLACED not in used and (self._is_the_users(path) or not self._is_a_search(path))):
            # By the name that was given, so that a link to another file is a change.
            self._add_file(real if path.startswith(self.scratch) else path, used, at, since_ns)

    def _is_the_users(self, path: str) -> bool:
        """In the project, but not in an env that lies there."""
        envs = (env for env in self.env_folders if self.found.is_the_users(env[:-1]))
        return self.found.is_the_users(path) and not path.startswith(tuple(envs))

    def _is_a_search(self, path: str) -> bool:
        """For a program, a library or a header, along a list of folders; or for a free temporary name."""
        is_on_a_path = path.startswith((*self.program_folders, *self.env_folders))
        return is_on_a_path or bool(LIBRARY.search(path) or self.temporary_name.match(path))

    def _add_package(self, folder: str, module: str, since_ns: int) -> None:
        if module not in self.found.packages and module != PACKAGE.name:
            edited = max(states.edits_in(folder, module).values(), default=0) > since_ns
            self.found.packages[module] = EDITED_MEANWHILE if edited else states.package_state(folder, module)

    def _add_package_data(self, folder: str, path: str) -> None:
        if not CODE_OR_METADATA.search(path) and os.path.isfile(path) and not path.startswith(f"{PACKAGE}/"):
            self.found.package_data[os.path.relpath(path, folder)] = states.file_state(path)

    def _add_folder(self, path: str, used: list[str]) -> None:
        by_the_model = uses.LISTED_BY_A_PROGRAM in used or path in self.noted[states.LISTED_BY_THE_USER]
        ours = (*self.found.anchors, *self.passed_over, *self.env_folders)
        # One above ours was looked up only on the way, and may be this host's alone.
        is_on_the_way = any(f"{each}/".startswith(f"{path.rstrip('/')}/") for each in ours)
        if by_the_model or (uses.LISTED in used and path not in self.import_folders):
            self._keep(path, used, states.file_state(path))
        elif not is_on_the_way and (self._is_the_users(path) or not path.startswith(self.env_folders)):
            self._keep(path, used, states.folder_state(path) or "")

    def _add_file(self, path: str, used: list[str], at: os.stat_result | None, since_ns: int) -> None:
        """`at` is None if it is not there."""
        is_written, is_read = {uses.REPLACED, uses.APPENDED} & {*used}, {uses.READ, uses.EXECUTED} & {*used}
        if len(self.found.files) >= MOST_FILES:
            self.found.watched = False
        elif not at:
            self._keep(path, used, "")
        elif stat.S_ISDIR(at.st_mode):
            self._add_folder(path, used)
        elif stat.S_ISREG(at.st_mode) and since_ns < at.st_ctime_ns <= time.time_ns() and not is_written:
            self._keep(path, used, EDITED_MEANWHILE)
        elif stat.S_ISREG(at.st_mode):
            self._keep(path, used, states.file_state(path, self.earlier.get(path, ""), bool(is_read)))
            if is_read and LIBRARY.search(path) and self._is_the_users(path):
                self.loads_own_library = True

    def _keep(self, path: str, used: list[str], state: str) -> None:
        self.found.files[stored := path_as_stored(path)] = state
        if uses.BY_ABSOLUTE_PATH not in used:
            self.found.relative.append(stored)

    def _add_absent_modules(self) -> None:
        names = {name for name in self.noted[states.ABSENT] if "/" not in name}
        folders = [*self.noted[states.SEARCHED], *self.found.search_path, *self.found.anchors]
        self.found.absent_modules = sorted(names.difference(*map(states.modules_in, folders)))
        for stem in filter(self.found.is_the_users, self.noted[states.ABSENT]):
            for path in (stem, f"{stem}.py") if not INSTALLED.match(stem) else ():
                self._add_file(path, [uses.LOOKED_UP], states.stat_of(path), time.time_ns())

    def _add_variables(self) -> None:
        for name in self.noted[states.VARIABLE]:
            if not (name in self.own or changes_a_cell(name) or is_of_the_session(name)):
                self.found.variables[name] = states.variable_state(name)
        # Native code calls getenv() unseen.
        if self.loads_own_library or ALL_VARIABLES in self.found.variables:
            self.found.variables[ALL_VARIABLES] = os.getenv(PLANNED_WITH) or states.variable_state(
                ALL_VARIABLES
            )

    def find(self) -> Dependencies:
        states.forget_what_was_seen(packages_too=False)
        found, noted, touched = self.found, self.noted, self.touched
        used: dict[str, list[str]] = defaultdict(list)
        since_ns: dict[str, int] = {}
        for given, ways in touched.uses.items():
            used[path := normalised(given)] += ways
            since_ns.setdefault(path, touched.first_ns[given])
        for path in noted[states.LOADED]:
            used[path] += [uses.READ] if path in since_ns else [uses.READ, uses.BY_ABSOLUTE_PATH]
            since_ns.setdefault(path, min(noted[states.LOADED_SINCE]))
        for path, ways in used.items():
            self._add(path, ways, since_ns[path])
        found.packages = {module: state for module, state in found.packages.items() if state}
        found.search_path = [
            folder
            for folder in noted[states.SEARCHED]
            if any(path.startswith(f"{folder}/") for path in found.files)
        ]
        self._add_absent_modules()
        self._add_variables()
        return found
