"""One cell, from building its model to the record of its compile, proofs and check."""

from __future__ import annotations

import importlib.metadata
import platform
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from benchgrid.core.devices import OPENING_A_TPU
from benchgrid.core.precisions import PRECISIONS, Precision
from benchgrid.core.record import Record
from benchgrid.core.record_parts import Proof
from benchgrid.core.reference import FALLBACK_TRUTH, ROUNDED_PRODUCTS, ReferenceNote, parts_for, read_note
from benchgrid.core.spec import Spec, includes
from benchgrid.core.text import digest
from benchgrid.core.worker_task import WorkerTask
from benchgrid.worker import internals, reads
from benchgrid.worker.backends.base import backend_class
from benchgrid.worker.channel import Channel
from benchgrid.worker.checks import proofs
from benchgrid.worker.checks.cell_check import CellCheck
from benchgrid.worker.checks.compiled_share import compiled_percent, with_share
from benchgrid.worker.checks.deferred_work import DeferredWork
from benchgrid.worker.checks.dtype_shares import DtypeShares
from benchgrid.worker.checks.evidence import variant_proof
from benchgrid.worker.checks.quality import measure_quality
from benchgrid.worker.checks.step_counts import StepCounts
from benchgrid.worker.checks.tampering import TamperCheck
from benchgrid.worker.checks.trials import Trials
from benchgrid.worker.checks.unreadable import withhold
from benchgrid.worker.cores import confine_to, cores_in_use
from benchgrid.worker.devices import device_of, resident_peak_mb
from benchgrid.worker.dumps import dump_graphs, dump_outputs
from benchgrid.worker.failures import describe_failure
from benchgrid.worker.internals.preloading import toolchain_seconds
from benchgrid.worker.internals.profiler import IN_A_GRAPH, Event, events_of, most_time
from benchgrid.worker.models.build import build_model, checksum
from benchgrid.worker.models.entry_points import find_entry_points
from benchgrid.worker.models.rewrite import rewritten
from benchgrid.worker.models.state import State, undone
from benchgrid.worker.parallel import group
from benchgrid.worker.parallel.data_parallel import DataParallel, Replicated, Sharded
from benchgrid.worker.parallel.spmd import Spmd
from benchgrid.worker.revision import revision_proof
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.shipping.stage import Shipping
from benchgrid.worker.timing import profiling
from benchgrid.worker.timing.peak_memory import PeakMemory
from benchgrid.worker.timing.series import Series
from benchgrid.worker.timing.upkeep import Upkeep
from benchgrid.worker.timing.usage import return_free_memory
from benchgrid.worker.timing.warm_up import compile_seconds, warm_up
from benchgrid.worker.workloads.base import Workload
from benchgrid.worker.workloads.choice import workload_for
from benchgrid.worker.workloads.serving import Serving

VERSIONED = (
    *("torch", "torch_xla", "torchvision", "timm", "transformers", "numpy", "triton", "libtpu"),
    *("torchao", "onnxscript", "onnxruntime", "openvino"),
)
MOVED_IN_ARTIFACT = (
    "its folder has weights that the check moved from a constant initial value: "
    "if the model is trained, give the entry `pretrained: true`"
)


def loaded_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in filter(sys.modules.__contains__, VERSIONED):
        versions[name] = str(
            getattr(sys.modules[name], "__version__", "") or importlib.metadata.version(name)
        )
    return versions


def on_devices(spec: Spec) -> type[Workload] | None:
    if spec.variant.parallel and spec.backend.xla:
        return Spmd
    return {"ddp": Replicated, "fsdp": Sharded}.get(spec.variant.parallel or "")


