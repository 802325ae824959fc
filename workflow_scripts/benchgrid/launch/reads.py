"""Turns a worker's list of what it read into the dependencies of its record."""

import json
import os
import re
import stat
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from benchgrid.core import dependencies as states
from benchgrid.core.dependencies import EDITED_MEANWHILE, INSTALL_FOLDERS, Dependencies
from benchgrid.core.files import write_json
from benchgrid.core.json_fields import from_fields, to_fields
from benchgrid.core.packaged import PACKAGE
from benchgrid.core.spec import Spec
from benchgrid.core.variables import changes_a_cell

# When the sweep was planned, in nanoseconds.
PLANNED_AT = "BENCHGRID_PLANNED_AT"
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TORCH_HOME", "HF_HOME")
OF_A_REFERENCE = "dependencies.json"
# The system's own, and the standard library, whose version is in the fingerprint.
OF_THE_SYSTEM = re.compile(
    r"^/(proc|sys|dev|etc|run|lib\w*|bin|usr/(lib\w*|share|bin|include|local/cuda[^/]*))/"
    r"|^/(var/(lib/sss|cache|db|run)|\.singularity\.d)/|/lib/(lib)?python3|/bin/python[\d.]*$"
)
INSTALLED = re.compile(rf"(.*/(?:{'|'.join(INSTALL_FOLDERS)}))/([^/.]+)(?:/|\.py$|\.[^/]*so$)")
# These say where and in which terminal or job a process runs, and differ between two calls of one command.
OF_THE_SESSION = re.compile(
    r"(BENCHGRID|SLURM|SNAKEMAKE|SSH|XDG|LC|PYTEST|GITHUB|CONDA|JPY|VSCODE|PYCHARM|TPU_VISIBLE|CUDA_VISIBLE)_"
    r"|(PATH|HOME|(OLD)?PWD|TMP(DIR)?|TEMP|USER(NAME)?|LOGNAME|LNAME|HOSTNAME|SHELL|(COLOR)?TERM(_PROGRAM)?"
    r"|COLUMNS|LINES|LANG(UAGE)?|DISPLAY|CI|(NO|FORCE)_COLOR|VIRTUAL_ENV|PYTHONPATH|\w+_NUM_THREADS|_)$"
)


def anchors_of(spec: Spec) -> list[str]:
    return [os.path.normpath(spec.model["folder"]), spec.directory or ""]


def dependencies_of(
    spec: Spec, scratch: Path, run: Path, started_ns: int, own: dict[str, str]
) -> Dependencies:
    """`own` are the variables that we set."""
    read: dict[str, list[str]] = defaultdict(list)
    read_since: dict[str, int] = defaultdict(lambda: started_ns)
    with suppress(OSError):
        for line in (scratch / states.READS).read_bytes().splitlines():
            with suppress(ValueError):
                kind, name = json.loads(line)
                read[kind].append(name)
                if kind == states.READ_SINCE:
                    read_since.update(dict.fromkeys(read[states.FILE], name))
    states.forget_what_was_seen(packages_too=False)
    cache, temporary = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", tempfile.gettempdir()
    caches = filter(None, map({**os.environ, **own}.get, CACHES))
    passed_over = tuple(f"{os.path.realpath(folder)}/" for folder in (PACKAGE, run, cache, *caches))
    passed_over += tuple(
        f"{os.path.realpath(temporary)}/{start}" for start in ("benchgrid-", "torchinductor_")
    )
    found, written = Dependencies(anchors=anchors_of(spec)), set(read[states.WRITTEN])
    for path in (path for path in (*read[states.FILE], *read[states.FOLDER]) if path not in written):
        if (installed := INSTALLED.match(path)) and installed[1] in read[states.SEARCHED]:
            folder, module = installed.groups()
            if module not in found.packages and module != PACKAGE.name:
                edited = max(states.edits_in(folder, module).values(), default=0) > read_since[path]
                found.packages[module] = EDITED_MEANWHILE if edited else states.package_state(folder, module)
            continue
        real = os.path.realpath(path)
        if OF_THE_SYSTEM.search(real) or real.startswith(passed_over):
            continue
        if not (at := states.stat_of(real)):
            # The model looked for it, and would read it if it were there.
            found.files |= {path: ""} if found.is_the_users(path) else {}
            continue
        if stat.S_ISREG(at.st_mode) or (stat.S_ISDIR(at.st_mode) and path in read[states.FOLDER]):
            edited = stat.S_ISREG(at.st_mode) and read_since[path] < at.st_mtime_ns <= time.time_ns()
            # By the name that was opened, so that a link to another file is a change.
            name = real if path.startswith(str(scratch)) else path
            found.files[name] = EDITED_MEANWHILE if edited else states.file_state(real)
    found.search_path = [
        folder
        for folder in read[states.SEARCHED]
        if any(path.startswith(f"{folder}/") for path in found.files)
    ]
    found.packages = {module: state for module, state in found.packages.items() if state}
    for name in read[states.VARIABLE]:
        if not (name in own or changes_a_cell(name) or OF_THE_SESSION.match(name)):
            found.variables[name] = states.variable_state(name)
    return found


def edited_during_the_sweep(found: Dependencies) -> str | None:
    """Code of the user's whose fingerprint may be of another version than the process ran."""
    planned_ns = int(os.environ.get(PLANNED_AT) or time.time_ns())
    own = (path for path in found.files if path.endswith(".py") and found.is_the_users(path))
    times = ((path, at.st_mtime_ns) for path in own if (at := states.stat_of(path)))
    return next((path for path, edited in times if planned_ns < edited <= time.time_ns()), None)


def read_of_reference(folder: Path) -> Dependencies | None:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return from_fields(Dependencies, json.loads((folder / OF_A_REFERENCE).read_bytes()))
    return None


def add_to_reference(folder: Path, found: Dependencies) -> None:
    """Its parts may come from several processes."""
    if earlier := read_of_reference(folder):
        found.include(earlier, earlier.moved_to(found.anchors))
    write_json(folder / OF_A_REFERENCE, to_fields(found))
