"""The run's folder before a job: its name for Snakemake, its lock, its plan and older records."""

import atexit
import json
import os
import re
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from benchgrid.core.checksums import not_ours
from benchgrid.core.errors import UsageError
from benchgrid.core.files import write_atomically, write_json
from benchgrid.core.record import DamagedRecordError
from benchgrid.core.record_file import read_record
from benchgrid.core.run import Run, Slot
from benchgrid.core.text import digest
from benchgrid.launch.locks import locked_on_all_hosts
from benchgrid.pipeline.outputs import SET_ASIDE
from benchgrid.pipeline.task import Task
from benchgrid.pipeline.verdict import VERDICT
from benchgrid.report.ownership import is_in_a_run, remove_if_ours

# Snakemake reads these as wildcards or path variables, and its Slurm plugin hands them to a shell.
NOT_PLAIN = re.compile(r"""[{}<>"'`$\\\x00-\x1f]|^\.$""")
PARTIAL = f".{'[0-9a-f]' * 32}.partial"


def declared_name(folder: Path) -> str:
    """The folder itself, or else the name of a link to it."""
    return f".snakemake/benchgrid/{digest(str(folder))}" if NOT_PLAIN.search(str(folder)) else str(folder)


def link(name: Path, root: Path) -> None:
    if name != root:
        name.parent.mkdir(parents=True, exist_ok=True)
        if not name.is_symlink() or name.readlink() != root.absolute():
            name.unlink(missing_ok=True)
            name.symlink_to(root.absolute())


def lock_run(root: Path, fix: str = "Wait, or set run=NAME.") -> ExitStack:
    """Held until the returned object is closed, or the process ends."""
    if (path := root / ".lock").exists() and path.stat().st_size and not is_in_a_run(root):
        raise not_ours(path)
    lock = ExitStack()
    try:
        lock.enter_context(locked_on_all_hosts(root / ".lock", wait=False))
    except TimeoutError:
        raise UsageError(f"another sweep is writing to {root}. {fix}") from None
    atexit.register(lock.close)  # or another host would have to wait for its marker to lapse
    return lock


def remove_verdicts(root: Path) -> None:
    """Before their run changes. If new ones are never written, the old must not look current."""
    for name in ("passed.txt", VERDICT, "diff.md", "diff.csv", "junit.xml"):
        remove_if_ours(root / name)


def remove_partial_files(root: Path) -> None:
    """Of writes that were killed."""
    was_killed = any((root / ".tasks").glob("*.json"))
    for path in root.rglob(PARTIAL) if was_killed else root.glob(PARTIAL):
        path.unlink(missing_ok=True)


def clear_outcome(slot: Slot) -> None:
    """Nothing older may answer for a job that dies. A record of a lower level is kept, in case it does."""
    with suppress(DamagedRecordError):
        if (record := read_record(slot.record)) and record.finished and record != slot.outcome():
            write_atomically(slot.root / SET_ASIDE / slot.relative(".json"), slot.record.read_bytes())
    for path in (slot.record, slot.failure, slot.log):
        path.unlink(missing_ok=True)


def stand_in_for_records(task: Task) -> None:
    """A failed cell has only its note. Snakemake goes on only if a copy has the record's name."""
    if task.rule == "measure_bundle":
        write_json(task.root / task.output, {"records": [slot.relative(".json") for slot in task.slots]})
        return
    for slot in task.slots:
        if slot.failure.exists() and not slot.record.exists():
            write_atomically(slot.record, slot.failure.read_bytes())


def restore_records(root: Path) -> None:
    """Takes those copies away again, and puts back the records that were set aside for a job that failed."""
    for note in root.glob("cells/*/*/*.r*.failed.json"):
        record = note.with_name(note.name.replace(".failed.json", ".json"))
        if record.is_file() and record.read_bytes() == note.read_bytes():
            record.unlink()
    for path in (root / SET_ASIDE).glob("cells/*/*/*.json"):
        if not (record := root / path.relative_to(root / SET_ASIDE)).exists():
            write_atomically(record, path.read_bytes())
    shutil.rmtree(root / SET_ASIDE, ignore_errors=True)


def stored_plan_differs(run: Run) -> bool:
    """In more than the command that was typed, on which no table depends."""
    try:
        stored = json.loads((run.root / "plan.json").read_bytes())
        return {**stored, "command": run.plan.command} != json.loads(json.dumps(run.to_json()))
    except (OSError, ValueError, TypeError):
        return True


def store_plan(run: Run, differs: bool) -> None:
    """An equal plan keeps its time, so that what was made from it stays up to date."""
    before = None if differs else (run.root / "plan.json").stat()
    run.save()
    if before:
        os.utime(run.root / "plan.json", ns=(before.st_atime_ns, before.st_mtime_ns))