class Measurement:
    def __init__(self, task: WorkerTask, channel: Channel) -> None:
        spec = task.spec
        self.spec, self.task, self.channel = spec, task, channel
        self.precision = spec.precision_row
        is_yardstick = task.is_control and spec.is_plain_eager  # others are checked against eager
        self.checks_accuracy = includes(spec.measure, "accuracy") and not is_yardstick
        self.check: CellCheck | None = None
        self.metrics: dict[str, Any] = {}
        self.record = Record("ok", metrics=self.metrics)
        self.events: list[Event] | None = None
        self.marked_events: list[Event] | None = None
        """The same, with a mark around each of the backend's graphs."""
        self.result: Any = None
        self.idle: bool | None = None

        if spec.device_row.is_tpu:
            channel.enter(OPENING_A_TPU)
        self.device = device_of(spec)
        self.device.kind()  # XLA opens it only when it is asked something
        if self.precision.dtype:
            self.device.use_arithmetic(spec.precision)
        channel.enter("building the model")
        built = build_model(spec)
        self.record.checksum = checksum(built)
        self.moved = built.moved
        self.deferred = DeferredWork()
        self.tampering = TamperCheck(task.reference, parts_for(spec.reference_precisions))
        if spec.variant.rewrite:
            channel.enter("rewriting the model")
            built = rewritten(built, spec, self.device, channel)
        self.rewrite_s = built.rewrite_s
        built = built._replace(edges=task.checked.padded_lengths if task.checked else None)
        seed_everything(spec.seed)  # as in the reference, for a transform that draws numbers
        self.workload = (on_devices(spec) or workload_for)(spec, built, self.precision, self.device)
        self.batches = len(self.workload.batches)
        if spec.cell.device == "cuda":
            self.metrics["cudnn_benchmark"] = torch.backends.cudnn.benchmark
        self.peak = PeakMemory(self.device)
        self.backend = backend_class(spec)(spec, channel.scratch)
        self.shipping = Shipping(task, channel, self.workload, self.backend)
        if self.moved and self.shipping.is_wanted:
            self.record.notes.append(MOVED_IN_ARTIFACT)

    def run(self) -> Record:
        return_free_memory()
        self.warm_up()
        self.record.code = {kind: list(map(digest, texts)) for kind, texts in self.backend.code().items()}
        if isinstance(self.workload, Serving):
            self.cover_the_traffic(self.workload)
        self.all_cores = sorted(cores_in_use())
        confine_to(self.task.cores)  # only now, so that cells can prepare side by side on other cores
        upkeep = self.upkeep
        if includes(self.spec.measure, "accuracy"):
            self.begin_the_series()
        compiles, totals = upkeep.compile_count(), upkeep.running_totals()
        steps = self.batches * (self.take_steady_steps() or 1)
        compiles = upkeep.compile_count() - compiles
        per_step = {name: (n - totals.get(name, 0)) / steps for name, n in upkeep.running_totals().items()}
        self.backend.describe(self.record, per_step)
        self.channel.enter("checking")
        found = self.examine(compiles)
        record = self.final_record({**found, **proofs.of_all_ranks(self.prove_fair_play())})
        self.shipping.after_the_check(record)
        record.notes += self.shipping.notes
        return record

    def cover_the_traffic(self, workload: Serving) -> None:
        """Compiles what its other requests need, which counts as the timed ones' compiles do."""
        self.record.padded_lengths, self.metrics["padding_share"] = workload.edges, workload.padding_share()
        if self.task.is_timed:
            return
        self.record.notes += workload.notes()
        for batch in workload.batches_for_other_shapes() if self.spec.backend.compiles else []:
            compiles, start = self.backend.compile_count(), self.channel.clock()
            workload.run(batch)
            if self.backend.compile_count() > compiles and self.metrics.get("compile_s"):
                for metric in ("compile_s", "recompile_s"):
                    self.metrics[metric] = (self.metrics[metric] or 0) + self.channel.clock() - start

    def begin_the_series(self) -> None:
        spec, state = self.spec, self.upkeep.state
        notes = {part: read_note(self.task.reference, part) for part in parts_for([spec.precision])}
        note = notes[spec.precision] or ReferenceNote()
        # Only the draws that fp64 has too can be judged.
        draws = (
            each.draws if each.drawn == note.drawn else 0 for each in notes.values() if each and each.draws
        )
        note = replace(note, draws=min(note.draws, *draws) if note.draws else 0)
        if self.workload.counterparts and self.workload.training:
            self.workload.counterparts.leave_out_replaced(self.workload.module, self.forward_in_eager)
        self.upkeep.before_step()  # warm-up may have ended within a list of inputs
        self.record.process_peak_mb = resident_peak_mb()
        with self.peak.paused():
            state.keep_as_settled()
            trials = Trials(state, spec.seed, note.unseen)
            self.series = Series(
                self.upkeep, trials, note, self.peak, self.deferred if self.checks_accuracy else None
            )

    def forward_in_eager(self) -> None:
        with self.backend.in_eager(), undone(self.workload, self.channel.scratch):
            self.workload.run_without_training()

    def prove_fair_play(self) -> dict[str, Proof]:
        """Last, since the backend's code runs until the end of the check."""
        found = {"harness": self.tampering.proof()}
        if self.spec.revision:
            found["revision"] = revision_proof(self.spec.revision)
        if self.check and not self.check.eager.failure:
            found["finished"] = self.deferred.proof(self.check.eager.note.subclasses)
        return found

    def take_steady_steps(self) -> int:
        """Returns how many."""
        if self.spec.measure == "time":
            self.channel.ask("compiled")  # so that the launcher knows the host's load until now
            # By this the timed processes are fitted into the device, and they replace it with their own.
            self.metrics["peak_mem_mb"] = self.peak.mb
        if self.backend.counts_per_step:
            self.upkeep.before_step()
            self.workload.step()
        return 1

    def examine(self, compiles: int) -> dict[str, Proof]:
        """`compiles` is how many there were in the steady steps."""
        self.check_step(self.observed_step)
        precision, flops = self.count_work()
        found = self.prove(compiles, precision, flops)
        self.dump_and_profile()
        confine_to(self.all_cores)  # or cells that check side by side would share theirs
        if self.check and found["weights"].holds:  # or the answers are to another question
            self.judge(self.check)
        return found

    def start_toolchain(self) -> None:
        self.backend.start_toolchain(self.device)

    def warm_up(self) -> None:
        if self.backend.takes_over_calls:
            find_entry_points(self.workload, self.channel.scratch)
        self.shipping.before_compiling()
        self.channel.enter("starting the toolchain")
        start = self.channel.clock()
        self.start_toolchain()
        self.backend.attach(self.workload)
        self.metrics["startup_s"] = self.channel.clock() - start + sum(toolchain_seconds)
        self.channel.enter("warming up")
        if self.spec.measure == "time":
            # Already now, or Dynamo would guard on the stand-ins. The reference sees what a step reads.
            reads.READS.stop()
        state = State(self.workload, self.channel.scratch / "state", includes(self.spec.measure, "accuracy"))
        upkeep = self.upkeep = Upkeep(state, self.backend)
        next_batch = self.workload.one_by_one().__next__
        steps = self.record.warm_up = warm_up(
            next_batch,
            upkeep.compile_count,
            self.channel.clock,
            self.batches,
            return_free_memory,
            upkeep.after_warm_up_step,
            first_compiles=bool(self.spec.variant.rewrite),
        )
        if self.spec.measure == "time" and not steps[-1].compiled:
            self.metrics["compile_s"] = self.rewrite_s + (compile_seconds(steps) or 0) or None
            self.metrics["recompile_s"] = compile_seconds(steps[1:])

    def plain_step(self) -> Any:
        self.result = self.workload.step()
        self.deferred.look_at(self.result)
        self.idle = self.device.is_idle(self.result)
        return self.result

    def observed_step(self) -> Any:
        if not self.backend.profiles_checked_step:
            return self.plain_step()
        in_detail = self.backend.runs_torch_operators
        profile = torch.autograd.profiler.profile(record_shapes=in_detail, profile_memory=in_detail)
        with self.backend.marking_graphs(), profile:
            self.plain_step()
        self.marked_events = events_of(profile)
        self.events = self.marked_events and [each for each in self.marked_events if each.name != IN_A_GRAPH]
        # Elsewhere these times are launches.
        if self.spec.cell.device == "cpu" and self.backend.runs_torch_operators:
            self.record.top_operators = most_time(self.events or [])
        return self.result

    def check_step(self, step: Callable[[], Any]) -> None:
        """One more step, from the initial state if its answers are checked."""
        if self.checks_accuracy:
            self.tampering.look_at_the_reference()  # before a file that was damaged is removed
            is_last = self.task.is_timed or self.spec.measure != "time"
            self.check = CellCheck(self.spec, self.task.reference, self.series, is_last)
            self.check.first_step(step)
        else:
            self.upkeep.before_step()
            step()

    def count_work(self) -> tuple[Proof, int]:
        """Returns the proof of its precision, and its FLOPs where they are known."""
        dtypes = self.backend.dtype_shares(self.device, self.events)
        counts = self.backend.step_counts(self.events, self.metrics)
        eager_flops = self.check.reference_flops if self.check else 0
        flops = eager_flops or counts.flops_per_step or 0
        is_hidden = self.backend.hides_its_work(dtypes, counts.flops_per_step, eager_flops)
        if is_hidden:
            dtypes, counts = DtypeShares(None), StepCounts()
        self.record.dtype_shares = dtypes.shares
        self.metrics["dtype_seen"] = next(iter(dtypes.shares or {}), None)
        self.metrics.update(
            {name: n // self.batches for name, n in counts._asdict().items() if n is not None}
        )
        if dtypes.unraised:
            self.metrics["unraised_share"] = dtypes.unraised
            self.record.notes.append(
                f"{dtypes.unraised:.0%} of the work is in operators that a TPU cannot raise to fp32 "
                "(einsum, transposed convolution, convolution backward): they round to bf16, and the "
                "accuracy check allows for that"
            )
        return proofs.precision_proof(dtypes.shares, self.precision.expect, is_hidden), flops

    def rules(self, check: CellCheck, metrics: dict[str, Any]) -> tuple[Precision, Precision]:
        """What its answers are allowed: without a quality, and with one to say what a transform costs."""
        rule = self.precision
        if self.spec.precision == "native":  # allowed what the arithmetic that it chose for itself is allowed
            rule = PRECISIONS.get(metrics.get("dtype_seen") or "native", rule)
        # A TPU rounds every product's inputs at `native`, whatever their share of the work.
        if metrics.get("unraised_share") or (self.spec.precision == "native" and self.spec.device_row.is_tpu):
            rule = PRECISIONS[ROUNDED_PRODUCTS]
            check.allow_for_rounded_products()
        return rule, replace(
            rule, eager_multiple=rule.eager_multiple or PRECISIONS[FALLBACK_TRUTH].eager_multiple
        )

    def judge(self, check: CellCheck) -> None:
        self.channel.enter("checking")
        rule, lenient = self.rules(check, self.metrics)
        self.record.accuracy = check.verdict(lenient if self.spec.quality else rule)
        if self.spec.quality and not self.task.is_control and not self.rate_quality() and lenient != rule:
            self.record.accuracy = check.verdict(rule)
        self.record.notes += dict.fromkeys(check.notes)

    def rate_quality(self) -> bool:
        self.channel.enter("measuring quality")
        self.series.trials.start_own()
        try:
            self.metrics["quality"], notes = measure_quality(self.spec, self.workload)
        except Exception as error:
            traceback.print_exc()
            notes = [f"its quality could not be measured: {describe_failure(error).reason}"]
        self.record.notes += notes
        return "quality" in self.metrics

    def prove(self, compiles: int, precision: Proof, flops: int) -> dict[str, Proof]:
        reference_checksum = self.check.eager.note.checksum if self.check else None
        counters = self.backend.counters()
        found = {
            "backend": self.backend.proof(self.metrics, self.events),
            "device": proofs.device_proof(self.workload, self.spec.cell.device, self.result),
            "steady_state": proofs.steady_proof(self.record.warm_up, compiles, self.idle),
            "precision": precision,
            "cores": proofs.cores_proof(self.task.cores, self.spec.sets_threads),
            "weights": proofs.weights_proof(self.record.checksum, reference_checksum, self.moved),
        }
        eager = self.check.parts[FALLBACK_TRUTH] if self.check else None
        if eager and not eager.failure and self.spec.measure == "time":
            found["same_work"] = proofs.same_work_proof(eager.note.changing_work)
        if bits := self.spec.weight_bits:
            stored = self.backend.quantised_weights(self.workload.module, bits)
            found["quantised"] = proofs.quantised_proof(self.workload.module, stored, bits)
        if isinstance(self.workload, (DataParallel, Spmd)):
            collectives = self.backend.collectives(self.events)
            found["parallel"] = self.workload.proof(collectives, self.task.cores)
            steps = 1 if self.spec.backend.xla else self.batches
            self.metrics["collectives_per_step"] = None if collectives is None else len(collectives) // steps
        if "outputs" in self.spec.extras:  # before another step can overwrite them
            dump_outputs(self.result, self.task.dumps)
        if self.backend.takes_over_calls and all(group.of_all(found["backend"].holds)):
            found["backend"] = with_share(found["backend"], self.compiled_share(flops))
        if evidence := variant_proof(self.workload, self.backend, self.metrics, counters):
            found["variant"] = replace(evidence, seen=f"{self.spec.cell.variant}: {evidence.seen}")
        return proofs.of_all_ranks(found)

    def compiled_share(self, flops: int) -> int | None:
        self.upkeep.before_step()
        percent = compiled_percent(
            self.workload, self.backend, self.marked_events, flops, self.channel.scratch
        )
        if percent is not None and percent < 100:
            self.record.notes.append(
                f"partly compiled: its backend ran {percent}% of the model's work, and eager the rest"
            )
        return percent

    def dump_and_profile(self) -> None:
        folder = self.task.dumps
        dump_graphs(self.backend, self.spec.extras, folder)
        if "profile" in self.spec.extras:
            self.channel.enter("profiling")
            profile = profiling.profile(self.upkeep, self.record.warm_up[-1].seconds, folder)
            self.metrics.update(profile.pop("metrics"))
            self.record.profile = profile

    def final_record(self, found: dict[str, Proof]) -> Record:
        withhold(internals.unavailable, found, self.metrics)
        broken = [proof.seen for proof in found.values() if proof.holds is False]
        self.record.notes += [f"not proven: {proof.seen}" for proof in found.values() if proof.holds is None]
        self.record.notes += self.backend.notes
        if internals.unavailable:
            self.record.notes.append(
                f"this torch lacks what {', '.join(sorted(internals.unavailable))} reads"
            )
        return replace(
            self.record,
            status="invalid" if broken else "ok",
            reason="; ".join(broken),
            proofs=found,
            batches=self.batches,
            hardware=self.device.name(),
            process_peak_mb=max(self.record.process_peak_mb or 0, resident_peak_mb()),
            threads=torch.get_num_threads(),
            versions=loaded_versions(),
        )
