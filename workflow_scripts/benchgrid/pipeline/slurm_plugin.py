"""Replaces the parts of Snakemake's Slurm plugin 2.8 that wait for ever or give up too soon.

It does not know sacct's `CANCELLED by UID`, drops its jobs when a status query fails, waits after a lost node
or a pre-emption for a requeue that may never come, and takes a full queue for a failure.
"""

import asyncio
import functools
import os
import re
import threading
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from benchgrid.cluster import slurm
from benchgrid.cluster.watch import FORGOTTEN, JobWatch
from benchgrid.core.errors import UsageError
from benchgrid.core.output import say

QUEUE_IS_FULL = re.compile(r"\w*(Max|Grp)Submit\w*")
# Well within the 300 s for which Slurm usually remembers a job.
LONGEST_POLL_S = 60
MOST_REFUSALS_WITH_NO_JOB = 10


class Mends:
    def __init__(self, executor: type[Any]) -> None:
        self._plugins = {name: getattr(executor, name) for name in self.replaced()}
        self._watch, self._cancelled = JobWatch(say), threading.Event()
        self._refusal, self._limits = threading.local(), set[str]()
        self._refused_with_no_job = 0
        self.ends_well: Callable[[str, str, str], bool] = lambda output, slurm_id, log: False
        """Is asked about each job that has failed. Snakemake runs no job after one that it sees fail."""

    def replaced(self) -> dict[str, Any]:
        return {
            "check_active_jobs": self.check_active_jobs,
            "run_job": self.run_job,
            "_report_job_error_threadsafe": self.report_refusal,
            "cancel": self.cancel,
        }

    async def check_active_jobs(self, executor: Any, active: list[Any]) -> AsyncIterator[Any]:
        if active and executor._submitted_job_clusters:  # which our queries do not reach
            async for each in self._plugins["check_active_jobs"](executor, active):
                yield each
            return
        ids = [each.external_jobid for each in active]
        try:
            ended = await asyncio.to_thread(self._watch.ended, ids) if ids else {}
        except UsageError as error:
            say(f"benchgrid: {error}")
            os._exit(1)  # Snakemake's own way out would cancel the jobs, which the next call can take over
        settings = executor.workflow.executor_settings
        for each in active:
            state, log = ended.get(each.external_jobid), Path(each.aux["slurm_logfile"])
            if not state or (
                state == "PREEMPTED" and settings.requeue and slurm.requeue(each.external_jobid)
            ):
                yield each
            elif state == "COMPLETED" or (state == FORGOTTEN and all(map(os.path.exists, each.job.output))):
                executor.report_job_success(each)
                if not settings.keep_successful_logs:
                    log.unlink(missing_ok=True)
            elif await asyncio.to_thread(self.ends_well, each.job.output[0], each.external_jobid, str(log)):
                executor.report_job_success(each)
            else:
                message = f"Slurm job {each.external_jobid} ended as {state}. "
                executor.report_job_error(each, msg=message, aux_logs=[str(log)])
        first = settings.init_seconds_before_status_checks
        longer = min(1.2 * executor.next_seconds_between_status_checks, max(first, LONGEST_POLL_S))
        executor.next_seconds_between_status_checks = first if ended or not active else longer

    def report_refusal(self, executor: Any, job_info: Any, msg: str) -> None:
        found = QUEUE_IS_FULL.search(msg.partition("sbatch call")[0])
        # A limit of 0, as of a wrong account, gives the same words, and no job's end will lift it.
        is_empty = found and set((slurm.queue_states() or {}).values()) <= set(slurm.ENDED)
        self._refused_with_no_job = self._refused_with_no_job + 1 if is_empty else 0
        if found and self._refused_with_no_job <= MOST_REFUSALS_WITH_NO_JOB:
            self._refusal.limit = found[0]
        else:
            self._plugins["_report_job_error_threadsafe"](executor, job_info, msg)

    def run_job(self, executor: Any, job: Any) -> None:
        while not self._cancelled.is_set():
            self._refusal.limit = None
            self._plugins["run_job"](executor, job)
            if not (limit := self._refusal.limit):
                return
            if limit not in self._limits:
                self._limits.add(limit)
                say(f"Slurm takes no more jobs for now ({limit}). Waiting for room in the queue.")
            self._cancelled.wait(executor.workflow.executor_settings.init_seconds_before_status_checks)

    def cancel(self, executor: Any) -> None:
        self._cancelled.set()
        self._plugins["cancel"](executor)


@functools.cache
def mend_slurm_plugin() -> Mends:
    from snakemake_executor_plugin_slurm import Executor

    mends = Mends(Executor)
    for name, method in mends.replaced().items():
        setattr(Executor, name, lambda *given, method=method, **named: method(*given, **named))
    return mends
