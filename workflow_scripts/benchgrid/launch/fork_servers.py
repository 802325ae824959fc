"""Spares a sweep's workers the imports that an earlier one has done, by forking them from a server."""

import json
import os
import select
import signal
import socket
import sys
from pathlib import Path
from typing import NamedTuple, Self

from benchgrid.core.devices import usable_cores
from benchgrid.core.fork_protocol import SWEEP_ALIVE, ForkRequest, ServerKind, short_path
from benchgrid.core.host import memory_mb
from benchgrid.core.pickles import is_pickled
from benchgrid.core.spec import Spec
from benchgrid.core.text import digest
from benchgrid.launch.environment import cores_for, own_variables, whole_environment
from benchgrid.launch.reads import PLANNED_AT
from benchgrid.launch.scratch import sweep_folder

# The folder of the servers' sockets.
FOLDER = "BENCHGRID_FORK_SERVERS"
# An idle server holds up to 400 MB, so there is one for each so many MB of the host's memory at most.
HOST_MB_PER_SERVER = 2000
# Those with a library share most of their memory with the first, so there may be this many times as many.
LIBRARY_SERVERS = 2
# Forks of one server share where their memory lies, and so its luck. A cell's second timed process
# therefore has a server of its own, and its later processes start anew.
GENERATIONS = 2
LONGEST_WAIT_S = 30
# By the key of a suite's entry.
LIBRARIES = {
    "torchvision": "torchvision",
    "timm": "timm",
    "transformers": "transformers",
    "huggingface": "transformers",
}


def hold_fork_servers_in(folder: Path) -> dict[str, str]:
    """They end with this process. Returns the variables by which jobs find them."""
    if sys.platform != "linux":
        return {}
    os.mkfifo(folder / SWEEP_ALIVE)
    os.open(folder / SWEEP_ALIVE, os.O_RDWR)
    return {FOLDER: str(folder)}


def allow_fork_servers() -> None:
    """For the jobs of this process."""
    if FOLDER not in os.environ:
        os.environ.update(hold_fork_servers_in(sweep_folder()))


def has_own_code(spec: Spec, for_reference: bool) -> bool:
    """It may set variables that Dynamo, Inductor or a library of models read when they are imported."""
    targets = [
        *map(spec.model.get, ("factory", "step", "loss")),
        None if for_reference else spec.variant.rewrite,
    ]
    return any(target and not is_pickled(target) for target in targets)


def what_to_preload(spec: Spec, for_reference: bool) -> list[str]:
    """By the names of `worker/internals/preloading.py`. A cell gets only what it would import anyway."""
    on_inductor = spec.backend.compiler == "inductor" and not for_reference
    # Each library of models imports Dynamo, and most of TorchBench's models do.
    is_plain_torch = any(map(spec.model.get, ("factory", "kernelbench")))
    needs_dynamo = not is_plain_torch and (not spec.model.get("torchbench") or for_reference)
    wanted = {
        "torch_xla": spec.backend.xla and not for_reference,
        "dynamo": needs_dynamo and not has_own_code(spec, for_reference),
        "inductor": on_inductor and not has_own_code(spec, for_reference),
        "inductor's libraries": on_inductor,
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


def library_of(spec: Spec, for_reference: bool) -> str | None:
    """That of its model, if it can be imported ahead. A revision may bring its own."""
    if spec.revision or has_own_code(spec, for_reference):
        return None
    return next((library for key, library in LIBRARIES.items() if spec.model.get(key)), None)


class WorkerKind(NamedTuple):
    """Workers of one kind are the same until they have imported `preload`, and then their `library`."""

    address: Path
    preload: list[str]
    library: str | None

    @classmethod
    def of(
        cls, spec: Spec, for_reference: bool = False, generation: int = 1, is_timed: bool = False
    ) -> Self | None:
        """None for a worker that must be started anew."""
        is_plain_cpu = spec.cell.device == "cpu" and not spec.device_row.module
        if FOLDER not in os.environ or not is_plain_cpu or generation > GENERATIONS:
            return None
        if not for_reference and (spec.ranks > 1 or spec.variant.warms_the_cache):
            return None
        preload = what_to_preload(spec, for_reference)
        variables = whole_environment(spec, own_variables(spec, Path(), None, for_reference, is_timed))
        variables.pop(PLANNED_AT, None)  # only launchers read it, and a server may outlive one plan
        cores = cores_for(spec), usable_cores()
        key = digest(
            [spec.python, os.getcwd(), variables, cores, spec.measure, for_reference, preload, generation]
        )
        return cls(Path(os.environ[FOLDER], key), preload, library_of(spec, for_reference))

    def servers(self) -> list[ServerKind]:
        """Those that exist, or that the host has room for. One with a library is a fork of the first."""
        sockets = list(filter(Path.is_socket, self.address.parent.glob("*")))
        with_libraries, most = sum(bool(each.suffix) for each in sockets), memory_mb() // HOST_MB_PER_SERVER
        first = ServerKind(str(self.address), self.preload)
        second = []
        if self.library:
            address = self.address.with_suffix(f".{self.library}")
            if address in sockets or with_libraries < LIBRARY_SERVERS * most:
                second = [ServerKind(str(address), [self.library])]
        has_room = len(sockets) - with_libraries < most
        return [first, *second] if has_room or any(each.stem == self.address.name for each in sockets) else []


class ForkedProcess:
    """As much of `subprocess.Popen` as a launcher uses. Raises OSError if the server has gone."""

    def __init__(self, address: Path, request: ForkRequest, output: int, channel: int) -> None:
        self.returncode: int | None = None
        with socket.socket(socket.AF_UNIX) as server, short_path(address) as path:
            server.settimeout(LONGEST_WAIT_S)
            try:
                server.connect(path)
            except ConnectionRefusedError:  # it was killed, and the next worker leaves a new one
                address.unlink(missing_ok=True)
                raise
            socket.send_fds(server, [json.dumps(request).encode()], [output, channel])
            self._answers = server.makefile("rb", buffering=0)
            ids = self._answers.readline().split()
            server.settimeout(None)
        if len(ids) != 2:
            self._answers.close()
            raise ConnectionError
        self.pid, self.supervisor_pid = map(int, ids)

    def poll(self) -> int | None:
        if self.returncode is None and select.select([self._answers], [], [], 0)[0]:
            self.wait()
        return self.returncode

    def wait(self) -> int:
        if self.returncode is None:
            # With no answer, the supervisor was killed, and its worker will be.
            self.returncode = int(self._answers.readline() or -signal.SIGKILL)
        return self.returncode

    def close(self) -> None:
        """Ends the supervisor, under which the worker's orphans are found until then."""
        self._answers.close()
