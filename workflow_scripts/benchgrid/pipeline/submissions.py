"""The tasks that Slurm has, of this call or of one that was killed, and the notes for those that it ended."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchgrid.cluster import slurm
from benchgrid.cluster.notes import note_of, notes_for
from benchgrid.cluster.watch import JobWatch
from benchgrid.core.files import write_json
from benchgrid.core.output import say
from benchgrid.core.rounds import failure_note
from benchgrid.launch.cell import identified, publish
from benchgrid.pipeline.task import FOLDER, JOB_ID, WRITE_RECORDS, Task

POLL_S = 5


def explain(task: Task, job: str, ending: slurm.Ending) -> None:
    asked_mb = int(task.resources.get("mem_mb") or 0)
    if task.rule == "time_model":  # the cells keep their records, and only their timing is done again
        slot, note = (
            task.slots[0],
            note_of(ending, f"Slurm job {job}, which was to time it, {ending.words}", asked_mb),
        )
        write_json(failure_note(task.root, slot.spec.cell), identified(slot, note, task.settings).to_json())
    for slot, note in notes_for(task.slots, job, ending, asked_mb) if task.rule in WRITE_RECORDS else ():
        publish(slot, note, task.settings)


class Submissions:
    """`job_id_of` gives Slurm's id for an output of the run, until its job begins."""

    def __init__(self, root: Path, job_id_of: Callable[[str], str | None]) -> None:
        self.folder, self.job_id_of = root / FOLDER, job_id_of

    def tasks(self) -> dict[str | None, Task]:
        """By Slurm's id."""
        tasks = {}
        for path in self.folder.glob("*.json"):
            with suppress(OSError, ValueError):  # its job has just ended
                task, begun = Task.read(path), path.with_suffix(JOB_ID)
                tasks[self.job_id_of(task.output) or (begun.read_text() if begun.exists() else None)] = task
        return tasks

    def alive(self) -> list[str]:
        return slurm.alive(list(filter(None, self.tasks())))

    def wait(self) -> None:
        if alive := self.alive():
            say(f"An earlier call's jobs are still in Slurm. Waiting; or end them: scancel {' '.join(alive)}")
        watch = JobWatch(say)
        while alive:
            time.sleep(POLL_S)
            ended = watch.ended(alive)
            alive = [job for job in alive if job not in ended]

    def close(self) -> None:
        """Explains the jobs whose end Snakemake did not see, and forgets them."""
        tasks = self.tasks()
        states = slurm.final_states(list(filter(None, tasks)))
        if self.alive():
            return
        for job, task in tasks.items():
            if job and states.get(job) != "COMPLETED":
                explain(task, job, slurm.ending_of(states.get(job)))
        for path in self.folder.glob("*"):
            path.unlink()
