"""Keeps a copy of a worker that has done its imports, from which later workers are forked.

A launcher asks for a fork only if it would have started the same Python with the same variables, but for the
scratch folder's name. No model has been built or compiled in the copy.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import signal
import socket
from pathlib import Path

from benchgrid.core.file_watcher import WATCHER, FileWatcher
from benchgrid.core.fork_protocol import SERVER_NAME, SWEEP_ALIVE, ForkRequest, short_path
from benchgrid.core.host import adopt_orphans, read_system_file

# Where imports come so seldom, they weigh little.
LONGEST_IDLE_S = 300
# Of the host's memory. With less to spare, the models need what the copy holds.
LEAST_AVAILABLE = 0.25
NAMING_THE_SCRATCH = ("BENCHGRID_SCRATCH", "TORCHINDUCTOR_CACHE_DIR", "XLA_FLAGS")
NAME = Path("/proc/self/comm")
LONGEST_REQUEST = 2**16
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
        self._workers_name = read_system_file(NAME)
        self._sweep = os.open(address.with_name(SWEEP_ALIVE), os.O_RDONLY | os.O_NONBLOCK)
        self._listener = socket.socket(socket.AF_UNIX)
        with short_path(address) as path:
            self._listener.bind(path)  # which fails if another of its kind was quicker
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

    def _supervise(self, launcher: socket.socket) -> Path:
        """Returns in the worker, with its scratch folder. Its parent watches it, and adopts its orphans."""
        message, (output, channel), _, _ = socket.recv_fds(launcher, LONGEST_REQUEST, 2)
        request = ForkRequest(*json.loads(message))
        watcher = FileWatcher(Path(request.scratch)) if request.watched else None
        adopt_orphans()
        if (worker := os.fork()) == 0:
            if watcher:
                os.environ[WATCHER] = str(watcher.workers_end.detach())
            for name in filter(os.environ.__contains__, NAMING_THE_SCRATCH):
                os.environ[name] = os.environ[name].replace(str(self.scratch), request.scratch)
            NAME.write_text(self._workers_name)
            os.setsid()
            launcher.sendall(f"{os.getpid()} {os.getppid()}\n".encode())
            self._redirect(output, channel)
            return Path(request.scratch)
        if watcher:
            watcher.start()
        os.close(output)
        os.close(channel)
        while (ended := os.wait())[0] != worker:  # an orphan
            pass
        if watcher:
            watcher.stop()
        with contextlib.suppress(ConnectionError):
            launcher.sendall(f"{os.waitstatus_to_exitcode(ended[1])}\n".encode())
            launcher.recv(1)
        os._exit(0)

    def serve(self) -> Path:
        """Returns in each forked worker, with its scratch folder, and never in the server."""
        nowhere = os.open(os.devnull, os.O_RDWR)
        self._redirect(nowhere, nowhere)
        if descriptor := os.environ.pop(WATCHER, None):
            os.close(int(descriptor))  # the first worker's
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no supervisor is left a zombie
        while self._is_asked():
            with self._listener.accept()[0] as launcher:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, on_child)
                    self._listener.close()
                    os.close(self._sweep)
                    return self._supervise(launcher)
        self.address.unlink(missing_ok=True)
        os._exit(0)


def start_server(address: Path, scratch: Path, channel: int) -> Path | None:
    """Returns None in this process, and in each that the server forks that one's scratch folder."""
    if starter := os.fork():
        os.waitpid(starter, 0)
        return None
    try:
        # Libraries that can bear a fork have now ended their threads. OpenMP, for one, cannot.
        if len(os.listdir(f"/proc/{os.getppid()}/task")) == 1:
            os.setsid()
            server = ForkServer(address, scratch, channel)
            NAME.write_text(SERVER_NAME)
            if os.fork() == 0:
                return server.serve()
    except Exception:
        pass  # later workers are then started anew
    os._exit(0)
