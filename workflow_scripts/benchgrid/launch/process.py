"""Starts a worker, watches it, and leaves nothing of it behind."""

import contextlib
import json
import os
import select
import shlex
import shutil
import signal
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import psutil

from benchgrid.core import seccomp
from benchgrid.core.devices import OPENING_A_TPU
from benchgrid.core.file_watcher import WATCHER, FileWatcher
from benchgrid.core.fork_protocol import SERVER_NAME, ForkRequest, ServerKind
from benchgrid.core.host import adopt_orphans
from benchgrid.core.leftovers import remove_leftovers, removing_leftovers
from benchgrid.core.packaged import PACKAGE
from benchgrid.core.ranks import RankFault
from benchgrid.core.record import DISK_FULL, Record
from benchgrid.core.record_parts import Launch
from benchgrid.core.redaction import with_text_redacted
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec
from benchgrid.core.worker_task import JOB, WorkerTask
from benchgrid.launch.cause import cause_of_death, oom_kills
from benchgrid.launch.cleanup import run_on_exit
from benchgrid.launch.dependency_finder import DependencyFinder
from benchgrid.launch.environment import whole_environment
from benchgrid.launch.fork_servers import ForkedProcess, WorkerKind
from benchgrid.launch.log import Log
from benchgrid.launch.parent import check_parent
from benchgrid.launch.scratch import scratch_folder
from benchgrid.launch.turns import Turns

WORKER = PACKAGE / "worker" / "start.py"
RANKS_ANSWER_S, LONGEST_OPENING_S = 2, 120
Event = dict[str, Any]


def can_be_watched(spec: Spec) -> bool:
    """Under the filter no program gains privileges, as the one must that sets a GPU up for its first use."""
    has_driver, is_set_up = map(os.path.exists, ("/proc/driver/nvidia", "/dev/nvidia-uvm"))
    return seccomp.is_available() and (is_set_up or not has_driver or not spec.device_row.is_nvidia)


def take_more_than(processes: list[psutil.Process], limit_mb: int) -> bool:
    """By PSS, which counts a shared page once. It is slow to read, and never more than RSS."""

    def total_mb(read: Callable[[psutil.Process], Any]) -> float:
        total = 0
        for process in processes:
            with contextlib.suppress(psutil.Error):
                total += getattr(memory := read(process), "pss", memory.rss)
        return total / 2**20

    return all(
        total_mb(read) > limit_mb for read in (psutil.Process.memory_info, psutil.Process.memory_full_info)
    )


