"""Notes each file, folder and variable that this process reads, as it happens, so that a crash loses none.

An audit hook would see more, but is also called for every id(), and so would add to compile times.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.machinery
import io
import json
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchgrid.core.dependencies import FILE, FOLDER, READ_SINCE, READS, SEARCHED, VARIABLE, WRITTEN
from benchgrid.core.host import read_system_file

STANDARD_LIBRARY = os.path.dirname(os.__file__)


def never() -> bool:
    return False


# Becomes torch's once that is imported. Dynamo must trace a model as it would without us.
is_being_traced: Callable[[], bool] = never


def called_by_a_library() -> bool:
    """Of the first caller outside this file and the standard library."""
    frame: Any = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if "-packages" in file or file.startswith("<frozen importlib"):
            return True
        if file != __file__ and not file.startswith((STANDARD_LIBRARY, "<frozen")):
            return file.startswith(os.path.dirname(__file__))
        frame = frame.f_back
    return True


class Reads:
    def __init__(self, scratch: Path) -> None:
        self._path, self._started_ns = scratch / READS, time.time_ns()
        self._descriptor = self._open()
        self._noted: set[tuple[str, str]] = set()

    def _open(self) -> int:
        return os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def start_over(self) -> None:
        """In a forked worker, whose new list begins with what was read before the fork."""
        os.close(self._descriptor)
        self._descriptor = self._open()
        entries = [*self._noted, (READ_SINCE, self._started_ns)]
        os.write(self._descriptor, "".join(json.dumps(entry) + "\n" for entry in entries).encode())

    def note(self, kind: str, name: Any) -> None:
        with contextlib.suppress(TypeError, ValueError, OSError):  # a descriptor, or no path at all
            text = name if kind == VARIABLE else os.path.abspath(os.fsdecode(name))
            if (kind, text) not in self._noted:
                self._noted.add((kind, text))
                os.write(self._descriptor, json.dumps([kind, text]).encode() + b"\n")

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
        setattr(owner, name, stand_in)

    def watch(self) -> None:
        def opens(file: Any = None, mode: Any = "r", *rest: Any, **options: Any) -> None:
            self.note(WRITTEN if set(str(mode)) & set("wax") else FILE, file)

        def lists(path: Any = ".") -> None:
            if not called_by_a_library():
                self.note(FOLDER, path)

        def renames(source: Any = None, target: Any = None, **options: Any) -> None:
            self.note(WRITTEN, target)

        self._before(builtins, "open", opens)
        io.open = builtins.open
        self._before(io, "open_code", opens)
        for name in ("listdir", "scandir"):
            self._before(os, name, lists)
        for name in ("rename", "replace"):
            self._before(os, name, renames)
        loaders = importlib.machinery
        self._before(loaders.SourceFileLoader, "get_code", lambda loader, *_: self.note(FILE, loader.path))
        self._before(
            loaders.ExtensionFileLoader, "create_module", lambda loader, *_: self.note(FILE, loader.path)
        )
        self._watch_variables()
        for folder in sys.path:
            self.note(SEARCHED, folder)

    def _watch_variables(self) -> None:
        environment = type(os.environ)
        names_of = environment.__iter__
        copying: deque[str] = deque()

        def iterate(variables: Any) -> Iterator[str]:
            """A copy of them all, as for a child process, reads none in particular."""
            if not is_being_traced():
                copying.clear()
                copying.extend(names_of(variables))
            return names_of(variables)

        def reads(variables: Any, name: Any) -> None:
            if copying and copying[0] == name:
                copying.popleft()
            elif isinstance(name, str):
                self.note(VARIABLE, name)

        environment.__iter__ = iterate  # type: ignore[method-assign, unused-ignore]
        self._before(environment, "__getitem__", reads)

    def note_mapped_files(self) -> None:
        """Native libraries, and data that native code has mapped."""
        for line in read_system_file("/proc/self/maps").splitlines():
            if (path := line.split(maxsplit=5)[-1]).startswith("/"):
                self.note(FILE, path)
