"""Has Linux report each system call of a process that names a file, through seccomp's user notification.

The filter passes to threads and child processes, and needs no privilege. It lets every call go through.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import platform
import re
import struct
import sys
from typing import NamedTuple


class Signature(NamedTuple):
    """A call's numbers on x86-64 and Arm, and the positions of its arguments."""

    numbers: tuple[int | None, int | None]
    action: str
    folder: int | None = None
    path: int = 0
    flags: int | None = None


OPEN, LOOK_UP, EXECUTE, CREATE, HIDDEN = "open", "look up", "execute", "create", "hidden"
SIGNATURES = {
    "open": Signature((2, None), OPEN, None, 0, 1),
    "openat": Signature((257, 56), OPEN, 0, 1, 2),
    "openat2": Signature((437, 437), OPEN, 0, 1),
    "stat": Signature((4, None), LOOK_UP),
    "lstat": Signature((6, None), LOOK_UP),
    "newfstatat": Signature((262, 79), LOOK_UP, 0, 1, 3),
    "statx": Signature((332, 291), LOOK_UP, 0, 1, 2),
    "access": Signature((21, None), LOOK_UP),
    "faccessat": Signature((269, 48), LOOK_UP, 0, 1),
    "faccessat2": Signature((439, 439), LOOK_UP, 0, 1),
    "readlink": Signature((89, None), LOOK_UP),
    "readlinkat": Signature((267, 78), LOOK_UP, 0, 1),
    "execve": Signature((59, 221), EXECUTE),
    "execveat": Signature((322, 281), EXECUTE, 0, 1),
    "rename": Signature((82, None), CREATE, None, 1),
    "renameat": Signature((264, 38), CREATE, 2, 3),
    "renameat2": Signature((316, 276), CREATE, 2, 3),
    "symlink": Signature((88, None), CREATE, None, 1),
    "symlinkat": Signature((266, 36), CREATE, 1, 2),
    "link": Signature((86, None), CREATE, None, 1),
    "linkat": Signature((265, 37), CREATE, 2, 3),
    "io_uring_setup": Signature((425, 425), HIDDEN),  # a ring opens files with no system call
}
# The column above, the kernel's name for the architecture, and the number of seccomp().
MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
COLUMN, ARCHITECTURE, SECCOMP = MACHINES.get(platform.machine(), (0, 0, 0))
BY_NUMBER = {each.numbers[COLUMN]: each for each in SIGNATURES.values() if each.numbers[COLUMN] is not None}

AT_FDCWD, AT_EMPTY_PATH, USUAL_PATH, PATH_MAX = -100, 0x1000, 256, 4096
PR_SET_NO_NEW_PRIVS, SET_MODE_FILTER = 38, 1
# The second keeps older kernels from slowing the process down against Spectre. The third needs Linux 5.19.
NEW_LISTENER, SPEC_ALLOW, WAIT_KILLABLE = 8, 4, 32
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, NOTIFY, CONTINUE = 0x7FFF0000, 0x7FC00000, 1
RECEIVE, SEND, SET_FLAGS, WAKE_ON_THE_SAME_CORE = 0xC0502100, 0xC0182101, 0x40082104, 1
NOTIFICATION, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")


class FileCall(NamedTuple):
    action: str
    pid: int
    path: str = ""
    """Absolute, with its links as they were named."""
    is_relative: bool = False
    flags: int = 0


def is_available() -> bool:
    """A reported call can go on only since Linux 5.5."""
    release = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    return sys.platform == "linux" and sys.maxsize > 2**32 and bool(SECCOMP) and release >= (5, 5)


def filter_program() -> list[tuple[int, int, int, int]]:
    """Classic BPF. Each instruction has its code, how far to jump if true and if false, and a constant."""
    notify, allow = (RETURN, 0, 0, NOTIFY), (RETURN, 0, 0, ALLOW)
    program = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, ARCHITECTURE), notify, (LOAD, 0, 0, 0)]
    for number, signature in BY_NUMBER.items():
        body = [notify]
        if signature.flags is not None and signature.action == LOOK_UP:  # with this flag it is an fstat()
            body = [(LOAD, 0, 0, 16 + 8 * signature.flags), (IF_ANY_BIT, 0, 1, AT_EMPTY_PATH), allow, notify]
        program += [(IF_EQUAL, 0, len(body), number or 0), *body]
    return [*program, allow]


def install_filter() -> int | None:
    """On this thread, for good. Returns the listener, without whose answer no reported call goes on."""
    program, libc = filter_program(), ctypes.CDLL(None)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for flags in (NEW_LISTENER | SPEC_ALLOW | WAIT_KILLABLE, NEW_LISTENER | SPEC_ALLOW):
        if (listener := libc.syscall(SECCOMP, SET_MODE_FILTER, flags, described)) >= 0:
            return int(listener)
    return None


class Listener:
    """Receives the calls. A C++ compiler makes thousands, and waits for each, so this does little for one."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._caller, self._memory = 0, -1
        os.set_inheritable(descriptor, False)
        with contextlib.suppress(OSError):  # before Linux 6.6
            fcntl.ioctl(descriptor, SET_FLAGS, WAKE_ON_THE_SAME_CORE)

    def close(self) -> None:
        self._forget_the_caller()
        os.close(self.descriptor)

    def _forget_the_caller(self) -> None:
        if self._caller:
            os.close(self._memory)
        self._caller = 0

    def _text_at(self, pid: int, address: int) -> str:
        """Raises PermissionError unless we may read its memory, which many systems allow only ancestors."""
        if pid != self._caller:
            self._forget_the_caller()
            self._memory, self._caller = os.open(f"/proc/{pid}/mem", os.O_RDONLY), pid
        text, end, _ = os.pread(self._memory, USUAL_PATH, address).partition(b"\0")
        return os.fsdecode(text if end else os.pread(self._memory, PATH_MAX, address).partition(b"\0")[0])

    def _decode(self, pid: int, signature: Signature, arguments: list[int]) -> FileCall:
        action, path = signature.action, self._text_at(pid, arguments[signature.path])
        if action == EXECUTE:  # its memory is then another
            self._forget_the_caller()
        flags = arguments[signature.flags] if action == OPEN and signature.flags is not None else 0
        if not path or path[0] == "/":
            return FileCall(action, pid, path, False, flags)
        folder = AT_FDCWD if signature.folder is None else ctypes.c_int(arguments[signature.folder]).value
        start = os.readlink(f"/proc/{pid}/cwd" if folder == AT_FDCWD else f"/proc/{pid}/fd/{folder}")
        return FileCall(action, pid, os.path.join(start, path), folder == AT_FDCWD, flags)

    def answer_one_call(self) -> FileCall | None:
        """Lets the waiting call go on. None if a signal interrupted it, after which it is reported anew."""
        received = bytearray(NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, RECEIVE, received)
            identity, pid, _, number, architecture, _, *arguments = NOTIFICATION.unpack(received)
            try:
                is_known = architecture == ARCHITECTURE and BY_NUMBER[number].action != HIDDEN
                call = self._decode(pid, BY_NUMBER[number], arguments) if is_known else FileCall(HIDDEN, pid)
            except PermissionError:
                call = FileCall(HIDDEN, pid)
            except (OSError, OverflowError):  # a bad argument, for which the call fails too
                call = FileCall(LOOK_UP, pid)
            fcntl.ioctl(self.descriptor, SEND, RESPONSE.pack(identity, 0, 0, CONTINUE))
        except (FileNotFoundError, InterruptedError):
            return None
        return call
