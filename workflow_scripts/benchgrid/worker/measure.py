"""One cell, from building its model to its record."""

from __future__ import annotations

import gc
import importlib.metadata
import platform
import sys
from dataclasses import replace
from typing import Any

import torch

from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.record import Record
from benchgrid.core.record_parts import Proof
from benchgrid.core.reference import parts_for
from benchgrid.core.spec import includes
from benchgrid.core.worker_task import WorkerTask
from benchgrid.worker import internals
from benchgrid.worker.backends.families import backend_of
from benchgrid.worker.channel import Channel
from benchgrid.worker.checks import proofs
from benchgrid.worker.checks.accuracy import judge
from benchgrid.worker.checks.answers import Answers, load_part, take_answers
from benchgrid.worker.checks.evidence import variant_proof
from benchgrid.worker.cores import confine_to
from benchgrid.worker.devices import device_of, resident_peak_mb
from benchgrid.worker.dumps import dump_graphs, dump_outputs
from benchgrid.worker.internals.profiler import Event, events_of, most_time
from benchgrid.worker.models.build import build_model, checksum
from benchgrid.worker.models.checkout_workload import workload_for
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.timing import profiling
from benchgrid.worker.timing.timer import Timer
from benchgrid.worker.timing.usage import return_free_memory
from benchgrid.worker.timing.warm_up import compile_seconds, warm_up

VERSIONED = ("torch", "torch_xla", "torchvision", "timm", "transformers", "numpy", "triton", "libtpu")


def loaded_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in filter(sys.modules.__contains__, VERSIONED):
        versions[name] = str(
            getattr(sys.modules[name], "__version__", "") or importlib.metadata.version(name)
        )
    return versions


