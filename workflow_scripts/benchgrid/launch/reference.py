"""Computes a reference's missing parts. Whatever happens, each ends with answers or a reason."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchgrid.core.record import OUT_OF_MEMORY, Record
from benchgrid.core.reference import (
    TRYING,
    ReferenceNote,
    note_path,
    parts_for,
    parts_to_compute,
    read_note,
    write_note,
)
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec
from benchgrid.core.worker_task import WorkerTask
from benchgrid.launch.cell import with_retries
from benchgrid.launch.environment import cores_for, own_variables
from benchgrid.launch.fork_servers import WorkerKind
from benchgrid.launch.hardware import NoDeviceError, claim, concurrency_on
from benchgrid.launch.log import Log
from benchgrid.launch.process import Worker
from benchgrid.launch.reads import add_to_reference
from benchgrid.launch.turns import Turns


def attempt(
    spec: Spec, folder: Path, parts: list[str], fatal: list[str], settings: Settings, log: Log
) -> tuple[Record, str]:
    """The process's result, and what it was last computing."""
    try:
        with (
            claim(spec.reference_device, concurrency=concurrency_on(spec.reference_device, settings)) as unit,
            closing(Turns()) as turns,
            Worker(log, turns, settings, WorkerKind.of(spec, for_reference=True)) as worker,
        ):
            task = WorkerTask(spec, cores_for(spec), folder, worker.scratch, worker.scratch, parts, fatal)
            worker.start(task, own_variables(spec, worker.scratch, unit, for_reference=True))
            if read := (result := worker.result()).launch.dependencies:
                add_to_reference(folder, read)
            return result, worker.phase.removeprefix("computing ")
    except (NoDeviceError, OSError) as error:
        return Record("error", str(error)), ""


def compute_parts(folder: Path, spec: Spec, precisions: list[str], settings: Settings) -> None:
    parts = parts_to_compute(folder, precisions)
    for part in parts:
        note_path(folder, part).unlink(missing_ok=True)
    with closing(Log(folder / "reference.log", append=True)) as log:
        fatal: list[str] = []
        while parts:
            result, phase = attempt(spec, folder, parts, fatal, settings, log)
            last_part, _, change = phase.partition(TRYING)
            left = [part for part in parts if read_note(folder, part) is None]
            if change and change not in fatal:  # as an index out of range does on CUDA
                fatal, parts = [*fatal, change], left
                continue
            # If the model ran at some precision, one part's crash need not cost the others.
            notes = (read_note(folder, part) for part in ("fp32", *parts))
            worked = any(note and note.failure is None for note in notes)
            lost = [last_part] if worked and last_part in left else left
            for part in lost:
                write_note(folder, part, ReferenceNote(failure=result.reason))
            parts = [part for part in left if part not in lost]


def compute_reference(root: Path, spec: Spec, precisions: list[str], settings: Settings) -> None:
    folder = root / spec.reference

    def failure_of(part: str) -> str:
        return (read_note(folder, part) or ReferenceNote()).failure or ""

    def compute() -> Record:
        compute_parts(folder, spec, precisions, settings)
        reason = "; ".join(map(failure_of, parts_to_compute(folder, precisions)))
        return Record("error" if reason else "ok", reason)

    with_retries(compute)
    if concurrency_on(spec.reference_device, settings) > 1:
        # Its neighbours on the GPU may have had the memory.
        out_of_memory = [part for part in parts_for(precisions) if OUT_OF_MEMORY.search(failure_of(part))]
        for part in out_of_memory:
            note_path(folder, part).unlink()
        if out_of_memory:
            compute_parts(folder, spec, precisions, replace(settings, cells_per_device=1))
