"""Computes eager's answers, in a process that no compiler has touched."""

from __future__ import annotations

import traceback
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.devices import DEVICES
from benchgrid.core.precisions import FP64, PRECISIONS
from benchgrid.core.record import Record
from benchgrid.core.reference import FALLBACK_TRUTH, TRUTH, write_note
from benchgrid.core.spec import Spec
from benchgrid.worker.accuracy import distances
from benchgrid.worker.answers import Answers, save_part, take_answers
from benchgrid.worker.channel import Channel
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
    device = open_device("cpu" if DEVICES[spec.cell.device].xla_only else spec.cell.device)
    if part != "native":
        device.use_arithmetic(part)
    built = build_model(spec)
    note: dict[str, Any] = {"checksum": checksum(built)}
    workload = Workload(spec, built, FP64 if part == TRUTH else PRECISIONS[part], device)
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


def compute_reference(spec: Spec, folder: Path, parts: list[str], channel: Channel) -> Record:
    # `native` goes first, while torch's switches are still as they ship.
    for part in sorted(parts, key=lambda name: name != "native"):
        channel.enter(f"computing {part}")
        try:
            save_part(folder, part, *compute_part(spec, part, channel.scratch / "state.pt"))
        except Exception as error:
            traceback.print_exc()
            write_note(folder, part, {"failure": describe_failure(error)["reason"]})
    return {"status": "ok", "reason": ""}
