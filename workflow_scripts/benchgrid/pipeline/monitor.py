"""Follows Snakemake's log events to show a sweep's progress. It changes no file, and decides nothing."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from benchgrid.core.output import say
from benchgrid.pipeline.call import Call
from benchgrid.pipeline.job_progress import JobProgress
from benchgrid.pipeline.jobs import RULES, Job

LOG_LINES = 30
# They fail if the gate does, and have then said why.
GATES = ("pass_gate", "report", "update_baseline")


class Monitor(logging.Handler):
    def __init__(self, call: Call) -> None:
        super().__init__()
        self.call, self.folder = call, call.invocation.prefixed(call.declared)
        self.jobs_left = 0
        """Of the measuring jobs that Snakemake has set out to run."""
        self._by_flag = {f"{self.folder}/{job.flag}": job for job in call.wanted.jobs}
        self._progress: JobProgress | None = None
        self._running: dict[int, Job] = {}
        logger.addHandler(self)

    def _to_run(self, counts: dict[str, int]) -> list[Job]:
        """Snakemake says only how many of each rule, which --forcerun raises and a target may lower."""
        wanted = self.call.wanted
        in_order = list(dict.fromkeys([*wanted.to_run, *wanted.jobs]))
        return [
            job for rule in RULES for job in [j for j in in_order if j.rule == rule][: counts.get(rule, 0)]
        ]

    def _announce(self, to_run: list[Job]) -> JobProgress:
        self.jobs_left = len(to_run)
        if self.call.invocation.only_looks:
            self.setLevel(logging.CRITICAL)
        return JobProgress(self.call, to_run)

    def emit(self, record: Any) -> None:
        event = getattr(record, "event", None)
        with suppress(OSError):  # Snakemake logs from threads too, and would wait for one that died here
            if event == LogEvent.RUN_INFO and not (self._progress or self.call.invocation.in_module):
                self._progress = self._announce(self._to_run(record.stats))
            elif event == LogEvent.JOB_INFO and (job := self._by_flag.get(next(iter(record.output), ""))):
                self._progress = self._progress or self._announce(self.call.wanted.to_run)
                self._running[record.jobid] = job
                self._progress.begin(job)
            elif event == LogEvent.JOB_FINISHED and self._progress and record.job_id in self._running:
                self.jobs_left -= 1
                self._progress.end(self._running.pop(record.job_id))
            elif event == LogEvent.JOB_ERROR and any(log.startswith(self.folder) for log in record.log[:1]):
                self._show_log(record.rule_name, Path(record.log[0]))

    def _show_log(self, rule: str, log: Path) -> None:
        lines = log.read_text(errors="replace").splitlines()[-LOG_LINES:] if log.is_file() else []
        if lines or not rule.endswith((*GATES, *RULES)):
            say(f"benchgrid: {rule} failed. {log} {'ends:' if lines else 'is empty.'}", *lines)
