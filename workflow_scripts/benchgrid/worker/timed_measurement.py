"""A cell that is started again, from what its checked process compiled, to take turns."""

from __future__ import annotations

import contextlib
import gc

from benchgrid.core.record_parts import Proof
from benchgrid.core.reference import FALLBACK_TRUTH, read_note
from benchgrid.core.worker_task import WorkerTask
from benchgrid.worker.channel import Channel
from benchgrid.worker.checks import proofs
from benchgrid.worker.cores import confine_to, without_spinning
from benchgrid.worker.measure import Measurement
from benchgrid.worker.parallel import group
from benchgrid.worker.timing.device_clock import device_step_ms
from benchgrid.worker.timing.roofline import least_ms
from benchgrid.worker.timing.timer import Timer
from benchgrid.worker.timing.usage import return_free_memory

SAME_CODE = "its timed processes had the checked one's graphs, weights and answers"
CHECKED_ITSELF = "a timed process had other graphs than the checked one, and so was checked in full itself"


class TimedMeasurement(Measurement):
    """Some of its timed steps are checked. If its graphs are not the checked ones, it also has all trials."""

    def __init__(self, task: WorkerTask, channel: Channel) -> None:
        self._starting = contextlib.ExitStack()
        self._starting.enter_context(without_spinning())  # several start side by side
        self._peak_of_a_step_mb: float | None = None
        super().__init__(task, channel)

    def start_toolchain(self) -> None:
        """Its compile time is not asked for, so no toy need be compiled first."""
        if self.task.checked:
            self.backend.set_up(self.device)
        else:
            super().start_toolchain()

    def warm_up(self) -> None:
        super().warm_up()
        if self.spec.backend.xla and self.spec.cell.device == "cpu" and not self.record.warm_up[-1].compiled:
            # XLA's steps all need the same buffers, but over many steps its heap grows by chance.
            gc.collect()
            return_free_memory()
            self.peak.reset()
            self.upkeep.before_step()
            self.workload.step()
            self._peak_of_a_step_mb = self.peak.mb

    def take_steady_steps(self) -> int:
        self._starting.close()
        if self.record.warm_up[-1].compiled:
            return 0
        gc.collect()
        gc.freeze()  # a collection inside a step would walk all that the compiler left behind
        self.peak.reset()
        timer = Timer(self.series, self.spec, self.task.cores)
        self.channel.enter("being timed")
        warm_step_ms = 1000 * min(step.seconds for step in self.record.warm_up if not step.compiled)
        timer.serve(self.channel, warm_step_ms, self.measure_once_alone)
        peaks_mb = group.of_all(self._peak_of_a_step_mb or self.peak.mb)
        self.metrics["peak_mem_mb"] = max(peaks_mb, key=lambda mb: mb or 0)
        timer.describe(self.record)
        if self.spec.device_row.is_tpu and self.metrics["peak_mem_mb"]:
            self.record.notes.append("peak_mem_mb leaves out the compiled program's scratch memory")
        return timer.steps_taken

    def measure_once_alone(self) -> None:
        self.metrics["device_step_ms"] = device_step_ms(self.upkeep)
        self.find_the_least_time()

    def find_the_least_time(self) -> None:
        eager = read_note(self.task.reference, FALLBACK_TRUTH)
        if self.task.checked and eager and eager.failure is None and self.spec.variant.devices == 1:
            arithmetic = self.task.checked.metrics.get("dtype_seen") or self.precision.expect
            # A probe may be disturbed or find no room, which is no fault of the cell.
            with self.peak.paused(), self.upkeep.uncounted(), contextlib.suppress(RuntimeError):
                flops = eager.flops / self.batches
                self.metrics["least_ms"] = least_ms(self.workload, flops, arithmetic, self.spec.weight_bits)

    def prove_fair_play(self) -> dict[str, Proof]:
        found, accuracy = super().prove_fair_play(), self.record.accuracy
        if not self.spec.is_plain_eager and self.check and accuracy and accuracy.verdict == "pass":
            rule, _ = self.rules(self.check, self.task.checked.metrics if self.task.checked else self.metrics)
            found["fresh_inputs"] = self.check.fresh_inputs_proof(rule)
        return found

    def examine(self, compiles: int) -> dict[str, Proof]:
        checked, code = self.task.checked, self.record.code
        if not (checked and checked.code and code):
            return super().examine(compiles)
        if not group.of_first(proofs.is_same_code(code, checked.code)):
            return {**super().examine(compiles), "timed_code": Proof(True, CHECKED_ITSELF)}
        self.check_step(self.plain_step)
        found = {
            "device": proofs.device_proof(self.workload, self.spec.cell.device, self.result),
            "steady_state": proofs.steady_proof(self.record.warm_up, compiles, self.idle),
            "cores": proofs.cores_proof(self.task.cores, self.spec.sets_threads),
            "weights": proofs.weights_proof(self.record.checksum, checked.checksum, self.moved),
            "timed_code": Proof(True, SAME_CODE),
        }
        confine_to(self.all_cores)
        if self.check and found["weights"].holds:
            rule, lenient = self.rules(self.check, checked.metrics)
            is_lenient = self.spec.quality and (self.task.is_control or "quality" in checked.metrics)
            self.record.accuracy = self.check.brief_verdict(lenient if is_lenient else rule)
        return proofs.of_all_ranks(found)
