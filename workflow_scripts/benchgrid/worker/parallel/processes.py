"""Starts a process for each rank, here and on a job's other nodes, and finds out which one failed."""

from __future__ import annotations

import contextlib
import faulthandler
import math
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
import torch.multiprocessing

from benchgrid.core.devices import usable_cores
from benchgrid.core.files import write_atomically, write_json
from benchgrid.core.ranks import LOST_A_PEER, RankFault, devices_on_this_node, share_of_cores
from benchgrid.core.record import Record
from benchgrid.core.worker_task import JOB, WorkerTask
from benchgrid.worker.channel import Channel
from benchgrid.worker.failures import describe_failure
from benchgrid.worker.parallel import group

# Names the folder that the nodes share, and so tells a worker that it is not on the first.
MEETING_PLACE = "BENCHGRID_RANKS"
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
TOP_FRAME = re.compile(r'^Current thread .*\n\s+File "(.+)", line (\d+)', re.MULTILINE)
# Where a rank is while it waits for the others.
WAITING = re.compile(r"/torch/(distributed/|nn/parallel/|autograd/graph\.py|cuda/)")
GRACE_S = 1.0
Measure = Callable[[WorkerTask, Channel], Record]


class RankChannel(Channel):
    """The first rank speaks to the launcher, and all get its orders and its clock."""

    def __init__(self, launcher: Channel, scratch: Path) -> None:
        self._launcher, self.scratch = launcher, scratch

    def send(self, event: str, **details: Any) -> None:
        if group.rank() == 0:
            self._launcher.send(event, **details)

    def ask(self, event: str, **details: Any) -> dict[str, Any]:
        group.wait()  # the launcher may stop them all as soon as it is asked
        return group.of_first(self._launcher.ask(event, **details) if group.rank() == 0 else {})

    def clock(self) -> float:
        group.wait()
        return group.of_first(self._launcher.clock())


