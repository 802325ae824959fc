"""Follows Snakemake's log events: hands each job its task, shows progress, and decides on retries."""

import logging
import re
import threading
from collections import Counter
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from snakemake_interface_logger_plugins.common import LogEvent

from benchgrid.cluster import slurm
from benchgrid.cluster.notes import note_of
from benchgrid.core.cell import Cell
from benchgrid.core.output import say
from benchgrid.core.record import may_be_timed
from benchgrid.core.reference import ReferenceNote, parts_to_compute, write_note
from benchgrid.core.text import count, one_line
from benchgrid.launch.build_env import is_built
from benchgrid.launch.cell import publish
from benchgrid.pipeline.call import Call
from benchgrid.pipeline.interruption import Interruption
from benchgrid.pipeline.jobs import Job
from benchgrid.pipeline.priorities import effort_of
from benchgrid.pipeline.run_folder import clear_outcome, remove_verdicts, stand_in_for_records
from benchgrid.pipeline.submissions import explain
from benchgrid.pipeline.task import WRITE_RECORDS
from benchgrid.report.progress import Progress, again_lines, opening_line, plain_errors

# The plugin gives Slurm's reason for not taking a job only inside its own message.
REFUSED = re.compile(r"(?:error message was|with exception:) (.*?)(?:sbatch call|For further|$)", re.DOTALL)
LOG_LINES = 30


