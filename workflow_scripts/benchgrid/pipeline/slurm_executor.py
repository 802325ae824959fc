"""Snakemake's executor for Slurm, as a plugin of our own that subclasses theirs.

Theirs does not know sacct's `CANCELLED by UID`, drops its jobs when a status query fails, waits after a lost
node or a pre-emption for a requeue that may never come, and takes a full queue for a failure.

Ours also leaves the outcome of a job that Slurm ended, which then ends well and holds no other up. It fails a
job only after a transient fault, so that Snakemake's `retries` try nothing else again.
"""

import asyncio
import os
import re
import threading
from collections.abc import AsyncIterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import snakemake_executor_plugin_slurm as theirs
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from benchgrid.cluster import slurm
from benchgrid.cluster.notes import note_of
from benchgrid.cluster.watch import FORGOTTEN, JobWatch
from benchgrid.core.errors import USERS_ERRORS, describe
from benchgrid.core.output import say
from benchgrid.core.record import Record
from benchgrid.core.run import Slot
from benchgrid.core.text import count, one_line
from benchgrid.launch.outcome import clear_outcome, publish
from benchgrid.pipeline.jobs import Job
from benchgrid.pipeline.submissions import Submissions
from benchgrid.timing.timed_model import TimedModel, by_model

QUEUE_IS_FULL = re.compile(r"\w*(Max|Grp)Submit\w*")
# Their plugin gives Slurm's reason for not taking a job only inside its own message.
REFUSED = re.compile(r"(?:error message was|with exception:) (.*?)(?:sbatch call|For further|$)", re.DOTALL)
# Well within the 300 s for which Slurm usually remembers a job.
LONGEST_POLL_S = 60
MOST_REFUSALS_WITH_NO_JOB = 10
# By the path of its flag. Another workflow's jobs pass through here too.
JOBS: dict[str, Job] = {}


def use_for(jobs: dict[str, Job]) -> None:
    """Under their name, so that a profile's `executor: slurm` and the --slurm-* options stay as they are."""
    JOBS.update(jobs)
    plugin = SimpleNamespace(
        Executor=Executor, ExecutorSettings=theirs.ExecutorSettings, common_settings=theirs.common_settings
    )
    ExecutorPluginRegistry().register_plugin(theirs.__name__, plugin)


def ours(job: Any) -> Job | None:
    return JOBS.get(str(next(iter(job.output), "")))


def tell_to_measure(job: Job, slots: list[Slot]) -> None:
    (job.root / job.task).write_text(job.task_text(slots))


