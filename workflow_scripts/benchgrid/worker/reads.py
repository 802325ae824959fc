"""Notes what the file watcher cannot see: variables, imports, and code that was loaded before it began.

Each note is written at once, so that a crash loses none. Nothing here is in force during a timed step.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchgrid.core import seccomp
from benchgrid.core.dependencies import (
    ABSENT,
    ALL_VARIABLES,
    IMPORTED_FROM,
    LISTED_BY_THE_USER,
    LOADED,
    LOADED_SINCE,
    NOTES,
    PREFIX,
    SEARCHED,
    VARIABLE,
)
from benchgrid.core.file_watcher import WATCHER
from benchgrid.core.host import read_system_file
from benchgrid.worker.internals.tracing import run_while_tracing

STANDARD_LIBRARY = os.path.dirname(os.__file__)
# These may be checkouts, outside any folder of installed packages.
LIBRARIES = ("benchgrid", "torch", "torch_xla", "triton", "torchvision", "timm", "transformers")


def never() -> bool:
    return False


# Becomes torch's once that is imported. Dynamo must trace a model as it would without us.
is_being_traced: Callable[[], bool] = never


def called_by_a_library() -> bool:
    """Of the first caller outside this file and the standard library."""
    frame: Any = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        is_standard = file.startswith((STANDARD_LIBRARY, "<frozen")) and "-packages" not in file
        if file.startswith("<frozen importlib"):
            return True
        if file != __file__ and not is_standard:
            return "-packages" in file or str(frame.f_globals.get("__name__")).partition(".")[0] in LIBRARIES
        frame = frame.f_back
    return True


def submit_to_the_file_watcher() -> None:
    """From here on, our parent sees each file that this process or a child of it touches."""
    if descriptor := os.environ.pop(WATCHER, None):
        with socket.socket(fileno=int(descriptor)) as watcher:
            if (listener := seccomp.install_filter()) is not None:
                socket.send_fds(watcher, [b"\n"], [listener])
                os.close(listener)


class Reads:
    def __init__(self) -> None:
        self._started_ns, self._descriptor = time.time_ns(), -1
        self._noted: set[tuple[str, Any]] = set()
        self._patches, self._is_watching = contextlib.ExitStack(), False
        self._copying: deque[str] = deque()

    def write_to(self, scratch: Path) -> None:
        """A forked worker calls this again, and its list begins with what was noted before the fork."""
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = os.open(scratch / NOTES, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.write(self._descriptor, "".join(json.dumps(entry) + "\n" for entry in self._noted).encode())
        self.note(LOADED_SINCE, self._started_ns)
        for folder in (sys.prefix, sys.base_prefix):
            self.note(PREFIX, folder)
        for folder in sys.path:
            self.note(SEARCHED, os.path.abspath(folder))
        for folder in list(sys.path_importer_cache):
            self.note(IMPORTED_FROM, os.path.abspath(folder))

    def note(self, kind: str, name: Any) -> None:
        if (kind, name) not in self._noted:
            self._noted.add((kind, name))
            with contextlib.suppress(OSError):
                os.write(self._descriptor, json.dumps([kind, name]).encode() + b"\n")

    def note_loaded_code(self) -> None:
        for path in loaded_code():
            self.note(LOADED, path)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> None:
        """As the last of `sys.meta_path`, this is asked only for modules that are not there."""
        for folder in [None] if path is None else path:
            self.note(ABSENT, name if folder is None else os.path.join(folder, name.rpartition(".")[2]))

    def _note_import_folder(self, folder: str) -> Any:
        self.note(IMPORTED_FROM, os.path.abspath(folder))
        raise ImportError  # so that the next hook is asked

    def _note_variable(self, name: Any) -> None:
        if self._copying and self._copying[0] == name:
            self._copying.popleft()
        elif isinstance(name, (str, bytes)):
            self.note(VARIABLE, os.fsdecode(name))

    def _note_all_variables(self, *given: Any, **options: Any) -> None:
        """Which of them a copy or a child process is asked for, we cannot see."""
        if not called_by_a_library():
            self.note(VARIABLE, ALL_VARIABLES)

    def _note_listing(self, path: Any = ".") -> None:
        if not (isinstance(path, int) or called_by_a_library()):
            self.note(LISTED_BY_THE_USER, os.path.abspath(os.fsdecode(path or ".")))

    def _replace(self, owner: Any, name: str, stand_in: Any) -> None:
        self._patches.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, stand_in)

    def _before(self, owner: Any, name: str, look: Callable[..., None]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not is_being_traced():
                look(*args, **kwargs)
            return original(*args, **kwargs)

        # As a class's attribute, a built-in function is not bound. A partial is not either.
        stand_in = (
            watched if isinstance(owner, type) else functools.wraps(original)(functools.partial(watched))
        )
        if original in os.supports_fd:  # shutil asks that before it dares to use them
            os.supports_fd.add(stand_in)
        self._replace(owner, name, stand_in)

    def _watch_variables(self) -> None:
        environment = type(os.environ)
        names_of, value_of = environment.__iter__, environment.__getitem__
        note_variable = run_while_tracing(lambda name: self._note_variable(name))

        def iterate(variables: Any) -> Iterator[str]:
            if not is_being_traced():
                self._note_all_variables()
                self._copying = deque(names_of(variables))
            return names_of(variables)

        def get(variables: Any, name: Any) -> Any:
            note_variable(name)
            return value_of(variables, name)

        self._replace(environment, "__iter__", iterate)
        self._replace(environment, "__getitem__", get)
        self._before(subprocess.Popen, "__init__", self._note_all_variables)
        self._before(os, "system", self._note_all_variables)

    def watch(self) -> None:
        self._is_watching = True
        self._watch_variables()
        for name in ("listdir", "scandir"):
            self._before(os, name, self._note_listing)
        sys.path_hooks.insert(0, hook := self._note_import_folder)
        self._patches.callback(discard, sys.path_hooks, hook)
        sys.meta_path.append(self)
        self._patches.callback(discard, sys.meta_path, self)

    def stop(self) -> None:
        self._patches.close()
        self._is_watching = False

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """While a backend compiles a graph, which may be after `stop`. Dynamo guards on nothing in there."""
        was_stopped = self._descriptor >= 0 and not self._is_watching
        if was_stopped:
            self.watch()
        try:
            yield
        finally:
            if was_stopped:
                self.stop()


def discard(items: list[Any], item: Any) -> None:
    items[:] = [each for each in items if each is not item]


def loaded_modules() -> list[Any]:
    return [each for each in list(sys.modules.values()) if issubclass(type(each), type(sys))]


def loaded_code() -> list[str]:
    """The files of all modules and native libraries."""
    specs = (object.__getattribute__(each, "__dict__").get("__spec__") for each in loaded_modules())
    modules = [spec.origin for spec in specs if getattr(spec, "has_location", False)]
    mapped = (line.split(maxsplit=5)[-1] for line in read_system_file("/proc/self/maps").splitlines())
    return list(
        map(os.path.abspath, (*modules, *(path for path in mapped if ".so" in os.path.basename(path))))
    )


# Of this process.
READS = Reads()
