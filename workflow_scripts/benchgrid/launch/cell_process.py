"""A cell's process, from its start to the record of what it and its launcher saw."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from benchgrid.core.checksums import rewriting
from benchgrid.core.dependencies import EDITED_MEANWHILE
from benchgrid.core.devices import usable_cores
from benchgrid.core.record import Record
from benchgrid.core.record_parts import Loss
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.core.spec import includes
from benchgrid.core.worker_task import WorkerTask
from benchgrid.launch.conditions import (
    Conditions,
    LoadMonitor,
    compiled_under_load,
    shares_of_one_cpu,
)
from benchgrid.launch.environment import cores_for, own_variables
from benchgrid.launch.fork_servers import WorkerKind
from benchgrid.launch.hardware import first_gpu
from benchgrid.launch.log import Log
from benchgrid.launch.outcome import origin_of
from benchgrid.launch.process import Event, Worker
from benchgrid.launch.reads import edited_during_the_sweep, read_of_reference
from benchgrid.launch.turns import Turns


def worker_task(slot: Slot, scratch: Path) -> WorkerTask:
    return WorkerTask(slot.spec, cores_for(slot.spec), slot.root / slot.spec.reference, scratch, slot.dumps)


def unless_edited(record: Record) -> Record:
    """Code that was edited during the sweep may not be the code of its fingerprint."""
    if not ((read := record.launch.dependencies) and (edited := edited_during_the_sweep(read))):
        return record
    read.files[edited] = EDITED_MEANWHILE
    reason = f"{Path(edited).name} was edited during the sweep: type the same command again"
    return replace(record, status="invalid", reason=reason, accuracy=None, lost=Loss())


class CellProcess:
    """The one that compiles a cell from empty caches, and checks it. Others derive from it."""

    is_watched, is_timed = True, False

    def __init__(
        self,
        slot: Slot,
        settings: Settings,
        turns: Turns,
        unit: str | None,
        log: Log | None = None,
        kind: WorkerKind | None = None,
    ) -> None:
        self.slot, self.settings, self.unit = slot, settings, unit
        self.cores = cores_for(slot.spec)
        self.gpu = first_gpu(slot.spec.device_row, unit)
        self.log = log or Log(slot.log)
        self.worker = Worker(self.log, turns, settings, kind, self.is_watched)

    def task(self) -> WorkerTask:
        return worker_task(self.slot, self.worker.scratch)

    @contextmanager
    def alive(self) -> Iterator[None]:
        spec = self.slot.spec
        with rewriting(self.slot.dumps) if spec.extras else nullcontext(), closing(self.log), self.worker:
            self.variables = own_variables(spec, self.worker.scratch, self.unit, is_timed=self.is_timed)
            self.fill_the_cache()
            self.worker.start(self.task(), self.variables)
            yield

    def fill_the_cache(self) -> None:
        """If its variant says so, a first process compiles the model into the same folder."""
        if not self.slot.spec.variant.warms_the_cache:
            return
        spec = replace(self.slot.spec, measure="counts", extras=[])
        with Worker(self.log, self.worker.turns, self.settings, watched=False) as first:
            first.start(worker_task(self.slot._replace(spec=spec), first.scratch), self.variables)
            first.result()

    def time(self, **order: float) -> Event | None:
        """For one that waits to be timed. None means that it has ended."""
        self.worker.order(**order)
        return self.worker.next_event()

    def result(self) -> Record:
        """Waits for its end."""
        record, phases_s = self.worker.result(), self.worker.phases_s
        record.origin, launch = origin_of(self.slot, self.settings), record.launch
        launch.cores, launch.environment = self.cores, self.variables
        launch.wall_s = round(self.worker.working_s, 2)
        launch.phases_s = {phase: round(seconds, 3) for phase, seconds in phases_s.items()}
        return record

    def check(self, shares_gpu: bool) -> Record:
        """Lets it compile and check the cell."""
        conditions: Conditions = {"shares_gpu": True} if shares_gpu else {}
        monitor = LoadMonitor(usable_cores(), self.worker.cpu_seconds)
        if self.worker.next_event():
            conditions["load_while_compiling"] = monitor.other_load()
            self.worker.order(go=True)
        result = self.result()
        result.launch.conditions = conditions
        if compiled_under_load(conditions) and result.metrics.get("compile_s"):
            result.notes.append("compile_s was taken beside other work: use --cores 1 on an idle host")
        if result.finished and (note := shares_of_one_cpu(self.slot.spec, len(self.cores))):
            result.notes.append(note)
        # What the model reads while Dynamo traces it shows only in eager.
        if (
            (read := result.launch.dependencies)
            and includes(self.slot.spec.measure, "accuracy")
            and (theirs := read_of_reference(self.slot.root / self.slot.spec.reference))
        ):
            read.include(theirs)
        return unless_edited(result)
