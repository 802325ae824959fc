"""Lists the files that a worker and its child processes touch. It runs in the worker's parent.

That is the launcher, or a fork server's supervisor. The list outlives the worker, so a crash loses none.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from benchgrid.core import seccomp
from benchgrid.core.seccomp import FileCall

# In the worker's scratch folder.
TOUCHED = "touched.json"
# The variable with the descriptor through which a worker sends its filter's listener.
WATCHER = "BENCHGRID_WATCHER"
MOST_PATHS = 200_000
# The ways in which a path is used.
READ, LOOKED_UP, LISTED, EXECUTED = "read", "looked up", "listed", "executed"
REPLACED, APPENDED, BY_ABSOLUTE_PATH, LISTED_BY_A_PROGRAM = "replaced", "appended", "absolute", "by a program"


@dataclass
class Touched:
    uses: dict[str, list[str]] = field(default_factory=dict)
    """For each path, in the order in which they first happened."""
    first_ns: dict[str, int] = field(default_factory=dict)
    is_whole: bool = False

    @classmethod
    def read(cls, scratch: Path) -> Touched:
        with contextlib.suppress(OSError, ValueError):
            return cls(**json.loads((scratch / TOUCHED).read_bytes()))
        return cls()


def use_of(call: FileCall) -> str:
    if call.action != seccomp.OPEN:
        return {seccomp.LOOK_UP: LOOKED_UP, seccomp.EXECUTE: EXECUTED, seccomp.CREATE: REPLACED}[call.action]
    if call.flags & (os.O_TRUNC | os.O_EXCL):
        return REPLACED
    if call.flags & os.O_WRONLY:
        return APPENDED
    if call.flags & os.O_PATH or call.flags & os.O_TMPFILE == os.O_TMPFILE:
        return LOOKED_UP
    if not call.flags & os.O_DIRECTORY:
        return READ
    with contextlib.suppress(OSError):  # Python lists folders for its imports, too
        if not os.path.basename(os.readlink(f"/proc/{call.pid}/exe")).startswith("python"):
            return LISTED_BY_A_PROGRAM
    return LISTED


class FileWatcher:
    """Give the worker `workers_end`, call `start`, and `stop` once the worker has ended."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.touched = scratch, Touched()
        self._own_end, self.workers_end = socket.socketpair()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def start(self) -> None:
        self.workers_end.close()
        self._stopped, self._stopping = os.pipe()
        self._thread.start()

    def stop(self) -> None:
        if self._own_end.fileno() < 0:
            return
        os.write(self._stopping, b"\n")
        self._thread.join()
        self._own_end.close()
        for descriptor in (self._stopped, self._stopping):
            os.close(descriptor)
        if self.touched.uses:
            with contextlib.suppress(OSError):  # without the list, the process counts as unwatched
                (self.scratch / TOUCHED).write_text(json.dumps(vars(self.touched)))

    def _while_readable(self, descriptor: int) -> Iterator[bool]:
        """Ends on `stop`, or when the other side has gone."""
        waiting = select.poll()
        for each in (descriptor, self._stopped):
            waiting.register(each, select.POLLIN)
        while self._stopped not in (events := dict(waiting.poll())):
            if events[descriptor] & select.POLLIN:
                yield True
            elif events[descriptor] & select.POLLHUP:  # a signal can give POLLERR, which passes
                return

    def _watch(self) -> None:
        is_sent = any(self._while_readable(self._own_end.fileno()))
        for descriptor in socket.recv_fds(self._own_end, 1, 1)[1] if is_sent else []:
            self.touched.is_whole, seen = True, set[FileCall]()
            with contextlib.closing(seccomp.Listener(descriptor)) as listener:
                for _ in self._while_readable(descriptor):
                    call = listener.answer_one_call()
                    if call and call not in seen:
                        self._note(call)
                        if len(seen) < MOST_PATHS:
                            seen.add(call)

    def _note(self, call: FileCall) -> None:
        touched = self.touched
        if call.action == seccomp.HIDDEN or len(touched.uses) >= MOST_PATHS:
            touched.is_whole = False
        elif call.path:
            touched.first_ns.setdefault(call.path, time.time_ns())
            uses = touched.uses.setdefault(call.path, [])
            found = [use_of(call)] if call.is_relative else [use_of(call), BY_ABSOLUTE_PATH]
            uses += [use for use in found if use not in uses]