class Executor(theirs.Executor):
    next_seconds_between_status_checks: float

    def __post_init__(self, test_mode: bool = False) -> None:
        super().__post_init__(test_mode)
        self.watch, self.stopped, self.said = JobWatch(say), threading.Event(), set[str]()
        self.given_up: set[Any] = set()
        """Jobs that have failed for good. Snakemake's further tries of them fail at once."""
        self.waiting_for_room: set[Any] = set()
        self.refused_with_no_job = 0
        self.lost_references: dict[str, Record] = {}

    def say_once(self, line: str) -> None:
        if line not in self.said:
            self.said.add(line)
            say(line)

    def give_up(self, info: SubmittedJobInfo, message: str, **details: Any) -> None:
        self.given_up.add(info.job)
        super().report_job_error(info, msg=message, **details)

    def has_work(self, job: Job) -> bool:
        """Of one that is about to be submitted for the first time."""
        if job.rule != "measure_cell":
            return True
        for slot in job.slots:
            clear_outcome(slot)  # since the job may never begin
            slot.log.unlink(missing_ok=True)
            if note := self.lost_references.get(slot.spec.reference):
                publish(slot, note, job.settings)
        left = [slot for slot in job.slots if slot.spec.reference not in self.lost_references]
        tell_to_measure(job, left)
        return bool(left)

    def run_job(self, job: Any) -> None:
        if job in self.given_up or self.stopped.is_set():
            return self.give_up(SubmittedJobInfo(job), "")
        if (own := ours(job)) and job.attempt == 1 and not self.has_work(own):
            return self.report_job_success(SubmittedJobInfo(job))
        super().run_job(job)
        while job in self.waiting_for_room and not self.stopped.wait(self.first_poll_s):
            self.waiting_for_room.remove(job)
            super().run_job(job)
        return None

    @property
    def first_poll_s(self) -> int:
        return int(self.workflow.executor_settings.init_seconds_before_status_checks)

    def report_job_submission(self, job_info: SubmittedJobInfo, register_job: bool = True) -> None:
        if own := ours(job_info.job):
            Submissions(own.root).add(
                str(job_info.external_jobid), own, job_info.job.resources.get("mem_mb") or 0
            )
        super().report_job_submission(job_info, register_job)

    def report_job_error(self, job_info: SubmittedJobInfo, msg: str = "", **details: Any) -> None:
        if job_info.external_jobid:
            return super().report_job_error(job_info, msg=msg, **details)
        limit = QUEUE_IS_FULL.search(msg.partition("sbatch call")[0])
        # A limit of 0, as of a wrong account, gives the same words, and no job's end will lift it.
        is_empty = limit and set((slurm.queue_states() or {}).values()) <= set(slurm.ENDED)
        self.refused_with_no_job = self.refused_with_no_job + 1 if is_empty else 0
        if limit and self.refused_with_no_job <= MOST_REFUSALS_WITH_NO_JOB:
            self.say_once(f"Slurm takes no more jobs for now ({limit[0]}). Waiting for room in the queue.")
            return self.waiting_for_room.add(job_info.job)
        why = one_line(found[1] if (found := REFUSED.search(msg)) else msg)
        self.say_once(f"benchgrid: Slurm refused a job: {why} Correct the profile.")
        return self.give_up(job_info, msg, **details)

    def cancel(self) -> None:
        self.stopped.set()
        super().cancel()

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        names = ("cluster", "clusters", "slurm_cluster")
        elsewhere = [each for each in active_jobs if any(map(each.job.resources.get, names))]
        if elsewhere:  # which our queries do not reach
            async for each in super().check_active_jobs(elsewhere):
                yield each
        active = {str(each.external_jobid): each for each in active_jobs if each not in elsewhere}
        try:
            ended = await asyncio.to_thread(self.watch.ended, list(active)) if active else {}
            for slurm_id, state in ended.items():
                if not (
                    state == "PREEMPTED"
                    and self.workflow.executor_settings.requeue
                    and slurm.requeue(slurm_id)
                ):
                    await asyncio.to_thread(self.report_end, active[slurm_id], state)
                    del active[slurm_id]
        except USERS_ERRORS as error:  # the jobs stay in the queue, for the next call to take over
            say(f"benchgrid: {describe(error)}")
            self.stopped.set()
            for each in active.values():
                self.give_up(each, "")
            return
        for each in active.values():
            yield each
        longer = min(1.2 * self.next_seconds_between_status_checks, max(self.first_poll_s, LONGEST_POLL_S))
        self.next_seconds_between_status_checks = self.first_poll_s if ended or not active else longer

    def report_end(self, info: SubmittedJobInfo, state: str) -> None:
        job, slurm_id, log = ours(info.job), str(info.external_jobid), Path((info.aux or {})["slurm_logfile"])
        message, logs = f"Slurm job {slurm_id} ended as {state}. ", [str(log)]
        if state == "COMPLETED" or (state == FORGOTTEN and all(map(os.path.exists, info.job.output))):
            if job:
                Submissions(job.root).end(slurm_id)
            if not self.workflow.executor_settings.keep_successful_logs:
                log.unlink(missing_ok=True)
            return self.report_job_success(info)
        if not job:
            return self.report_job_error(info, message, aux_logs=logs)
        ending = slurm.ending_of(slurm.final_states([slurm_id]).get(slurm_id), str(log))
        Submissions(job.root).end(slurm_id, ending)
        note = note_of(
            ending,
            f"Slurm job {slurm_id}, its reference, {ending.words}",
            info.job.resources.get("mem_mb") or 0,
            "missing",
        )
        slots = Job.read(job.root / job.task).slots
        losses = [
            (slot, (slot.outcome_or_missing() if job.rule == "measure_cell" else note).lost) for slot in slots
        ]
        again = [slot for slot, loss in losses if loss and loss.transient]
        if again and info.job.attempt <= info.job.restart_times:
            say(f"Submitting {count(len(again), 'cell')} again after a transient fault.")
            job.too_little_mb = max(
                job.too_little_mb, *(loss.too_little_mb or 0 for _, loss in losses if loss)
            )
            tell_to_measure(job, again)
            return self.report_job_error(info, message, aux_logs=logs)
        if job.rule == "compute_reference":
            self.lost_references[slots[0].spec.reference] = note
        elif job.rule != "measure_cell" and not (
            job.rule == "time_model" and TimedModel(by_model(slots)[0]).untimed
        ):
            say(f"benchgrid: Slurm job {slurm_id} {ending.words}.")
            return self.give_up(info, message, aux_logs=logs)  # no row would show that it is missing
        return self.report_job_success(info)
