"""Computes eager's answers, in a process that no compiler has touched."""

from __future__ import annotations

import gc
import traceback
from pathlib import Path
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from benchgrid.core.precisions import FP64, PRECISIONS
from benchgrid.core.record import Record
from benchgrid.core.reference import FALLBACK_TRUTH, TRUTH, read_note, write_note
from benchgrid.core.spec import Spec
from benchgrid.worker.accuracy import distances
from benchgrid.worker.answers import Answers, save_part, take_answers
from benchgrid.worker.channel import Channel
from benchgrid.worker.checkout_workload import workload_for
from benchgrid.worker.devices import open_device
from benchgrid.worker.models import build_model, checksum, seed_everything
from benchgrid.worker.session import describe_failure
from benchgrid.worker.workload import Workload


def nudge(workload: Workload, size: float) -> None:
    with torch.no_grad():
        for weight in workload.module.parameters():
            if weight.is_floating_point():
                weight.mul_(1 + size * torch.randn_like(weight))


def compute_part(spec: Spec, part: str, state: Path) -> tuple[Answers, dict[str, Any]]:
    device = open_device(spec.reference_device)
    if part != "native":
        device.use_arithmetic(part)
    built = build_model(spec)
    note: dict[str, Any] = {"checksum": checksum(built)}
    precision = spec.precision_row if part == spec.precision else FP64 if part == TRUTH else PRECISIONS[part]
    workload = workload_for(spec, built, precision, device)
    note["weights"] = sum(weight.numel() for weight in workload.module.parameters() if not is_lazy(weight))
    if part == FALLBACK_TRUTH:
        workload.save_state(state)
    seed_everything(spec.seed)
    answers = take_answers(workload, workload.step)
    if part == FALLBACK_TRUTH:

        def again(seed: int) -> dict[str, float]:
            workload.restore_state(state)
            seed_everything(seed)
            return distances(take_answers(workload, workload.step), answers)

        note["variation"] = again(spec.seed + 1)
        if any(note["variation"].values()):
            draws = [note["variation"], again(spec.seed + 2), again(spec.seed + 3)]
            note["variation"] = {name: max(draw[name] for draw in draws) for name in answers}
            # What differs even with the same seed follows a state that we cannot restore, and has no bound.
            note["drifting"] = [name for name, distance in again(spec.seed).items() if distance]
        if workload.training:
            workload.restore_state(state)
            nudge(workload, PRECISIONS[part].tolerance)
            note["sensitivity"] = distances(take_answers(workload, workload.step), answers)
    return answers, note


def check_room_for_truth(spec: Spec, folder: Path) -> None:
    """Better the fp32 answers than the OOM killer."""
    weights = (read_note(folder, FALLBACK_TRUTH) or {}).get("weights", 0)
    needed_mb = 1.5 * weights * 8 * (2 if spec.cell.mode == "train" else 1) / 2**20
    if needed_mb > 0.9 * open_device(spec.reference_device).memory_mb():
        raise MemoryError(f"it would need about {needed_mb / 1024:.0f} GB")


def compute_reference(spec: Spec, folder: Path, parts: list[str], channel: Channel) -> Record:
    # `native` goes first, while torch's switches are still as they ship.
    for part in sorted(parts, key=lambda name: name != "native"):
        channel.enter(f"computing {part}")
        gc.collect()  # the last part's model
        try:
            if part == TRUTH:
                check_room_for_truth(spec, folder)
            save_part(folder, part, *compute_part(spec, part, channel.scratch / "state.pt"))
        except Exception as error:
            traceback.print_exc()
            write_note(folder, part, {"failure": describe_failure(error)["reason"]})
    return {"status": "ok", "reason": ""}
