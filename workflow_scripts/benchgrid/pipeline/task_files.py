"""Makes `.tasks/` in the run's folder say what is wanted, so that Snakemake can tell what to run.

Every job has a task file there, and a flag file if it is done. The plan's draft is the stages' task.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from benchgrid.core.files import write_atomically
from benchgrid.core.packaged import PACKAGE
from benchgrid.core.run import Run
from benchgrid.core.typed_json import Json
from benchgrid.grid.method import version_of
from benchgrid.pipeline.jobs import FOLDER, RULES, Job

DRAFT, CALL = f"{FOLDER}/plan.json", f"{FOLDER}/call.txt"


def modified_ns(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return None


def raise_flag(job: Job) -> None:
    """Of a job that is done. A new one, as after a merge, is as old as the files that it stands for."""
    flag, paths = job.root / job.flag, [job.root / each.flag for each in job.after]
    if not (own := modified_ns(flag)) and job.rule in ("measure_cell", "time_model"):
        paths += [path for slot in job.slots for path in (slot.record, slot.failure)]
    date = max(filter(None, map(modified_ns, paths)), default=0)
    if own is None or own < date:
        flag.touch()
        os.utime(flag, ns=(date, date))


def write_tasks(root: Path, jobs: list[Job]) -> None:
    wanted = {root / name for job in jobs for name in (job.task, job.flag)[: 2 if job.is_done else 1]}
    for rule in RULES:
        for path in [
            each for each in (root / FOLDER / rule).rglob("*.*") if each not in wanted and each.is_file()
        ]:
            path.unlink()
    for job in jobs:
        task, text = root / job.task, job.task_text().encode()
        if not (task.is_file() and task.read_bytes() == text):
            task.parent.mkdir(parents=True, exist_ok=True)
            task.write_bytes(text)
        if job.is_done:
            raise_flag(job)


def draft_of(run: Run) -> Json:
    """A new version of benchgrid may write other tables."""
    return {**run.to_json(), "benchgrid": version_of(PACKAGE)}


def draft_differs(run: Run) -> bool:
    """In more than the command that was typed, on which no table depends."""
    try:
        stored, draft = json.loads((run.root / DRAFT).read_bytes()), json.loads(json.dumps(draft_of(run)))
        return {**stored, "command": [], "time": 0} != {**draft, "command": [], "time": 0}
    except (OSError, ValueError, TypeError):
        return True


def renew(task: Path, content: Json, output: Path) -> None:
    """So that the job runs that makes `output` from it. Snakemake may compare checksums as well as times."""
    if (modified_ns(output) or 0) > time.time_ns():  # as in a copy from a host whose clock is ahead
        os.utime(output)
    write_atomically(task, json.dumps({**content, "time": time.time_ns()}))
