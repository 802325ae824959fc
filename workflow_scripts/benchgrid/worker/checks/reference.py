"""Computes eager's answers, in a process that no compiler has touched."""

from __future__ import annotations

import contextlib
import copy
import gc
import traceback
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import torch
from torch.nn.parameter import is_lazy

from benchgrid.core.precisions import FP64, PRECISIONS, Precision
from benchgrid.core.record import Record
from benchgrid.core.reference import FALLBACK_TRUTH, TRUTH, ReferenceNote, is_truth, read_note, write_note
from benchgrid.core.spec import Spec
from benchgrid.worker.channel import Channel
from benchgrid.worker.checks.answers import Answers, save_part
from benchgrid.worker.checks.common_terms import terms_of
from benchgrid.worker.checks.eager_trials import Attempts, EagerTrials
from benchgrid.worker.devices import open_device
from benchgrid.worker.failures import describe_failure
from benchgrid.worker.models.build import LIBRARIES, build_model, checksum
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.state import State
from benchgrid.worker.parallel.shares import SharesInTurn
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.workloads.choice import workload_for

# The spare copy must fit in the margin of a reference's memory.
MOST_COPIED_WEIGHTS = 300_000_000


class Builder:
    """Drawing weights takes longer than a step, so a library's model is built once and copied."""

    def __init__(self, spec: Spec, uses: int) -> None:
        self.spec, self._uses = spec, uses
        self._kept: tuple[Built, str] | None = None
        # Other code may depend on the precision, or keep state that a copy would miss.
        self._copies = any(map(spec.model.get, LIBRARIES)) and not spec.model.get("trust_remote_code")

    def __call__(self) -> tuple[Built, str]:
        """The model, and its checksum."""
        if self._kept is None:
            built = build_model(self.spec)
            if not self._copies or weights_in(built.module) > MOST_COPIED_WEIGHTS:
                return built, checksum(built)
            self._kept = built, checksum(built)
        self._uses -= 1
        if self._uses > 0:
            with contextlib.suppress(Exception):  # weight_norm, for one, leaves tensors that cannot be copied
                return copy.deepcopy(self._kept)
        made, self._kept, self._copies = self._kept, None, False
        return made


def weights_in(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters() if not is_lazy(weight))


def precision_of(spec: Spec, part: str) -> Precision:
    if not is_truth(part):
        return spec.precision_row if part == spec.precision else PRECISIONS[part]
    rounded = part.removesuffix(TRUTH).rstrip(".")
    return replace(FP64, transform=precision_of(spec, rounded).transform) if rounded else FP64


def compute_part(
    spec: Spec, folder: Path, part: str, build: Builder, attempts: Attempts
) -> tuple[Answers, ReferenceNote]:
    fp32 = read_note(folder, FALLBACK_TRUTH) or ReferenceNote(failure="it was not computed")
    if is_truth(part):
        check_room_for_truth(spec, fp32.weights)
    lead = fp32 if fp32.failure is None and part != FALLBACK_TRUTH else None
    device = open_device(spec.reference_device)
    if part != "native":
        device.use_arithmetic(part)
    built, built_checksum = build()
    precision = precision_of(spec, part)
    seed_everything(spec.seed)
    workload = (SharesInTurn if spec.ranks > 1 else workload_for)(
        spec, built._replace(only_rounded=True), precision, device
    )
    weights = weights_in(workload.module)
    terms = list(terms_of(workload)) if part == FALLBACK_TRUTH and spec.model.get("factory") else None
    state = State(workload, attempts.channel.scratch / "state")
    trials = EagerTrials(state, spec, part, precision.tolerance, lead, attempts)
    answers, note = trials.run(), trials.note
    trials.trials.return_to_own_inputs()  # a factory may hand the same tensors to the next part
    return answers, replace(note, checksum=built_checksum, weights=weights, terms=terms)


def check_room_for_truth(spec: Spec, weights: int) -> None:
    """Better the fp32 answers than the OOM killer."""
    needed_mb = 1.5 * weights * 8 * (2 if spec.cell.mode == "train" else 1) / 2**20
    if needed_mb > 0.9 * open_device(spec.reference_device).memory_mb():
        raise MemoryError(f"it would need about {needed_mb / 1024:.0f} GB")


def compute_reference(
    spec: Spec, folder: Path, parts: list[str], channel: Channel, fatal_changes: Collection[str] = ()
) -> Record:
    spec = replace(
        spec, variant=replace(spec.variant, evidence=None, rewrite=None, shapes=None)
    )  # it serves all variants' cells
    build = Builder(spec, len(parts))
    # `native` goes first, while torch's switches are still as they ship.
    for part in sorted(parts, key=lambda name: name != "native"):
        attempts = Attempts(channel, f"computing {part}", fatal_changes)
        channel.enter(attempts.phase)
        gc.collect()  # the last part's model
        try:
            save_part(folder, part, *compute_part(spec, folder, part, build, attempts))
        except Exception as error:
            traceback.print_exc()
            write_note(folder, part, ReferenceNote(failure=describe_failure(error).reason))
    return Record("ok")
