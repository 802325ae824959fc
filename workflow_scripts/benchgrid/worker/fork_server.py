"""Keeps a copy of a worker that has done its imports, from which later workers are forked.

A launcher asks for a fork only if it would have started the same Python with the same variables, down to the
scratch folder's name. No model has been built or compiled in the copy.
"""

from __future__ import annotations

import contextlib
import os
import re
import select
import socket
from pathlib import Path

from benchgrid.core.file_watcher import WATCHER, FileWatcher
from benchgrid.core.fork_protocol import SERVER_PID, SWEEP_ALIVE, short_path
from benchgrid.core.host import adopt_orphans, read_system_file

# Where imports come so seldom, they weigh little.
LONGEST_IDLE_S = 180
# Of the host's memory. With less to spare, the models need what the copy holds.
LEAST_AVAILABLE = 0.25
HARMLESS_DEVICES = ("/dev/null", "/dev/urandom", "/dev/random", "/dev/pts/", "/dev/shm/")


def has_a_device_open() -> bool:
    """An import may start a GPU's driver, which does not survive a fork."""
    files = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
    return any(file.startswith("/dev/") and not file.startswith(HARMLESS_DEVICES) for file in files)


def memory_is_spare() -> bool:
    sizes = dict(re.findall(r"(\w+):\s+(\d+)", read_system_file("/proc/meminfo")))
    return int(sizes.get("MemAvailable", 0)) > LEAST_AVAILABLE * int(sizes.get("MemTotal", 0))


def is_safe() -> bool:
    return memory_is_spare() and not has_a_device_open()


class ForkServer:
    def __init__(self, address: Path, scratch: Path, channel: int) -> None:
        self.address, self.scratch, self._descriptors = address, scratch, (1, 2, channel)
        self._sweep = os.open(address.with_name(SWEEP_ALIVE), os.O_RDONLY | os.O_NONBLOCK)
        self._listener = socket.socket(socket.AF_UNIX)
        address.unlink(missing_ok=True)
        with short_path(address) as path:
            self._listener.bind(path)
        self._listener.listen()

    def _redirect(self, output: int, channel: int) -> None:
        for source, target in zip((output, output, channel), self._descriptors):
            os.dup2(source, target, inheritable=target in (1, 2))
        for source in {output, channel}:
            os.close(source)

    def _is_asked(self) -> bool:
        for _ in range(LONGEST_IDLE_S):
            ready = select.select([self._listener.fileno(), self._sweep], [], [], 1)[0]
            if ready or not memory_is_spare():
                return ready == [self._listener.fileno()]
        return False

    def serve(self) -> None:
        """Returns in each forked worker, and never in the server. One worker lives at a time."""
        nowhere = os.open(os.devnull, os.O_RDWR)
        self._redirect(nowhere, nowhere)
        adopt_orphans()
        if is_watched := WATCHER in os.environ:
            os.close(int(os.environ[WATCHER]))  # the first worker's
        while self._is_asked():
            with self._listener.accept()[0] as launcher:
                output, channel = socket.recv_fds(launcher, 1, 2)[1]
                watcher = FileWatcher(self.scratch)
                if (worker := os.fork()) == 0:
                    if is_watched:
                        os.environ[WATCHER] = str(watcher.workers_end.detach())
                    os.setsid()
                    launcher.sendall(f"{os.getpid()} {os.getppid()}\n".encode())
                    self._redirect(output, channel)
                    self._listener.close()
                    os.close(self._sweep)
                    return
                watcher.start()
                os.close(output)
                os.close(channel)
                while (ended := os.wait())[0] != worker:  # an earlier worker's orphan
                    pass
                watcher.stop()  # and its thread, before the next fork
                with contextlib.suppress(ConnectionError):
                    launcher.sendall(f"{os.waitstatus_to_exitcode(ended[1])}\n".encode())
        self.address.unlink(missing_ok=True)
        os._exit(0)


def start_server(address: Path, scratch: Path, channel: int) -> bool:
    """Returns False in this process, and True in each that the server forks."""
    if starter := os.fork():
        os.waitpid(starter, 0)
        return False
    try:
        # Libraries that can bear a fork have now ended their threads. OpenMP, for one, cannot.
        if len(os.listdir(f"/proc/{os.getppid()}/task")) == 1:
            os.setsid()
            server = ForkServer(address, scratch, channel)
            if (pid := os.fork()) == 0:
                server.serve()
                return True
            (scratch / SERVER_PID).write_text(str(pid))
    except Exception:
        pass  # later workers are then started anew
    os._exit(0)
