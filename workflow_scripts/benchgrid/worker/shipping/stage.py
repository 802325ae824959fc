"""When a checked process writes its cell's folder, and what it notes if that cannot be done."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from benchgrid.core.record import Record, may_be_timed
from benchgrid.core.serving import FOLDER, KEPT, NO_FOLDER, why_not_shipped
from benchgrid.core.worker_task import WorkerTask
from benchgrid.worker.backends.base import Backend
from benchgrid.worker.channel import Channel
from benchgrid.worker.failures import describe_failure
from benchgrid.worker.shipping import recipe
from benchgrid.worker.shipping.folder import fault_of_script, keep_requests, write_folder
from benchgrid.worker.workloads.base import Workload

NOT_COMPARED = "its load.py was not compared with eager, since the model keeps state or has a step of its own"


class Shipping:
    """With `dump=artifact` the folder is among the dumps. For serving it is left in the scratch folder."""

    def __init__(self, task: WorkerTask, channel: Channel, workload: Workload, backend: Backend) -> None:
        spec = task.spec
        self.task, self.channel, self.workload, self.backend = task, channel, workload, backend
        self.is_dumped = "artifact" in spec.extras
        self.is_served = spec.may_be_served and not task.is_timed
        self.is_wanted = (self.is_dumped or self.is_served) and not why_not_shipped(spec)
        self.notes: list[str] = []

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Its figures hold with or without a folder."""
        self.channel.enter("writing its folder")
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            is_ours = isinstance(error, recipe.NotShippedError)
            self.notes.append(f"{NO_FOLDER}: {error if is_ours else describe_failure(error).reason}")
            self.is_wanted = False
            for script in self.task.dumps.glob("load.py"):
                script.unlink()

    def before_compiling(self) -> None:
        if self.is_wanted and not self.task.spec.backend.runtime:
            with self._attempt():
                recipe.write_recipe(self.workload, self.channel.scratch / recipe.FILE)

    def after_the_check(self, record: Record) -> None:
        """One that is served has its script tried then, under each of its settings."""
        scratch, is_sound = self.channel.scratch, may_be_timed(record)
        if self.is_wanted and self.is_served and is_sound:
            with self._attempt():
                requests = write_folder(self.workload, self.backend, scratch, scratch / KEPT / FOLDER)
                if not requests:
                    raise recipe.NotShippedError("its answer to a request changes from call to call")
                keep_requests(requests, scratch / KEPT)
        if self.is_wanted and self.is_dumped:
            with self._attempt():
                requests = write_folder(self.workload, self.backend, scratch, self.task.dumps)
                if requests and is_sound and (fault := fault_of_script(self.task.dumps, requests)):
                    raise recipe.NotShippedError(fault)
                if is_sound and not requests:
                    self.notes.append(NOT_COMPARED)