class Node:
    """This host's ranks. Each leaves its record, or its stack, in the `shared` folder."""

    def __init__(
        self, task: WorkerTask, channel: Channel, shared: Path, number: int, measure: Measure
    ) -> None:
        self.task, self.channel, self.shared, self.measure = task, channel, shared, measure
        self.size, self.each = task.spec.ranks, devices_on_this_node(task.spec.ranks)
        self.ranks = list(range(self.size))[number * self.each :][: self.each]
        self.starts_others = number == 0 and self.each < self.size

    def _own_task(self, rank: int) -> WorkerTask:
        task, scratch = self.task, self.task.scratch / f"rank{rank}"
        scratch.mkdir(exist_ok=True)
        cores = share_of_cores(task.cores, self.ranks.index(rank), len(self.ranks))
        return replace(task, scratch=scratch, cores=cores, dumps=scratch if rank else task.dumps)

    def _join(self, rank: int, task: WorkerTask) -> None:
        if "TORCHINDUCTOR_CACHE_DIR" not in task.spec.variables:  # or a rank's compile may be another's hit
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(task.scratch / "inductor")
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if self.each == self.size else ():
            os.environ[name] = LOOPBACK
        if task.spec.sets_threads:
            torch.set_num_threads(len(task.cores))
        if on_gpus := task.spec.cell.device == "cuda":
            torch.cuda.set_device(self.ranks.index(rank))
        group.join(rank, self.size, self.shared / "store", "nccl" if on_gpus else "gloo")

    def _run_rank(self, rank: int) -> None:
        with open(self.shared / f"{rank}.stack", "w") as stack:
            faulthandler.register(signal.SIGUSR1, stack)
            try:
                self._join(rank, task := self._own_task(rank))
                record = self.measure(task, RankChannel(self.channel, task.scratch))
                group.wait()
            except Exception as error:
                traceback.print_exc()
                record = describe_failure(error)
        write_atomically(self.shared / f"{rank}.pickle", pickle.dumps(record))
        os._exit(0 if record.finished else 1)

    def _run_other_nodes(self) -> None:
        others, job = math.ceil(self.size / self.each) - 1, self.shared / JOB
        write_json(job, self.task.to_json())
        places = ["--overlap", "--relative=1", f"--nodes={others}", f"--ntasks={others}"]
        options = [f"--cpus-per-task={len(self.task.cores)}", "--kill-on-bad-exit", "--input=none"]
        worker = [sys.executable, "-u", str(Path(__file__).parents[1] / "start.py"), str(job)]
        variables = {**os.environ, MEETING_PLACE: str(self.shared)}
        with subprocess.Popen(["srun", *places, *options, *worker], env=variables) as srun:
            signal.signal(signal.SIGUSR1, lambda number, frame: srun.send_signal(number))
        os._exit(bool(srun.returncode))

    def _run_process(self, index: int) -> None:
        self._run_rank(self.ranks[index]) if index < len(self.ranks) else self._run_other_nodes()

    def _record(self, rank: int) -> Record | None:
        path = self.shared / f"{rank}.pickle"
        return pickle.loads(path.read_bytes()) if path.exists() else None

    def _find_the_hanging_rank(self, *signalled: Any) -> None:
        """At the launcher's time-out. It is the one that does not wait for the others."""
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGUSR1)
        time.sleep(GRACE_S)
        for path in sorted(self.shared.glob("*.stack")) if 0 in self.ranks else []:
            print(f"Rank {path.stem}:", stack := path.read_text())
            top = TOP_FRAME.search(stack)
            if not RankFault.read(self.task.scratch) and not (top and WAITING.search(top[1])):
                place = f"{Path(top[1]).name}:{top[2]}" if top else ""
                RankFault(int(path.stem), hangs_at=place).write(self.task.scratch)

    def run(self) -> bool:
        """Until all have ended well, or one has not."""
        # Forked, so that torch is imported once. It has started no thread and opened no device yet.
        self.processes = torch.multiprocessing.start_processes(
            self._run_process, nprocs=len(self.ranks) + self.starts_others, join=False, start_method="fork"
        ).processes
        faulthandler.unregister(signal.SIGUSR1)
        signal.signal(signal.SIGUSR1, self._find_the_hanging_rank)
        while (codes := [process.exitcode for process in self.processes]).count(None) and not any(codes):
            wait([process.sentinel for process, code in zip(self.processes, codes) if code is None])
        for process in self.processes:
            process.join(GRACE_S / len(self.processes))
        for rank, process in zip(self.ranks, self.processes):
            if process.exitcode is not None and not self._record(rank):
                RankFault(rank, process.exitcode).write(self.shared)
        for process in self.processes:
            process.kill()
        return all(process.exitcode == 0 for process in self.processes)

    def failure(self) -> Record:
        """The others fail only because they have lost the rank that is at fault."""
        if died := RankFault.read(self.shared):
            died.write(self.task.scratch)
            return Record("crash", f"rank {died.rank} ended with code {died.exit_code}")
        records = ((rank, self._record(rank)) for rank in range(self.size))
        failed = [(rank, record) for rank, record in records if record and not record.finished]
        if not failed:
            return Record("crash", "srun could not run the ranks of the other nodes: see the log")
        rank, record = min(failed, key=lambda each: bool(LOST_A_PEER.search(each[1].reason)))
        return replace(record, reason=f"rank {rank}: {record.reason}")

    def result(self) -> Record:
        record = self._record(0) if self.run() else None
        return record or self.failure()


def serve_on_another_node(task: WorkerTask, shared: Path, measure: Measure) -> bool:
    with tempfile.TemporaryDirectory(prefix="benchgrid-node-") as scratch:
        task = replace(task, scratch=Path(scratch), cores=usable_cores()[-len(task.cores) :])
        return Node(task, Channel(task.scratch), shared, int(os.environ["SLURM_PROCID"]) + 1, measure).run()


def measure_on_ranks(task: WorkerTask, channel: Channel, measure: Measure) -> Record:
    if shared := os.environ.get(MEETING_PLACE):
        os._exit(not serve_on_another_node(task, Path(shared), measure))
    on_one_host = devices_on_this_node(task.spec.ranks) == task.spec.ranks
    parent = task.scratch if on_one_host else task.dumps.parent
    with tempfile.TemporaryDirectory(prefix=".ranks-", dir=parent) as folder:
        record = Node(task, channel, Path(folder), 0, measure).result()
    return replace(record, threads=len(task.cores)) if record.finished and task.spec.sets_threads else record
