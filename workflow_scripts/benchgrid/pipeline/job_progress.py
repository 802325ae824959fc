"""Says what a call is going to do, and what has come of each measuring job."""

from collections import Counter

from benchgrid.core.cell import Cell
from benchgrid.core.output import say
from benchgrid.core.record import may_be_timed
from benchgrid.core.text import count
from benchgrid.launch.build_env import is_built
from benchgrid.pipeline.call import Call
from benchgrid.pipeline.jobs import Job
from benchgrid.pipeline.priorities import effort_of
from benchgrid.report.progress import Progress, again_lines, opening_line


class JobProgress:
    def __init__(self, call: Call, to_run: list[Job]) -> None:
        wanted = call.wanted
        slots = [slot for job in to_run if job.rule == "measure_cell" for slot in job.slots]
        names = {slot.relative("") for slot in slots}
        kept = Counter(why for name, why in wanted.kept.items() if name not in names)
        notices = [*call.notices, *wanted.notices]
        for spec in (job.slots[0].spec for job in to_run if job.rule == "build_env"):
            if not is_built(spec.python):
                notices.append(f"Building the env {spec.cell.env} takes some minutes, once.")
        say(
            opening_line(call.run.plan, {"to measure": len(slots), **kept}),
            *(f"Note: {each}" for each in notices),
        )
        if to_run:
            say(
                *again_lines(wanted.reasons, "Runs again"), *again_lines(wanted.timed_again, "Is timed again")
            )
        self._progress = Progress(call.run, slots, sum(map(effort_of, to_run)))
        self._sound: dict[Job, list[Cell]] = {}
        """For each job that times a model: the cells that had not failed when it began."""

    def begin(self, job: Job) -> None:
        if job.rule == "time_model":
            self._sound[job] = [
                each.spec.cell for each in job.slots if may_be_timed(each.outcome_or_missing())
            ]
        elif job.rule == "serve_model":
            say(f"Serving {job.slots[0].spec.cell.model} in up to {count(job.deployments, 'deployment')}.")

    def end(self, job: Job) -> None:
        progress = self._progress
        progress.spent += effort_of(job)
        if job.rule == "measure_cell":
            progress.show(job.slots)
        elif job.rule == "time_model":
            progress.show_times(job.slots, self._sound.pop(job))
        elif job.rule == "compute_reference":
            progress.show_reference(job.slots[0].spec.cell)