class Measurement:
    def __init__(self, task: WorkerTask, channel: Channel) -> None:
        spec = task.spec
        self.spec, self.task, self.channel = spec, task, channel
        self.precision = spec.precision_row
        self.checks_accuracy = includes(spec.measure, "accuracy")
        if task.is_control and not (spec.backend.compiler or spec.backend.xla):
            self.checks_accuracy = False  # eager is what others are checked against
        self.state = channel.scratch / "state.pt"
        self.metrics: dict[str, Any] = {}
        self.record = Record("ok", metrics=self.metrics)
        self.events: list[Event] | None = None
        self.result: Any = None
        self.idle: bool | None = None
        self.process_peak_mb = 0.0
        self.steps_taken = 0

        self.device = device_of(spec)
        if self.precision.dtype:
            self.device.use_arithmetic(spec.precision)
        channel.enter("building the model")
        built = build_model(spec)
        self.record.checksum = self.checksum = checksum(built)
        seed_everything(spec.seed)  # as in the reference, for a transform that draws numbers
        self.workload = workload_for(spec, built, self.precision, self.device)
        self.batches = len(self.workload.batches)
        self.backend = backend_of(spec, channel.scratch)

    def run(self) -> Record:
        if self.checks_accuracy:
            self.workload.save_state(self.state)
        return_free_memory()
        self.channel.ask("built")  # a control is built beside its cell, and must be idle while that compiles
        self.warm_up()
        confine_to(self.task.cores)  # only now, so that cells can prepare side by side on other cores
        compiles, totals = self.backend.compile_count(), self.backend.running_totals()
        if self.spec.measure == "time" and not self.warm_up_steps[-1].compiled:
            self.time()
        elif self.backend.counts_per_step:
            self.workload.step()
        compiles = self.backend.compile_count() - compiles
        steps = self.batches * (self.steps_taken or 1)
        per_step = {
            name: (n - totals.get(name, 0)) / steps for name, n in self.backend.running_totals().items()
        }
        self.backend.describe(self.record, per_step)

        self.channel.enter("checking")
        answers = self.check_step()
        self.count_work()
        found = self.prove(compiles, self.judge(answers))
        self.dump_and_profile()
        return self.final_record(found)

    def warm_up(self) -> None:
        self.channel.enter("starting the toolchain")
        start = self.channel.clock()
        self.backend.start_toolchain(self.device)
        self.backend.attach(self.workload)
        self.metrics["startup_s"] = self.channel.clock() - start
        self.channel.enter("warming up")
        next_batch = self.workload.one_by_one().__next__
        self.warm_up_steps = warm_up(
            next_batch, self.backend.compile_count, self.channel.clock, self.batches, return_free_memory
        )
        self.record.warm_up = self.warm_up_steps

    def time(self) -> None:
        gc.collect()
        gc.freeze()  # a collection inside a step would walk all that the compiler left behind
        self.process_peak_mb = resident_peak_mb()
        self.device.reset_peak_memory()
        timer = Timer(self.workload.step, self.batches, self.spec, self.task.cores)
        warm_s = min(step.seconds for step in self.warm_up_steps if not step.compiled)
        samples = self.record.samples_ms = timer.serve(self.channel, 1000 * warm_s)
        self.steps_taken = timer.steps_taken
        self.metrics["peak_mem_mb"] = self.device.peak_memory_mb()
        self.metrics["compile_s"] = compile_seconds(self.warm_up_steps, samples)
        self.metrics["recompile_s"] = compile_seconds(self.warm_up_steps[1:], samples)
        timer.describe(self.record)

    def observed_step(self) -> Any:
        if not self.backend.profiles_checked_step:
            self.result = self.workload.step()
            self.idle = self.device.is_idle(self.result)
            return self.result
        in_detail = self.backend.runs_torch_operators
        with torch.autograd.profiler.profile(record_shapes=in_detail, profile_memory=in_detail) as profile:
            self.result = self.workload.step()
            self.idle = self.device.is_idle(self.result)
        self.events = events_of(profile)
        # Elsewhere these times are launches.
        if self.spec.cell.device == "cpu" and self.backend.runs_torch_operators:
            self.record.top_operators = most_time(self.events or [])
        return self.result

    def check_step(self) -> Answers:
        """One more step of the code that was timed, from the initial state, with every proof watching."""
        if not self.checks_accuracy:
            self.observed_step()
            return {}
        self.workload.restore_state(self.state)
        seed_everything(self.spec.seed)
        return take_answers(self.workload, self.observed_step)

    def count_work(self) -> None:
        self.dtypes = self.backend.dtype_shares(self.device, self.events)
        self.record.dtype_shares, self.metrics["dtype_seen"] = self.dtypes.shares, self.dtypes.dtype_seen
        counts = self.backend.step_counts(self.events, self.metrics)._asdict()
        self.metrics.update({name: n // self.batches for name, n in counts.items() if n is not None})
        if self.dtypes.unraised:
            self.record.notes.append(
                f"{self.dtypes.unraised:.0%} of the work is in operators that a TPU cannot raise to fp32 "
                "(einsum, convolution backward): they round to bf16, and the accuracy check allows for that"
            )

    def judge(self, answers: Answers) -> str | None:
        """Adds the accuracy to the record, and returns the checksum of the reference's weights."""
        if not self.checks_accuracy:
            return None
        name = self.spec.precision
        parts = {part: load_part(self.task.reference, part) for part in parts_for([name])}
        rule = self.precision
        if name == "native":  # allowed what the arithmetic that it chose for itself is allowed
            rule = PRECISIONS.get(self.dtypes.dtype_seen or name, rule)
        if self.dtypes.unraised:
            rule = PRECISIONS["bf16"]
        if (tolerance := self.spec.model["tolerance"]) is not None:
            rule = replace(rule, tolerance=tolerance)
        self.record.accuracy, notes = judge(answers, parts, name, rule)
        self.record.notes += notes
        return parts[name].note.checksum

    def prove(self, compiles: int, reference_checksum: str | None) -> dict[str, Proof]:
        counters = self.backend.counters()
        found = {
            "backend": self.backend.proof(self.metrics, self.events),
            "device": proofs.device_proof(self.workload, self.spec.cell.device, self.result),
            "steady_state": proofs.steady_proof(self.warm_up_steps, compiles, self.idle),
            "precision": proofs.precision_proof(self.dtypes.shares, self.precision.expect),
            "cores": proofs.cores_proof(self.task.cores, self.spec.sets_threads),
            "weights": proofs.weights_proof(self.checksum, reference_checksum),
        }
        if "outputs" in self.spec.extras:  # before another step can overwrite them
            dump_outputs(self.result, self.task.dumps)
        if evidence := variant_proof(self.workload, self.backend, self.metrics, counters):
            found["variant"] = replace(evidence, seen=f"{self.spec.cell.variant}: {evidence.seen}")
        return found

    def dump_and_profile(self) -> None:
        folder = self.task.dumps
        dump_graphs(self.backend, self.spec.extras, folder)
        if "profile" in self.spec.extras:
            self.channel.enter("profiling")
            profile = profiling.profile(self.workload, self.backend, self.warm_up_steps[-1].seconds, folder)
            self.metrics.update(profile.pop("metrics"))
            self.record.profile = profile

    def final_record(self, found: dict[str, Proof]) -> Record:
        broken = [proof.seen for proof in found.values() if proof.holds is False]
        self.record.notes += [f"not proven: {proof.seen}" for proof in found.values() if proof.holds is None]
        self.record.notes += self.backend.notes
        if internals.unavailable:
            self.record.notes.append(
                f"this torch lacks what {', '.join(sorted(internals.unavailable))} reads"
            )
        if not found["weights"].holds:
            self.record.accuracy = None  # the answers were to another question
        return replace(
            self.record,
            status="invalid" if broken else "ok",
            reason="; ".join(broken),
            proofs=found,
            batches=self.batches,
            hardware=self.device.name(),
            process_peak_mb=max(self.process_peak_mb, resident_peak_mb()),
            threads=torch.get_num_threads(),
            versions=loaded_versions(),
        )
