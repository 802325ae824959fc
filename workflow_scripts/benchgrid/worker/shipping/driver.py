"""Sends a shipped folder's server the requests that the launcher plans, and says when each was answered.

This process never imports torch, and sleeps between arrivals. Whatever it takes from the replicas' cores, or
is late by, lengthens the latencies, which count from the planned arrivals.
"""

from __future__ import annotations

import gc
import pickle
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from benchgrid.core.record import Record
from benchgrid.core.serving import FOLDER, Deployment
from benchgrid.core.typed_json import Json
from benchgrid.worker.channel import Channel
from benchgrid.worker.shipping.answers import REQUESTS, Requests, import_script


class WrongAnswerError(Exception):
    pass


class Driver:
    def __init__(self, kept: Path, deployment: Deployment) -> None:
        self.requests: Requests = pickle.loads((kept / REQUESTS).read_bytes())
        self._batches: list[tuple[int, int, int, float]] = []
        self.server = import_script(kept / FOLDER).Server(self._note_batch, **deployment._asdict())

    def _note_batch(self, replica: int, futures: list[Future[Any]]) -> None:
        self._batches.append((id(futures[0]), len(futures), replica, time.perf_counter()))

    def send(
        self, requests: list[int], arrivals_s: list[float] | None, max_batch: int, wait_ms: float
    ) -> Json:
        """Without `arrivals_s`, each is sent when the one before has its answer."""
        self.server.max_batch, self.server.wait_ms, self._batches = max_batch, wait_ms, []
        futures, sent, start, cpu_s = list[Future[Any]](), [], time.perf_counter(), time.process_time()
        for number, place in enumerate(requests):
            if arrivals_s and (early_s := start + arrivals_s[number] - time.perf_counter()) > 0:
                time.sleep(early_s)
            sent.append(time.perf_counter() - start)
            futures.append(self.server.submit(self.requests.requests[place]))
            if not arrivals_s:
                futures[-1].result()
        answers = [each.result() for each in futures]
        cpu_s = time.process_time() - cpu_s
        if fault := next(filter(None, map(self.requests.fault_in, requests, answers)), ""):
            raise WrongAnswerError(fault)
        numbers = {id(each): number for number, each in enumerate(futures)}
        batches = sorted(
            [numbers[first], size, replica, at - start] for first, size, replica, at in self._batches
        )
        return {"arrivals_s": arrivals_s or sent, "batches": batches, "generator_cpu_s": cpu_s}


def serve_orders(kept: Path, deployment: Deployment, channel: Channel) -> Record:
    channel.enter("starting its replicas")
    start = channel.clock()
    driver = Driver(kept, deployment)
    start_s = channel.clock() - start
    try:
        channel.enter("checking load.py")
        if fault := driver.requests.fault_of(driver.server):
            raise WrongAnswerError(fault)
        gc.freeze()
        channel.enter("being served")
        order = channel.ask("ready", lengths=driver.requests.lengths, start_s=start_s)
        while not order.get("stop"):
            order = channel.ask("sent", **driver.send(**order))
    except WrongAnswerError as wrong:
        return Record("invalid", str(wrong))
    return Record("ok")
