"""Times a cell in turns with its control, a second process in which the cell's backend never runs."""

import shutil
from contextlib import ExitStack
from dataclasses import replace

from benchgrid.core.record import Record, outcome_word, times_count
from benchgrid.core.record_parts import Pairing
from benchgrid.core.text import one_line
from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.intervals import load_t_quantile
from benchgrid.launch.rounds import Rounds, time_against_control

NO_MEMORY = "there is too little memory for its control beside it"
BUSY = "other work kept disturbing its turns: stop that work, and type the same command again"
GPU_BUSY = "another process was using its GPU: stop that, and type the same command again"


class Control(ExitStack):
    """A context in which the control's process may live. With an `obstacle` it never starts."""

    def __init__(self, cell: CellProcess, obstacle: str = "") -> None:
        super().__init__()
        self.cell, self.spec, self.obstacle = cell, cell.slot.spec.control, obstacle
        self.process: CellProcess | None = None
        self.rounds: Rounds | None = None
        self.failure: Record | None = None
        if self.spec and self.spec.device_row.is_tpu:
            self.obstacle = "a TPU serves one process at a time"
        elif self.spec and not shutil.which(self.spec.python):
            self.obstacle = f"its control's env, {self.spec.cell.env}, has no Python here"

    def _start(self) -> CellProcess:
        assert self.spec
        cell, slot = self.cell, self.cell.slot._replace(spec=replace(self.spec, extras=[]))
        self.process = CellProcess(
            slot,
            cell.settings,
            cell.worker.turns,
            cell.unit,
            control_of=cell,
            may_fork=cell.may_fork,
            watched=cell.worker.watched,
        )
        self.enter_context(self.process.alive(check_gpu=False))
        return self.process

    def build_beside_the_cell(self) -> None:
        if self.spec and not self.obstacle and self.cell.fits_beside(self.spec):
            control = self._start()
            load_t_quantile()  # while the launcher would only wait
            self.cell.build_beside(control)

    def _alive(self) -> CellProcess | None:
        if not self.process and not self.cell.leaves_room_for_another():
            self.obstacle = NO_MEMORY
            return None
        self.cell.worker.freeze()
        return self.process or self._start()

    def _take_turns(self, control: CellProcess) -> Rounds | None:
        """None if either process has ended."""
        # Beside another cell, eager's spinning threads would take many times as long to warm up.
        warms_up_alone = not control.slot.spec.backend.compiles
        if not (control.build() if warms_up_alone else control.prepare()):
            return None
        control.worker.freeze()
        load_t_quantile()  # now, or the import would fall between two rounds
        with self.cell.timed_stretch(control):
            if warms_up_alone and not control.prepare():
                return None
            control.worker.freeze()
            return time_against_control(self.cell, control)

    def time_the_cell(self) -> None:
        """In turns if that can be, and else alone."""
        cell = self.cell
        if self.spec and not self.obstacle and (control := self._alive()):
            self.rounds = self._take_turns(control)
            control.worker.thaw()
            control.worker.order(stop=True)  # its checks then run beside the cell's
            cell.worker.dispensable = control.worker
            if self.rounds and not self.rounds.too_disturbed:
                cell.paired, cell.samples_ms = True, cell.samples_ms + self.rounds.samples_ms
            elif not self.rounds:
                self.failure = control.finish()
        if not (self.rounds or cell.samples_ms):
            cell.time_alone()

    def add_to(self, record: Record) -> Record:
        if self.spec and record.finished and record.samples_ms:
            record.pairing = self._pairing(record, Pairing(self.spec.cell._asdict(), self.spec.fingerprint))
        return record

    def _pairing(self, record: Record, pairing: Pairing) -> Pairing:
        if self.obstacle or not self.process:
            return replace(pairing, unpaired=self.obstacle)
        control = self.failure or self.process.finish()
        self.cell.met_the_watcher |= self.process.met_the_watcher
        if (
            record.dependencies
            and control.dependencies
            and pairing.cell["env"] == self.cell.slot.spec.cell.env
        ):
            record.dependencies.include(control.dependencies)
        if control.status == "oom":
            return replace(pairing, unpaired=NO_MEMORY)
        if self.rounds and self.rounds.too_disturbed:  # the control may not have had a single turn
            return replace(pairing, retaken=self.rounds.retaken, withheld=BUSY, busy=True)
        if not (times_count(control) and self.rounds):
            word = outcome_word(control.status, control.accuracy.verdict if control.accuracy else None)
            cause = control.reason or (control.accuracy.reason if control.accuracy else "")
            why = f"its control ended as {word}: {one_line(cause, 200)}"
            return replace(pairing, withheld=why) if control.finished else replace(pairing, unpaired=why)
        pairing = replace(
            pairing,
            proofs={name: proof.seen for name, proof in control.proofs.items()},
            page_faults=control.metrics.get("page_faults_per_step"),
            rounds=self.rounds.to_json(),
            retaken=self.rounds.retaken,
        )
        if control.threads != record.threads:
            return replace(pairing, withheld=f"thread counts differ ({record.threads} and {control.threads})")
        is_twin = pairing.cell["backend"] != self.cell.slot.spec.cell.backend
        if is_twin and control.checksum != record.checksum:
            return replace(pairing, withheld="weights or inputs differ from its control's")
        if self.cell.conditions.get("gpu_shared"):  # which no count of our own threads' waiting shows
            return replace(pairing, withheld=GPU_BUSY, busy=True)
        return replace(pairing, speedup=list(self.rounds.speedup()))
