"""A cell's folder, served in one deployment by its own load.py."""

import math
import random
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psutil

from benchgrid.core.buckets import padded_length
from benchgrid.core.devices import usable_cores
from benchgrid.core.record import Record
from benchgrid.core.run import Slot
from benchgrid.core.serving import Deployment
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec
from benchgrid.core.text import count, one_line
from benchgrid.core.traffic import spread
from benchgrid.core.worker_task import WorkerTask
from benchgrid.launch import kept_code
from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.conditions import HIGH_LOAD, LoadMonitor
from benchgrid.launch.environment import cores_for
from benchgrid.launch.hardware import first_gpu
from benchgrid.launch.log import Log
from benchgrid.launch.turns import Turns
from benchgrid.serving.kept_folder import NotServedError, TransientError, kept_folder
from benchgrid.serving.replay import ServedBatch, batches_served
from benchgrid.timing.room import fit_in, free_memory, need_of


class Window(NamedTuple):
    """Some seconds of load."""

    lengths: list[int]
    latencies_s: list[float]
    batches: list[ServedBatch]
    seconds: float
    generator_cpu_s: float
    is_disturbed: bool


def on_this_host(deployment: Deployment, spec: Spec) -> Deployment:
    threads = deployment.threads or len(cores_for(spec))
    most = max(len(usable_cores()) // threads, 1) if spec.cell.device == "cpu" else 1
    return deployment._replace(threads=threads, replicas=deployment.replicas or most)


def replicas_fit(deployments: list[Deployment], spec: Spec, checked: Record, unit: str | None) -> bool:
    """In the memory that is free now. A single one counts as fitting, since its check did."""
    replicas = sum(each.replicas for each in deployments)
    room = free_memory(first_gpu(spec.device_row, unit), None)
    return replicas == 1 or fit_in([need_of(spec, checked)] * replicas, room)


class ServingProcess(CellProcess):
    is_watched = False
    kept: Path
    deployment: Deployment
    checked: Record

    def task(self) -> WorkerTask:
        return replace(super().task(), dumps=self.kept, deployment=self.deployment)

    def fill_the_cache(self) -> None:
        kept_code.restore(self.checked, self.worker.scratch)


class LiveServer(ExitStack):
    """It is stopped between its windows. Every method raises NotServedError if it fails."""

    def __init__(
        self,
        slot: Slot,
        record: Record,
        deployment: Deployment,
        settings: Settings,
        turns: Turns,
        unit: str | None,
    ) -> None:
        super().__init__()
        self.slot, self.record, self.deployment = slot, record, on_this_host(deployment, slot.spec)
        threads, replicas = self.deployment[:2]
        if threads * replicas > (cores := len(usable_cores())):
            raise NotServedError(f"it needs {count(threads * replicas, 'core')}, and this host has {cores}")
        if not replicas_fit([self.deployment], slot.spec, record, unit):
            raise TransientError(f"{replicas} replicas might not fit in the memory that is free")
        kept = kept_folder(slot, record, settings, turns, unit)
        log = Log(slot.control_log, append=True)
        log.say(f"serving its folder with {self.deployment.label}")
        plain = slot._replace(spec=replace(slot.spec, extras=[]))
        self._process = process = ServingProcess(plain, settings, turns, unit, log)
        process.kept, process.deployment, process.checked = kept, self.deployment, record
        self.enter_context(process.alive())
        self._timeout_s = process.worker.timeout_s
        self.lengths: list[int] = []
        self.start_s = 0.0

    def _answer(self) -> dict:
        worker = self._process.worker
        if not (answer := worker.next_event()):
            ended = worker.result()
            if ended.status == "invalid":
                raise NotServedError(one_line(ended.reason, 300))
            raise TransientError(f"{one_line(ended.reason, 300)} (see {self.slot.relative('.control.txt')})")
        worker.freeze()
        return answer

    def wait_until_ready(self) -> None:
        """Its answers have then been compared with eager's."""
        ready = self._answer()
        self.lengths, self.start_s = ready["lengths"], ready["start_s"]
        if self.slot.spec.backend.compiler:  # for other numbers of threads, it has compiled other code
            with suppress(OSError):
                kept_code.copy_caches(self._process.worker.scratch, kept_code.folder_for(self.record))

    def _replicas(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return list(psutil.Process(self._process.worker.process.pid).children())
        return []

    def _cpu_seconds(self) -> float | None:
        with suppress(psutil.Error):
            own = self._process.worker.cpu_seconds()
            return own and own + sum(sum(each.cpu_times()[:4]) for each in self._replicas())
        return None

    def memory_mb(self) -> float | None:
        """Of all its replicas. On the host, the pages that they share are counted once."""
        if self.slot.spec.cell.device != "cpu":
            return (peak := self.record.metrics.get("peak_mem_mb")) and peak * self.deployment.replicas
        with suppress(psutil.Error, ValueError):
            sizes = [each.memory_full_info() for each in self._replicas()]
            return (sum(each.uss for each in sizes) + max(each.rss - each.uss for each in sizes)) / 2**20
        return None

    def send(
        self, requests: int, rate: float | None, chance: random.Random, deployment: Deployment | None = None
    ) -> Window:
        """At an infinite rate they all come at once. With none, each waits for the answer to the one before.

        They are spread over all lengths. `deployment` may have other batching than the server's own.
        """
        deployment, worker = deployment or self.deployment, self._process.worker
        places = chance.sample(spread(range(len(self.lengths)), requests, chance.random()), requests)
        arrivals_s, now_s = list[float](), 0.0
        for _ in places if rate else ():
            arrivals_s.append(now_s := now_s + (0 if rate == math.inf else chance.expovariate(rate or 1)))
        monitor = LoadMonitor(usable_cores(), self._cpu_seconds)
        worker.timeout_s = worker.working_s + self._timeout_s  # for each window, however many there are
        worker.thaw()
        worker.order(
            requests=places,
            arrivals_s=arrivals_s or None,
            max_batch=deployment.max_batch,
            wait_ms=deployment.wait_ms,
        )
        sent = self._answer()
        is_disturbed = (monitor.other_load() or 0) > HIGH_LOAD
        return window_of(
            [self.lengths[at] for at in places], self.record.padded_lengths, sent, deployment, is_disturbed
        )


def window_of(
    lengths: list[int], edges: Sequence[int] | None, sent: dict, deployment: Deployment, is_disturbed: bool
) -> Window:
    arrivals_s, batches = sent["arrivals_s"], sent["batches"]
    done_s = [at for _, size, _, at in batches for _ in range(size)]
    return Window(
        lengths,
        [done - arrival for done, arrival in zip(done_s, arrivals_s, strict=True)],
        batches_served([padded_length(each, edges) for each in lengths], arrivals_s, batches, deployment),
        max(done_s),
        sent["generator_cpu_s"],
        is_disturbed,
    )
