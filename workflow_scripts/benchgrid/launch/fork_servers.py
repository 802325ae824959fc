"""Spares a sweep's workers the imports that an earlier one has done, by forking them from a server."""

import atexit
import functools
import os
import select
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

from benchgrid.core.devices import usable_cores
from benchgrid.core.fork_protocol import SWEEP_ALIVE, short_path
from benchgrid.core.host import memory_mb
from benchgrid.core.spec import Spec
from benchgrid.core.text import digest
from benchgrid.launch.environment import cores_for, own_variables, whole_environment
from benchgrid.launch.scratch import scratch_folder

# The folder of the servers' sockets.
FOLDER = "BENCHGRID_FORK_SERVERS"
# An idle server holds up to 400 MB, so there is one for each so many MB of the host's memory at most.
HOST_MB_PER_SERVER = 3000
LONGEST_WAIT_S = 30


@functools.cache
def allow_fork_servers() -> None:
    """For the jobs of this process, until it ends."""
    if sys.platform != "linux":
        return
    held = ExitStack()
    atexit.register(held.close)
    folder = held.enter_context(scratch_folder())
    os.mkfifo(folder / SWEEP_ALIVE)
    held.callback(os.close, os.open(folder / SWEEP_ALIVE, os.O_RDWR))
    os.environ[FOLDER] = str(folder)


def what_to_preload(spec: Spec, for_reference: bool, is_control: bool) -> list[str]:
    """By the names of `worker/internals/preloading.py`. A cell gets only what it would import anyway."""
    on_inductor = spec.backend.compiler == "inductor" and not for_reference
    # A user's code may set variables that Dynamo and Inductor read when they are imported.
    has_own_code = any(map(spec.model.get, ("factory", "step", "loss")))
    # Each library of models imports Dynamo, and most of TorchBench's models do.
    needs_dynamo = not spec.model.get("torchbench") or for_reference or is_control
    wanted = {
        "torch_xla": spec.backend.xla and not for_reference,
        "dynamo": needs_dynamo and not has_own_code,
        "inductor": on_inductor and not has_own_code,
        "inductor's libraries": on_inductor,
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


class WorkerKind(NamedTuple):
    """Workers of one kind are the same until they have imported `preload`."""

    folder: Path
    key: str
    preload: list[str]

    @classmethod
    def of(cls, spec: Spec, for_reference: bool = False, is_control: bool = False) -> Self | None:
        """None for a worker that must be started anew."""
        is_plain_cpu = spec.cell.device == "cpu" and not spec.device_row.module
        if FOLDER not in os.environ or not is_plain_cpu:
            return None
        if not for_reference and (spec.ranks > 1 or spec.variant.warms_the_cache):
            return None
        preload = what_to_preload(spec, for_reference, is_control)
        variables = whole_environment(spec, own_variables(spec, Path(), None, for_reference))
        cores = cores_for(spec), usable_cores()
        key = digest([spec.python, os.getcwd(), variables, cores, spec.measure, for_reference, preload])
        return cls(Path(os.environ[FOLDER]), key, preload)

    def address(self, scratch: Path) -> Path:
        return self.folder / f"{self.key}.{scratch.name}"

    def scratch_folders(self) -> list[Path]:
        """Of this kind's servers. One is idle while its folder does not exist."""
        names = (address.name.partition(".")[2] for address in self.folder.glob(f"{self.key}.*"))
        return [Path(tempfile.gettempdir(), name) for name in sorted(names)]

    def has_room_for_a_server(self) -> bool:
        return sum(map(Path.is_socket, self.folder.glob("*"))) < memory_mb() // HOST_MB_PER_SERVER


class ForkedProcess:
    """As much of `subprocess.Popen` as a launcher uses. Raises OSError if the server has gone."""

    def __init__(self, address: Path, output: int, channel: int) -> None:
        self.returncode: int | None = None
        with socket.socket(socket.AF_UNIX) as server, short_path(address) as path:
            server.settimeout(LONGEST_WAIT_S)
            server.connect(path)
            socket.send_fds(server, [b"\n"], [output, channel])
            self._answers = server.makefile("rb", buffering=0)
            ids = self._answers.readline().split()
            server.settimeout(None)
        if len(ids) != 2:
            self._answers.close()
            raise ConnectionError
        self.pid, self.server_pid = map(int, ids)

    def poll(self) -> int | None:
        if self.returncode is None and select.select([self._answers], [], [], 0)[0]:
            self.wait()
        return self.returncode

    def wait(self) -> int:
        if self.returncode is None:
            with self._answers:
                # With no answer, the server was killed, and its worker will be.
                self.returncode = int(self._answers.readline() or -signal.SIGKILL)
        return self.returncode

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)