class Worker:
    """With a `kind` it is forked from a server of that kind, or else leaves one behind."""

    def __init__(
        self, log: Log, turns: Turns, settings: Settings, kind: WorkerKind | None = None, watched: bool = True
    ) -> None:
        self.log, self.turns, self.watched = log, turns, watched
        self._watcher: FileWatcher | None = None
        self._kind = None if settings.memory_limit_mb else kind  # a server would count as its child
        self.timeout_s, self.memory_limit_mb = settings.timeout, settings.memory_limit_mb
        self.phase = "starting"
        self.paused_s = 0.0
        self._event: Event | None = None
        self._frozen = self._has_ended = False
        self.phases_s: dict[str, float] = defaultdict(float)
        self._stopped_for: Record | None = None
        self._events = b""
        self._cleanup = contextlib.ExitStack()

    @property
    def working_s(self) -> float:
        return sum(self.phases_s.values())

    def __enter__(self) -> Self:
        self.scratch = self._cleanup.enter_context(scratch_folder())
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()
        phases = ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in self.phases_s.items())
        self.log.say(f"took {self.working_s:.2f} s: {phases}")

    def start(self, task: WorkerTask, variables: dict[str, str]) -> None:
        self.log.say(" ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items()))
        self._task, self._own_variables = task, variables
        self._has_ranks = task.spec.ranks > 1 and not (task.parts or task.explains)
        variables = whole_environment(task.spec, variables)
        self._line, theirs = socket.socketpair()
        self._oom_kills = oom_kills()
        adopt_orphans()
        reading, writing = os.pipe()
        self._output = open(reading, "rb")  # noqa: SIM115
        with theirs, open(writing, "wb"):
            self.process = self._spawn(variables, writing, theirs.fileno())
        self._open = [self._output.fileno(), self._line.fileno()]
        clean_up = run_on_exit(f"kill -9 -{self.process.pid}; {removing_leftovers(self.scratch)}")
        for resource in (self._line, self._output, clean_up):
            self._cleanup.enter_context(resource)
        self._cleanup.callback(self._kill)
        self._cleanup.callback(self.turns.workers.remove, self)
        self.turns.workers.append(self)
        self._attended_at = time.monotonic()

    def _write_job(self, servers: list[ServerKind]) -> None:
        (self.scratch / JOB).write_text(json.dumps(replace(self._task, fork_servers=servers).to_json()))

    def _spawn(
        self, variables: dict[str, str], output: int, channel: int
    ) -> ForkedProcess | subprocess.Popen[bytes]:
        watched = self.watched and can_be_watched(self._task.spec)
        servers = self._kind.servers() if self._kind else []
        for place in reversed(range(len(servers))):  # the last has imported most
            self._write_job(servers[place + 1 :])
            with contextlib.suppress(OSError):
                forked = ForkedProcess(
                    Path(servers[place].address), ForkRequest(str(self.scratch), watched), output, channel
                )
                self._cleanup.callback(forked.close)
                self.log.say("forked from an earlier process with these variables, after its imports")
                return forked
        self._write_job(servers)
        descriptors = {"BENCHGRID_CHANNEL": channel}
        if watched:
            self._watcher = FileWatcher(self.scratch)
            descriptors[WATCHER] = self._watcher.workers_end.fileno()
        process = subprocess.Popen(
            [self._task.spec.python, "-u", str(WORKER), str(self.scratch / JOB)],
            env={**variables, **{name: str(descriptor) for name, descriptor in descriptors.items()}},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=list(descriptors.values()),
            start_new_session=True,  # no terminal to ask for input on, and one group to signal
        )
        if self._watcher:
            self._watcher.start()
        return process

    def _descendants(self) -> list[psutil.Process]:
        """The worker's descendants, and orphans of it that its parent adopted. A server is not among them."""
        supervisor = self.process.supervisor_pid if isinstance(self.process, ForkedProcess) else None
        children, found = [], []
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(supervisor).children()
        for child in children:
            with contextlib.suppress(psutil.Error):
                if child.name() == SERVER_NAME:
                    continue
                is_ours = supervisor or child.pid == self.process.pid
                if is_ours or str(self.scratch) in " ".join(child.environ().values()):
                    found += [child, *child.children(recursive=True)]
        return found

    def _signal_group(self, number: int) -> None:
        if self._has_ended:  # its id may be another's by now
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def _kill(self) -> None:
        for member in self._descendants():
            with contextlib.suppress(psutil.Error):
                member.kill()
        self._signal_group(signal.SIGKILL)
        self.process.wait()
        self._has_ended = True
        remove_leftovers(self.scratch)
        if self._watcher:
            self._watcher.stop()

    def _stop(self, status: str, reason: str, cause: str = "") -> None:
        self._stopped_for = Record(status, f"{reason} while {self.phase}" + (f"; {cause}" if cause else ""))
        self.log.say(f"ending it: {self._stopped_for.reason}")
        if self.phase != "starting":
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.process.pid, signal.SIGUSR1)  # it prints its stack
            deadline = time.monotonic() + (RANKS_ANSWER_S if self._has_ranks else 0.3)
            while time.monotonic() < deadline:
                self._read(0.05)
        if status == "timeout" and (fault := RankFault.read(self.scratch)):
            place = f" at {fault.hangs_at}" if fault.hangs_at else ""
            self._stopped_for.reason += f": rank {fault.rank} hangs{place}"
        self._kill()

    def _read(self, wait_s: float) -> bool:
        ready = select.select(self._open, [], [], wait_s)[0]
        for descriptor in ready:
            try:
                data = os.read(descriptor, 2**16)
            except ConnectionError:
                data = b""
            if not data:
                self._open.remove(descriptor)
            elif descriptor == self._line.fileno():
                self._events += data
            else:
                self.log.write(data)
        return bool(ready)

    def freeze(self) -> None:
        self._frozen = True
        self._signal_group(signal.SIGSTOP)

    def thaw(self) -> None:
        self._frozen, self._attended_at = False, time.monotonic()
        self._signal_group(signal.SIGCONT)

    def _pause_for_others(self) -> None:
        running = [each for each in self.turns.workers if not each._frozen]
        for worker in running:
            worker.freeze()
        start = time.perf_counter()
        self.turns.give_way()
        for worker in running:
            worker.paused_s += time.perf_counter() - start
            (worker.scratch / "paused_s").write_text(str(worker.paused_s))
            worker.thaw()

    def _is_waiting_or_ended(self) -> bool:
        while not self._event and b"\n" in self._events:
            line, _, self._events = self._events.partition(b"\n")
            if (event := json.loads(line))["event"] == "phase":
                self.phase = event["name"]
                self.log.say(self.phase)
            else:
                self._event = event
        return bool(self._event) or self._has_ended

    def attend(self, wait_s: float) -> bool:
        """Reads its output and holds it to its limits. Returns whether `next_event` would return at once."""
        if self._is_waiting_or_ended():
            return True
        check_parent()
        if self.turns.someone_else_is_timing():
            self._pause_for_others()
        self._read(wait_s if self._open else 0.005)
        self._attended_at, before = time.monotonic(), self._attended_at
        self.phases_s[self.phase] += self._attended_at - before
        if self.process.poll() is not None:
            self._kill()
            while self._read(0):
                pass
        elif self.working_s > self.timeout_s:
            self._stop("timeout", f"no result after {self.timeout_s:g} s")
        elif self.phase == OPENING_A_TPU and self.phases_s[self.phase] > LONGEST_OPENING_S:
            cause = "its host may be one of a slice, and wait for the others: use a TPU of one host"
            self._stop("error", f"no answer in {LONGEST_OPENING_S} s", cause)
        elif self.memory_limit_mb and take_more_than(self._descendants(), self.memory_limit_mb):
            self._stop("oom", f"it grew past memory_limit_mb={self.memory_limit_mb}")
        return self._is_waiting_or_ended()

    def next_event(self) -> Event | None:
        """Waits for the worker to ask something. None means that it has ended."""
        self._attended_at = time.monotonic()
        # Every time that we wake during a turn, we take a core from it.
        while not self.attend(0.5 if self.turns.timing else 0.05):
            pass
        event, self._event = self._event, None
        return event

    def order(self, **order: Any) -> None:
        with contextlib.suppress(ConnectionError):
            self._line.sendall(json.dumps(order).encode() + b"\n")

    def cpu_seconds(self) -> float | None:
        with contextlib.suppress(psutil.Error):
            worker = psutil.Process(self.process.pid)
            ranks = worker.children() if self._has_ranks else []
            return sum(sum(each.cpu_times()[:4]) for each in (worker, *ranks))
        return None

    def result(self) -> Record:
        """Waits for the end."""
        while self.next_event():
            self.order(stop=True)
        record, task = self._outcome(), self._task
        is_explained = record.finished or DISK_FULL.search(record.reason)
        if not is_explained and shutil.disk_usage(self.scratch).free < 2**20:
            record.reason += f" (No space left in {self.scratch.parent})"
        if self.watched:
            finder = DependencyFinder(task.spec, self.scratch, task.reference.parents[2], self._own_variables)
            record.launch = Launch(dependencies=finder.find())
        return record

    def _outcome(self) -> Record:
        if self._stopped_for:
            return self._stopped_for
        killed, fault = oom_kills() > self._oom_kills, RankFault.read(self.scratch)
        if fault and fault.exit_code is not None:
            cause = cause_of_death(fault.exit_code, self.phase, self.log.tail(), killed)
            return replace(cause, reason=f"rank {fault.rank}: {cause.reason}")
        with contextlib.suppress(FileNotFoundError):
            return Record.from_json(
                with_text_redacted(json.loads((self.scratch / "result.json").read_bytes()))
            )
        return cause_of_death(self.process.wait(), self.phase, self.log.tail(), killed)
