"""A cell's process, from its start to the record of what it and its launcher saw."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import psutil

from benchgrid.core.checksums import rewriting
from benchgrid.core.dependencies import EDITED_MEANWHILE
from benchgrid.core.devices import usable_cores
from benchgrid.core.gpus import query_gpus
from benchgrid.core.record import Record
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec, includes
from benchgrid.core.worker_task import WorkerTask
from benchgrid.launch.clocks import locked_clocks
from benchgrid.launch.conditions import (
    Conditions,
    LoadMonitor,
    advice,
    compiled_under_load,
    has_neighbours,
    shares_of_one_cpu,
    wait_for_quiet,
)
from benchgrid.launch.environment import cores_for, own_variables
from benchgrid.launch.fork_servers import WorkerKind
from benchgrid.launch.gpu_monitor import gpu_in_use
from benchgrid.launch.log import Log
from benchgrid.launch.process import Event, Worker
from benchgrid.launch.reads import edited_during_the_sweep, read_of_reference
from benchgrid.launch.turns import Turns, wait_until

DRAINING_S = 5
# Of a process whose model is of unknown size.
LEAST_MB = 1000


def worker_task(slot: Slot, scratch: Path) -> WorkerTask:
    return WorkerTask(slot.spec, cores_for(slot.spec), slot.root / slot.spec.reference, scratch, slot.dumps)


class CellProcess:
    """`control_of` is the cell's process, if this one is only its control."""

    def __init__(
        self,
        slot: Slot,
        settings: Settings,
        turns: Turns,
        unit: str | None,
        shares_gpu: bool = False,
        control_of: "CellProcess | None" = None,
        log: Log | None = None,
        may_fork: bool = False,
        watched: bool = True,
    ) -> None:
        self.slot, self.settings, self.unit, self.may_fork = slot, settings, unit, may_fork
        self.shares_gpu, self.is_control = shares_gpu, control_of is not None
        self.cores = cores_for(slot.spec)
        self.gpu = unit.split(",")[0] if unit and slot.spec.cell.device == "cuda" else None
        self.conditions: Conditions = {"shares_gpu": True} if shares_gpu else {}
        self.notes: list[str] = []
        self.paired, self.turns_taken = False, 0
        self.samples_ms: list[float] = []
        """Those that count. The worker's own list also has those of disturbed turns."""
        self.log = log or Log(control_of.slot.control_log if control_of else slot.log)
        # Forks of one server share where their memory lies, and so its luck. A further replicate must not.
        kind = (
            WorkerKind.of(slot.spec, is_control=self.is_control) if may_fork and slot.replicate == 1 else None
        )
        self.worker = Worker(self.log, turns, settings.timeout, settings.memory_limit_mb, kind, watched)
        self.met_the_watcher = False
        """Its timed steps, or its control's, touched a file, which the watcher makes slower."""
        self._is_built = False

    def task(self) -> WorkerTask:
        return replace(worker_task(self.slot, self.worker.scratch), is_control=self.is_control)

    @contextmanager
    def alive(self, check_gpu: bool = True) -> Iterator[None]:
        spec = self.slot.spec
        if self.gpu and check_gpu and not self.shares_gpu:
            # Before we start, any use is another's. In a container, process ids would not tell.
            self.conditions["gpu_shared"] = gpu_in_use(self.gpu)
        with rewriting(self.slot.dumps) if spec.extras else nullcontext(), closing(self.log), self.worker:
            self.variables = own_variables(spec, self.worker.scratch, self.unit)
            if spec.variant.warms_the_cache:
                self._fill_the_cache()
            self.worker.start(spec.python, self.task(), self.variables)
            yield

    def _fill_the_cache(self) -> None:
        """A first process compiles the model, with the same variables and so into the same folder."""
        spec, settings = replace(self.slot.spec, measure="counts", extras=[]), self.settings
        with Worker(
            self.log, self.worker.turns, settings.timeout, settings.memory_limit_mb, watched=False
        ) as first:
            first.start(
                spec.python, worker_task(self.slot._replace(spec=spec), first.scratch), self.variables
            )
            first.result()

    def build(self) -> bool:
        """Waits until the worker has its model, and compiles nothing yet. False means that it has ended."""
        self.worker.thaw()
        self._is_built = self._is_built or self.worker.next_event() is not None
        return self._is_built

    def fits_beside(self, other: Spec) -> bool:
        """Whether the two may be built at once. An accelerator goes to one first, to see what it needs."""
        needed_mb = sum(spec.memory_mb or LEAST_MB for spec in (self.slot.spec, other))
        return other.cell.device == "cpu" and needed_mb < psutil.virtual_memory().available / 2**20

    def build_beside(self, other: "CellProcess") -> None:
        """Imports take one core each, and most of a small model's time."""
        self.worker.dispensable = other.worker
        if self.build():
            other.build()
        other.worker.freeze()

    def prepare(self) -> Event | None:
        """Waits until the worker is ready to be timed. None means that it has ended."""
        monitor = LoadMonitor(usable_cores(), self.worker.cpu_seconds)
        if not self.build():
            return None
        self.worker.order(go=True)
        ready = self.worker.next_event()
        self.worker.dispensable = None
        if ready:
            self.conditions["load_while_compiling"] = monitor.other_load()
            self.worker.phase, self.warm_step_ms = "being timed", ready["step_ms"]
        return ready

    def leaves_room_for_another(self) -> bool:
        for used, free in query_gpus("memory.used,memory.free", self.gpu) if self.gpu else []:
            if used.isdigit() and free.isdigit() and int(free) < 1.2 * int(used):
                return False
        return psutil.virtual_memory().available / 2**20 > 1.2 * self.worker.memory_mb()

    def time(self, **limits: float) -> Event | None:
        self.worker.order(go=True, **limits)
        return self.worker.next_event()

    @contextmanager
    def timed_stretch(self, *others: "CellProcess") -> Iterator[None]:
        """Has the host to these processes, and notes what else happened there all the same."""
        sides = (self, *others)
        with self.worker.turns.alone(), ExitStack() as stack:
            if self.settings.lock_clocks:
                self.notes += stack.enter_context(locked_clocks(self.cores, self.gpu and self.unit))
            if self.shares_gpu and (gpu := self.gpu):  # a stopped cell's queued kernels still run
                self.conditions["gpu_shared"] = not wait_until(lambda: not gpu_in_use(gpu), DRAINING_S)
            if has_neighbours(self.conditions):
                wait_for_quiet(self.cores)
            monitor = LoadMonitor(self.cores, lambda: cpu_seconds_of(sides), self.gpu and self.unit)
            try:
                yield
            finally:
                conditions = monitor.read()
        for side in sides:
            side.conditions |= conditions

    def time_alone(self) -> None:
        self.worker.thaw()
        with self.timed_stretch():
            self.time()

    def finish(self) -> Record:
        self.worker.thaw()
        self.worker.order(stop=True, samples_ms=self.samples_ms)
        result = self.worker.result()
        self.met_the_watcher |= self.worker.touched.calls_while_timed > 0
        if result.finished and result.samples_ms:
            # In turns, noise is cancelled or shows in the interval.
            samples = [] if self.paired else result.samples_ms
            result.notes += [*self.notes, *advice(self.conditions, samples, self.slot.spec)]
            if compiled_under_load(self.conditions) and result.metrics.get("compile_s"):
                result.notes.append("compile_s was taken beside other work: use --cores 1 on an idle host")
        if result.finished and (note := shares_of_one_cpu(self.slot.spec, len(self.cores))):
            result.notes.append(note)
        if read := result.dependencies:
            # What the model reads while Dynamo traces it shows only in eager.
            if includes(self.slot.spec.measure, "accuracy") and (
                theirs := read_of_reference(self.slot.root / self.slot.spec.reference)
            ):
                read.include(theirs, theirs.moved_to(read.anchors))
            if edited := edited_during_the_sweep(read):
                read.files[edited] = EDITED_MEANWHILE
                reason = f"{Path(edited).name} was edited during the sweep: type the same command again"
                result = replace(result, status="invalid", reason=reason, accuracy=None, lost=True)
        return replace(
            result,
            conditions=self.conditions,
            wall_s=round(self.worker.working_s, 2),
            phases_s={phase: round(seconds, 3) for phase, seconds in self.worker.phases_s.items()},
            cores=self.cores,
            environment=self.variables,
        )


def cpu_seconds_of(processes: tuple[CellProcess, ...]) -> float | None:
    seconds = [each.worker.cpu_seconds() for each in processes]
    return None if None in seconds else sum(filter(None, seconds))
