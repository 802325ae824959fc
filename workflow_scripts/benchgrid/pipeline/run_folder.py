"""The run's folder: its name for Snakemake, its lock, its stored plan and its old verdicts."""

import atexit
import re
from contextlib import ExitStack, suppress
from pathlib import Path

from benchgrid.core.checksums import not_ours, note_written
from benchgrid.core.errors import UsageError
from benchgrid.core.run import Run
from benchgrid.core.text import digest
from benchgrid.launch.locks import locked_on_all_hosts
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
        with suppress(FileNotFoundError):  # to a job beside ours
            remove_if_ours(root / name)


def remove_partial_files(root: Path) -> None:
    """Of writes that were killed."""
    for path in root.rglob(PARTIAL) if (root / "cells").exists() else ():
        path.unlink(missing_ok=True)


def store_plan(run: Run) -> None:
    run.save()
    note_written(run.root, ["plan.json"])
