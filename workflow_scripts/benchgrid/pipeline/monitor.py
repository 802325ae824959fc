"""Follows Snakemake's log events to show a sweep's progress. It changes no file, and decides nothing."""

import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from benchgrid.core.cell import Cell
from benchgrid.core.output import say
from benchgrid.core.record import may_be_timed
from benchgrid.launch.build_env import is_built
from benchgrid.pipeline.call import Call
from benchgrid.pipeline.jobs import RULES, Job
from benchgrid.pipeline.priorities import effort_of
from benchgrid.report.progress import Progress, again_lines, opening_line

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
        self._progress: Progress | None = None
        self._running: dict[int, Job] = {}
        self._sound: dict[Job, list[Cell]] = {}
        """For each job that times a model: the cells that had not failed when it began."""
        logger.addHandler(self)

    def _to_run(self, counts: dict[str, int]) -> list[Job]:
        """Snakemake says only how many of each rule, which --forcerun raises and a target may lower."""
        wanted = self.call.wanted
        in_order = list(dict.fromkeys([*wanted.to_run, *wanted.jobs]))
        return [
            job for rule in RULES for job in [j for j in in_order if j.rule == rule][: counts.get(rule, 0)]
        ]

    def _announce(self, to_run: list[Job]) -> Progress:
        wanted, self.jobs_left = self.call.wanted, len(to_run)
        slots = [slot for job in to_run if job.rule == "measure_cell" for slot in job.slots]
        names = {slot.relative("") for slot in slots}
        work = {
            "to measure": len(slots),
            **Counter(why for name, why in wanted.kept.items() if name not in names),
        }
        notices = [*self.call.notices, *wanted.notices]
        for spec in (job.slots[0].spec for job in to_run if job.rule == "build_env"):
            if not is_built(spec.python):
                notices.append(f"Building the env {spec.cell.env} takes some minutes, once.")
        say(opening_line(self.call.run.plan, work), *(f"Note: {notice}" for notice in notices))
        if to_run:
            say(
                *again_lines(wanted.reasons, "Runs again"), *again_lines(wanted.timed_again, "Is timed again")
            )
        if self.call.invocation.only_looks:
            self.setLevel(logging.CRITICAL)
        return Progress(self.call.run, slots, sum(map(effort_of, to_run)))

    def emit(self, record: Any) -> None:
        event = getattr(record, "event", None)
        with suppress(OSError):  # Snakemake logs from threads too, and would wait for one that died here
            if event == LogEvent.RUN_INFO and not (self._progress or self.call.invocation.in_module):
                self._progress = self._announce(self._to_run(record.stats))
            elif event == LogEvent.JOB_INFO and (job := self._by_flag.get(next(iter(record.output), ""))):
                self._progress = self._progress or self._announce(self.call.wanted.to_run)
                self._running[record.jobid] = job
                if job.rule == "time_model":
                    self._sound[job] = [
                        each.spec.cell for each in job.slots if may_be_timed(each.outcome_or_missing())
                    ]
            elif event == LogEvent.JOB_FINISHED and self._progress and record.job_id in self._running:
                self._show_end(self._running.pop(record.job_id), self._progress)
            elif event == LogEvent.JOB_ERROR and any(log.startswith(self.folder) for log in record.log[:1]):
                self._show_log(record.rule_name, Path(record.log[0]))

    def _show_end(self, job: Job, progress: Progress) -> None:
        self.jobs_left -= 1
        progress.spent += effort_of(job)
        if job.rule == "measure_cell":
            progress.show(job.slots)
        elif job.rule == "time_model":
            progress.show_times(job.slots, self._sound.pop(job))
        elif job.rule == "compute_reference":
            progress.show_reference(job.slots[0].spec.cell)

    def _show_log(self, rule: str, log: Path) -> None:
        lines = log.read_text(errors="replace").splitlines()[-LOG_LINES:] if log.is_file() else []
        if lines or not rule.endswith((*GATES, *RULES)):
            say(f"benchgrid: {rule} failed. {log} {'ends:' if lines else 'is empty.'}", *lines)
