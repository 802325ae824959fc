"""One set of rounds: starts a process for each side, lets them take turns, and has their answers checked."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from benchgrid.core.devices import usable_cores
from benchgrid.core.record import Record, may_be_timed, outcome_of
from benchgrid.core.rounds import ProcessTimes, RoundSet
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.core.text import one_line
from benchgrid.core.worker_task import Checked, WorkerTask
from benchgrid.launch import kept_code
from benchgrid.launch.cell import with_retries
from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.conditions import advice
from benchgrid.launch.fork_servers import WorkerKind
from benchgrid.launch.gpu_monitor import stay_in_use
from benchgrid.launch.log import Log
from benchgrid.launch.turns import Turns
from benchgrid.timing.estimator import BLOCKS, estimate
from benchgrid.timing.host import Host
from benchgrid.timing.participant import LONG_STEP_MS, Allowance, Participant, Turn
from benchgrid.timing.phases import shares_of_process
from benchgrid.timing.rounds import take_rounds

BUSY = "other work kept disturbing its turns: stop that work, and type the same command again"
GPU_BUSY = "another process was using its GPU: stop that, and type the same command again"
# Each has threads for all cores, and more of them would mostly spin.
MOST_STARTING = 4


@dataclass
class Entrant:
    """What one process of a set is to be."""

    side: str
    slot: Slot
    checked: Record | None
    """None for the first process of a control that is not in the grid."""
    allowance: Allowance
    is_control: bool = False
    """It is not in the grid."""
    is_new: bool = True
    """Whether its record is waiting for these times. Otherwise its log is left alone."""


class TimedProcess(CellProcess):
    is_watched, is_timed = False, True

    def __init__(
        self, entry: Entrant, settings: Settings, turns: Turns, unit: str | None, number: int
    ) -> None:
        slot = entry.slot._replace(spec=replace(entry.slot.spec, extras=[]))
        log = Log(slot.log if entry.is_new else slot.control_log, append=True)
        kind = WorkerKind.of(slot.spec, generation=number, is_timed=True)
        super().__init__(slot, settings, turns, unit, log, kind)
        self.entry, self.participant = entry, Participant(self, LONG_STEP_MS, entry.allowance)
        self.participant.has_ended = True  # until it is ready
        log.say(f"starting it again, for set {number} of the rounds")

    def task(self) -> WorkerTask:
        task = replace(super().task(), is_timed=True, is_control=self.entry.is_control)
        if checked := self.entry.checked:
            task.checked = Checked(checked.code, checked.metrics, checked.checksum, checked.padded_lengths)
        return task

    def fill_the_cache(self) -> None:
        if self.entry.checked:
            kept_code.restore(self.entry.checked, self.worker.scratch)

    def settle(self) -> None:
        """Once it is ready, or has ended."""
        if ready := self.worker.next_event():
            self.worker.freeze()
            self.participant = Participant(self, ready["step_ms"], self.entry.allowance)

    @property
    def kept_turns(self) -> list[Turn]:
        """On a host that stays busy, the disturbed ones still tell its step roughly."""
        taken = self.participant
        return taken.turns or taken.disturbed[: taken.planned_turns]

    def stop(self) -> None:
        self.worker.thaw()
        self.worker.order(stop=True, turns=[turn.number for turn in self.kept_turns])

    def finish(self) -> Record:
        record = self.result()
        if not self.slot.spec.is_plain_eager and may_be_timed(record):
            kept_code.keep(self.worker.scratch, self.entry.checked or record)
        return record


def a_few_at_a_time(
    processes: Sequence[TimedProcess], begin: Callable[[TimedProcess], object]
) -> Iterator[TimedProcess]:
    """Gives each once it waits for an order, or has ended."""
    waiting, running = list(processes), list[TimedProcess]()
    while waiting or running:
        while waiting and len(running) < min(len(usable_cores()), MOST_STARTING):
            running.append(waiting.pop(0))
            begin(running[-1])
        for each in [each for each in running if each.worker.attend(0.02)]:
            running.remove(each)
            yield each


def times_of(process: TimedProcess, record: Record, gpu_shared: bool) -> ProcessTimes:
    entry, taken = process.entry, process.participant
    times = ProcessTimes(
        entry.side,
        entry.slot.spec.cell._asdict(),
        entry.slot.spec.fingerprint,
        turns=[turn.row for turn in taken.turns],
        warm_steps=taken.warm_steps,
        retaken=len(taken.disturbed),
        seconds=round(taken.seconds, 3),
        peak_mem_mb=record.metrics.get("peak_mem_mb"),
        shares=shares_of_process(record.shares_by_turn or {}),
        threads=record.threads,
        checksum=record.checksum,
    )
    if not may_be_timed(record):
        word, cause = outcome_of(record)
        return replace(times, withheld=f"ended as {word}: {one_line(cause, 200)}")
    if gpu_shared or not taken.has_enough_turns:
        return replace(times, withheld=GPU_BUSY if gpu_shared else BUSY, busy=True)
    return times


@dataclass
class ProcessSets:
    """Takes sets on one device."""

    settings: Settings
    turns: Turns
    unit: str | None
    job: str

    def together(self, entries: Sequence[Entrant], number: int) -> tuple[RoundSet, list[Record]]:
        """`number` counts these sides' sets from 1. Who starts first alternates with it."""
        processes = [TimedProcess(entry, self.settings, self.turns, self.unit, number) for entry in entries]
        gpu = processes[0].gpu
        gpu_shared = bool(gpu and self.unit and stay_in_use(self.unit))
        host, records = Host(processes), {}
        with ExitStack() as alive:
            with self.turns.between_jobs():
                in_order = processes if number % 2 else processes[::-1]
                for each in a_few_at_a_time(in_order, lambda each: alive.enter_context(each.alive())):
                    each.settle()
            ready = [each.participant for each in processes if each.participant.is_active]
            rounds_s = take_rounds(ready, host) if ready else []
            with self.turns.between_jobs():
                for each in a_few_at_a_time(processes, TimedProcess.stop):
                    records[each] = each.finish()
        conditions = host.conditions | ({"gpu_shared": gpu_shared} if gpu else {})
        for each, record in records.items():
            record.launch.conditions = conditions
            record.notes += [*host.notes, *advice(conditions, each.slot.spec)]
        plain = [times_of(each, records[each], gpu_shared) for each in processes]
        found, host_blocks = estimate(
            [
                (times, [] if times.withheld else each.participant.turns)
                for times, each in zip(plain, processes, strict=True)
            ]
        )
        return RoundSet(self.job, found, True, rounds_s, host_blocks), [records[each] for each in processes]

    def one_at_a_time(self, entries: Sequence[Entrant], number: int) -> tuple[RoundSet, list[Record]]:
        """Whole processes follow each other, so each has the host's drift in its own blocks."""
        found: dict[str, tuple[ProcessTimes, Record]] = {}

        def attempt(entry: Entrant) -> Record:
            taken, (record,) = self.together([entry], number)
            (times,) = taken.processes
            drift = [
                None if own is None else pull
                for own, pull in zip(times.blocks, taken.host_blocks, strict=False)
            ]
            found[entry.side] = replace(times, blocks=drift, by_load=[]), record
            return record

        for entry in entries if number % 2 else entries[::-1]:
            with_retries(partial(attempt, entry))
        processes, records = zip(*(found[entry.side] for entry in entries), strict=True)
        return RoundSet(self.job, list(processes), False, [], [0.0] * BLOCKS), list(records)