class Monitor(logging.Handler):
    def __init__(self, call: Call) -> None:
        super().__init__()
        self.call, self.invocation, self.run = call, call.invocation, call.run
        self.stage_failed, self.interruption = False, Interruption()
        self._running: dict[int, Job] = {}
        self._outputs: dict[int, list[str]] = {}
        self._sound: dict[str, list[Cell]] = {}
        """For each job that times a model: the cells that had not failed when it began."""
        self._attempts: Counter[str] = Counter()
        self._refusals: set[str] = set()
        self._retried: dict[str, bool] = {}
        """By Slurm's id, for the jobs that have failed."""

    def to_run(self) -> list[Job]:
        outputs = self.invocation.unfinished_outputs()
        return [job for job in self.call.jobs.by_output.values() if self.call.path(job.output) in outputs]

    @property
    def cell_failed(self) -> bool:
        """In this call."""
        return hasattr(self, "progress") and bool(self.progress.unfinished)

    def _announce(self) -> Progress:
        """Says what the call is going to do."""
        to_run, plan = self.to_run(), self.run.plan
        work = {"to measure": sum(len(job.slots) for job in to_run if job.rule in WRITE_RECORDS)}
        notices = [*self.call.notices, *self.call.jobs.notices]
        for spec in (job.slots[0].spec for job in to_run if job.rule == "build_env"):
            if not is_built(spec.python):
                notices.append(f"Building the env {spec.cell.env} takes some minutes, once.")
        say(opening_line(plan, work | self.call.jobs.kept), *(f"Note: {notice}" for notice in notices))
        say(*again_lines(self.call.jobs.reasons, "Runs again"))
        say(*again_lines(self.call.jobs.timed_again, "Is timed again"))
        to_run = to_run if self.invocation.executes else []
        slots = [slot for job in to_run if job.rule in WRITE_RECORDS for slot in job.slots]
        return Progress(self.run, slots, sum(map(effort_of, to_run)))

    def emit(self, record: Any) -> None:
        try:
            with plain_errors():
                self._follow(getattr(record, "event", None), record)
        except SystemExit as stop:
            if threading.current_thread() is threading.main_thread():
                raise
            # Snakemake reports a failed job from a thread, and would wait for ever if that ended here.
            self.stage_failed = True
            with suppress(OSError):
                say(str(stop.code))

    def _follow(self, event: LogEvent | None, record: Any) -> None:
        if event in (LogEvent.RUN_INFO, LogEvent.JOB_INFO) and not hasattr(self, "progress"):
            self.progress = self._announce()
        if not self.invocation.executes:
            self.setLevel(logging.CRITICAL if hasattr(self, "progress") else logging.NOTSET)
            return
        if self.invocation.keeps_metadata:
            self._drop_metadata(event, record)
        if event == LogEvent.JOB_INFO and (job := self._job_of(record)):
            self._start(job, record)
        elif event == LogEvent.JOB_FINISHED and record.job_id in self._running:
            self._end(self._running.pop(record.job_id))
        elif event == LogEvent.JOB_ERROR and record.jobid in self._running:
            self._fail(self._running.pop(record.jobid), record)
        elif event == LogEvent.JOB_ERROR and any(log.startswith(self.call.folder) for log in record.log):
            self.stage_failed = True
            self._show_log(record, even_if_empty=not record.rule_name.endswith("pass_gate"))

    def _drop_metadata(self, event: LogEvent | None, record: Any) -> None:
        """Or a shorter list of inputs, as at a lower `measure` level, would make a good file again."""
        if event == LogEvent.JOB_INFO:
            self._outputs[record.jobid] = [
                path for path in record.output if path.startswith(self.call.path(""))
            ]
        for output in self._outputs.pop(record.job_id, []) if event == LogEvent.JOB_FINISHED else []:
            self.invocation.drop_metadata(output)

    def _job_of(self, record: Any) -> Job | None:
        outputs = (path.removeprefix(self.call.path("")) for path in record.output)
        return self.call.jobs.by_output.get(next(outputs, ""))

    def _start(self, job: Job, record: Any) -> None:
        self._running[record.jobid] = job
        self._attempts[job.output] += 1
        job.may_be_retried = self.invocation.submits
        job.resources = {name: record.resources.get(name) for name in self.call.site.resource_names}
        job.save()
        if job.rule == "time_model":
            self._sound[job.output] = [
                slot.spec.cell for slot in job.slots if may_be_timed(slot.outcome_or_missing())
            ]
        if job.rule in (*WRITE_RECORDS, "time_model"):
            remove_verdicts(self.run.root)
        for slot in job.slots if job.rule in WRITE_RECORDS else []:
            clear_outcome(slot)

    def _end(self, job: Job) -> None:
        job.remove()
        self.progress.spent += effort_of(job)
        if job.rule in WRITE_RECORDS:
            self.progress.show(job.slots)
        elif job.rule == "time_model":
            self.progress.show_times(job.slots, self._sound.pop(job.output))
        elif job.rule == "compute_reference":
            self.progress.show_reference(job.slots[0].spec.cell)

    def _show_log(self, record: Any, even_if_empty: bool = True) -> None:
        log = Path(record.log[0])
        lines = log.read_text(errors="replace").splitlines()[-LOG_LINES:] if log.is_file() else []
        # Ctrl-C in the middle of an import can come out as any error.
        if (lines or even_if_empty) and not self.interruption.happened:
            say(f"benchgrid: {record.rule_name} failed. {log} {'ends:' if lines else 'is empty.'}", *lines)

    def ends_well(self, output: str, slurm_id: str, slurm_log: str) -> bool:
        """Of a job that has failed on Slurm. Unless it is tried again, its cells must hold up no others."""
        job = self.call.jobs.by_output.get(output.removeprefix(self.call.path("")))
        if not (job and (job.rule in WRITE_RECORDS or self._is_one_of_several_references(job))):
            return False
        with self.lock or nullcontext(), plain_errors():
            if self._is_retried(job, slurm_id, slurm_log):
                return False
            if job.rule in WRITE_RECORDS:
                stand_in_for_records(job)
                return True
            folder = (job.root / job.output).parent
            for part in parts_to_compute(folder, job.precisions):
                write_note(
                    folder, part, ReferenceNote(failure=f"Slurm job {slurm_id} ended before it was done")
                )
        return True

    def _is_one_of_several_references(self, job: Job) -> bool:
        """Of a model that is to be timed."""
        references = (
            [each for each in own.after if each.rule == "compute_reference"] for own in self.call.jobs.timing
        )
        return any(len(own) > 1 and any(each is job for each in own) for own in references)

    def _fail(self, job: Job, record: Any) -> None:
        if not self.invocation.submits or job.rule == "build_env":
            if job.rule not in WRITE_RECORDS or not any(slot.failure.exists() for slot in job.slots):
                self._show_log(record, even_if_empty=False)
        elif "external_jobid" not in record.aux:
            why = one_line(found[1] if (found := REFUSED.search(record.rule_msg)) else record.rule_msg)
            if why not in self._refusals:
                self._refusals.add(why)
                say(f"benchgrid: Slurm refused a job: {why} Correct the profile.")
            self.invocation.cancel_retries(self.call.path(job.output))
        elif self._is_retried(job, record.aux["external_jobid"], record.log[-1]):
            return
        else:
            self.invocation.cancel_retries(self.call.path(job.output))
        self._end(job)

    def _is_retried(self, job: Job, slurm_id: str, slurm_log: str) -> bool:
        if slurm_id not in self._retried:
            self._retried[slurm_id] = self._explain(job, slurm_id, slurm_log)
        return self._retried[slurm_id]

    def _explain(self, job: Job, slurm_id: str, slurm_log: str) -> bool:
        """Leaves the notes of a job that Slurm ended. Only a transient fault deserves another try."""
        ending = slurm.ending_of(slurm.final_states([slurm_id]).get(slurm_id), slurm_log)
        asked_mb, jobs = int(job.resources["mem_mb"] or 0), self.call.jobs
        explain(job, slurm_id, ending)
        slots = job.slots
        if job.rule == "compute_reference":
            waiting = [each for each in self.to_run() if any(job is other for other in each.after)]
            slots = [slot for each in waiting if each.rule in WRITE_RECORDS for slot in each.slots]
            note = note_of(
                ending, f"Slurm job {slurm_id}, its reference, {ending.words}", asked_mb, "missing"
            )
            for slot in slots:
                publish(slot, note, job.settings)
        notes = [(slot, slot.outcome_or_missing()) for slot in slots]
        if job.rule == "time_model":
            notes = [(slot, note_of(ending, "", asked_mb)) for slot in slots]
        again = [slot for slot, note in notes if note.transient and not note.finished]
        for slot, note in notes:
            jobs.too_little_mb |= Counter({slot.spec.cell.model: note.too_little_mb or 0})
        if not again or self._attempts[job.output] > self.call.config.retries:
            return False
        say(f"Submitting {count(len(again), 'cell')} again after a transient fault.")
        if job.rule == "measure_bundle":
            self.progress.show([slot for slot in slots if slot not in again])
            job.slots = again
        return True
