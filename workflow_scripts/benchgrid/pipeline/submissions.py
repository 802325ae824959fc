"""The jobs that Slurm has, of this call or of one that was killed, and the notes for those that it ended."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benchgrid.cluster import slurm
from benchgrid.cluster.notes import note_of, notes_for
from benchgrid.cluster.watch import JobWatch
from benchgrid.core.files import write_json
from benchgrid.core.output import say
from benchgrid.core.rounds import failure_note
from benchgrid.launch.outcome import origin_of, publish
from benchgrid.pipeline.jobs import FOLDER, Job

POLL_S = 5


class Submissions:
    """Each has a file under Slurm's id, until its end has been seen."""

    def __init__(self, root: Path) -> None:
        self.root, self.folder = root, root / FOLDER / "submitted"

    def add(self, slurm_id: str, job: Job, asked_mb: int) -> None:
        write_json(self.folder / slurm_id, [job.task, asked_mb])

    def end(self, slurm_id: str, ending: slurm.Ending | None = None) -> None:
        """With an `ending`, its cells get the notes that it could not leave itself."""
        with suppress(FileNotFoundError):
            task, asked_mb = json.loads((self.folder / slurm_id).read_bytes())
            job = Job.read(self.root / task)
            if ending and job.rule == "time_model":  # the cells keep their records, and are only timed again
                note = note_of(
                    ending, f"Slurm job {slurm_id}, which was to time it, {ending.words}", asked_mb
                )
                note = replace(note, origin=origin_of(job.slots[0], job.settings))
                write_json(failure_note(self.root, job.slots[0].spec.cell), note.to_json())
            elif ending and job.rule == "measure_cell":
                for slot, note in notes_for(job.slots, slurm_id, ending, asked_mb):
                    publish(slot, note, job.settings)
        (self.folder / slurm_id).unlink(missing_ok=True)

    @property
    def ids(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("[0-9]*"))

    def close(self) -> None:
        """Explains the jobs whose end Snakemake did not see."""
        states, alive = slurm.final_states(self.ids), slurm.alive(self.ids)
        for each in set(self.ids) - set(alive):
            self.end(each, None if states.get(each) == "COMPLETED" else slurm.ending_of(states.get(each)))

    def wait(self) -> None:
        if alive := slurm.alive(self.ids):
            say(f"An earlier call's jobs are still in Slurm. Waiting; or end them: scancel {' '.join(alive)}")
        watch = JobWatch(say)
        while alive:
            time.sleep(POLL_S)
            ended = watch.ended(alive)
            alive = [job for job in alive if job not in ended]
        self.close()
