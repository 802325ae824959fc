"""What the Snakefile and its rules call: one call of the workflow, from its config to its exit status."""

import fcntl
import json
import logging
import os
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from benchgrid import conclude
from benchgrid.analysis.expectations import Expectations, load_expectations
from benchgrid.analysis.results import collect
from benchgrid.baselines import locate
from benchgrid.core.errors import USERS_ERRORS, UsageError, describe
from benchgrid.core.packaged import PACKAGE
from benchgrid.core.record import COSTS, FAILURES
from benchgrid.core.text import count, digest
from benchgrid.job import FEED
from benchgrid.jobs import Job, Jobs, needed_jobs
from benchgrid.report import terminal
from benchgrid.report.progress import Progress
from benchgrid.report.wording import typed

WORK = Path(".snakemake/benchgrid")
STAGES = ("aggregate", "diff", "plot")
JOB_EVENTS = {
    "workflow_started",
    "job_info",
    "job_started",
    "job_finished",
    "job_error",
    "progress",
    "run_info",
}
CHATTER = (
    *("Assuming unrestricted", "Building DAG", "Using shell", "Provided ", "Rules claiming", "Select jobs"),
    *("Execute ", "Touching output", "Conda environments", "Singularity containers", "RuleException"),
    *("Exiting because a job", "Shutting down", "At least one job", "Complete log", "Removing output"),
)


def say(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr, flush=True)


@contextmanager
def plain_errors() -> Iterator[None]:
    """sys.exit prints a message alone, where Snakemake would add a stack to an exception."""
    try:
        yield
    except USERS_ERRORS as error:
        sys.exit(f"benchgrid: {describe(error)}")


def typed_command() -> list[str]:
    launcher = list(filter(None, [os.environ.get("BENCHGRID_RUN")]))
    if os.environ.get("BENCHGRID_PACKAGED"):
        return [*launcher, "benchgrid", "run", *sys.argv[3:]]  # after the --snakefile that it adds
    return [*launcher, "snakemake", *sys.argv[1:]]


class Workflow:
    def __init__(self, snakemake: Any, config: Mapping[str, Any]) -> None:
        self.snakemake, self.call = snakemake, "node"
        # A cluster's job parses the Snakefile again, and needs only its task file.
        if not snakemake.is_main_process:
            return
        from benchgrid.grid.config import load_config
        from benchgrid.grid.plan import make_plan

        with plain_errors():
            self.config = load_config(config, list(map(Path, snakemake.overwrite_configfiles)), sys.argv)
            self.planning = make_plan(self.config, typed_command())
            self.run = self.planning.run
            self.run_key = digest(str(self.run.root.resolve()))
        self.call = f"{self.run_key}-{uuid.uuid4().hex[:8]}"
        logging.getLogger("snakemake.logging").addFilter(self._is_news)

    def _is_news(self, record: logging.LogRecord) -> bool:
        """Our line for each cell takes the place of Snakemake's blocks."""
        output = self.snakemake.output_settings
        if output.verbose or output.printshellcmds or self.snakemake.dryrun:
            return True
        return getattr(record, "event", None) not in JOB_EVENTS and not str(record.msg).lstrip().startswith(
            CHATTER
        )

    # Snakemake knows its targets only after parsing, so all that depends on them is worked out on first use.

    @property
    def targets(self) -> set[str]:
        return set(self.snakemake.dag_settings.targets) or {"all"}

    @cached_property
    def updating(self) -> Path | None:
        return locate.to_write(self.run.plan.settings) if "update_baseline" in self.targets else None

    def _expectations(self) -> Expectations | None:
        if self.updating and self.config.baseline and not self.updating.exists():
            return None
        location = locate.to_read(self.run.plan.settings)
        if location and location.path.resolve() == self.run.root.resolve():
            raise self.config.refuse(
                "baseline", "a run cannot be its own baseline. Rename this one: run=NAME."
            )
        return load_expectations(location) if location else None

    @cached_property
    def jobs(self) -> Jobs:
        jobs = Jobs()
        if not self.snakemake.is_main_process or self.snakemake.dag_settings is None:
            return jobs
        with plain_errors():
            expectations = self._expectations()
            if not self.targets <= {"plan", "report"}:
                retry, forced = self.config.retry == "failed", self.snakemake.dag_settings.forceall
                jobs = needed_jobs(self.run, self.planning.axes.envs, expectations, retry, forced)
        if (
            self.config.is_given("gate")
            and set(self.config.gate) & set(COSTS)
            and not (expectations and expectations.run)
        ):
            self.planning.notices.append("Time and memory are gated only against a run: set baseline=FOLDER.")
        notes = [*self.planning.notices, *jobs.notices()]
        say(self._opening(jobs), *(f"Note: {note}" for note in notes))
        return jobs

    def _opening(self, jobs: Jobs) -> str:
        plan = self.run.plan
        parts = {
            "to measure": sum(name.startswith("cell/") for name in jobs.by_name),
            "to compare in pairs": 2 * sum(name.startswith("pair/") for name in jobs.by_name),
            "already measured": jobs.reused,
            "failed as expected (retry=failed runs them again)": jobs.expected,
            "skipped": sum(not planned.spec for planned in plan.cells),
        }
        head = f"{count(len(plan.cells), 'cell')} of {plan.settings['suite']} on {plan.settings['device']}"
        head += " (shard {}/{})".format(*plan.shard) if plan.shard else ""
        head += f", {len(plan.replicates)} processes each" if len(plan.replicates) > 1 else ""
        work = ", ".join(f"{number} {words}" for words, number in parts.items() if number)
        return ": ".join(filter(None, ["benchgrid", head, work]))

    def stamps(self, *names: str) -> list[str]:
        return [f"{WORK}/{self.call}/{name}.done" for name in names]

    def pattern(self, name: str) -> str:
        """Of a rule's file. The call is a wildcard, so that a cluster's job is told it."""
        return f"{WORK}/{{call}}/{name}"

    def measurements(self, wildcards: Any) -> list[str]:
        return self.stamps(*self.jobs.by_name)

    def _job(self, wildcards: Any) -> Job:
        names = (f"{kind}/{wildcards.job}" for kind in ("cell", "pair", "recheck", "reference"))
        return next((self.jobs.by_name[name] for name in names if name in self.jobs.by_name), Job({}))

    def prerequisites(self, wildcards: Any) -> list[str]:
        return self.stamps(*self._job(wildcards).after)

    def priority(self, wildcards: Any) -> int:
        return len(self.jobs.by_name) - self._job(wildcards).position

    # The next two are functions, because Snakemake would read braces in a plain path as wildcards.

    def job_command(self, wildcards: Any) -> list[str]:
        return [sys.executable, str(PACKAGE / "job.py")]

    def active_env(self, wildcards: Any) -> str:
        return sys.prefix

    def _lock_run(self) -> None:
        self.run.root.mkdir(parents=True, exist_ok=True)
        self._lock = open(self.run.root / ".lock", "a")  # noqa: SIM115
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another sweep is writing to {self.run.root}. Wait, or set run=NAME.") from None

    def start(self) -> None:
        tasks = {name: job.task for name, job in self.jobs.by_name.items()}
        tasks |= {stage: {"root": str(self.run.root)} for stage in STAGES}
        self.folder = WORK / self.call
        with plain_errors():
            self._lock_run()
            for stale in WORK.glob(f"{self.run_key}-*"):
                shutil.rmtree(stale, ignore_errors=True)
            if self.targets == {"plan"} and (self.run.root / "results.csv").exists():
                self.run.write_plan_table()  # the stored plan still describes those results
            else:
                self.run.save()
            for name, task in tasks.items():
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / f"{name}.json").write_text(json.dumps(task))
        references = sum(name.startswith("reference/") for name in tasks)
        self.progress = Progress(
            self.folder / FEED, [job.label for job in self.jobs.cells.values()], references
        )
        self.progress.start()

    def _faults(self) -> list[str]:
        """What jobs said that could not even leave a record."""
        logs = (path for path in self.folder.glob("*/*.log") if path.stat().st_size)
        return list(dict.fromkeys(f"benchgrid: {path.read_text(errors='replace').strip()}" for path in logs))

    def finish(self) -> None:
        self.progress.end()
        with plain_errors():
            if self.targets == {"plan"}:
                lines, failed = list(terminal.plan_lines(self.run.plan, self.run.root)), False
            else:
                lines, failed = self._conclude()
            say(*self._faults(), *lines)
            shutil.rmtree(self.folder, ignore_errors=True)
        sys.exit(int(failed))

    def _conclude(self) -> tuple[list[str], bool]:
        run, lines, results = self.run, [], collect(self.run)
        undone = {stage for stage in STAGES if not (self.folder / f"{stage}.done").exists()}
        if "aggregate" in undone:
            conclude.aggregate(run, results)
        if self.updating:
            acceptance = conclude.update_baseline(run, results, self.updating, self.config.accept_lost)
            lines += ["", *terminal.acceptance_lines(acceptance, self.updating, "accept_lost=true")]
        diff = conclude.judge_run(run, results, locate.to_read(run.plan.settings))
        if "diff" in undone or self.updating:
            conclude.write_diff(run, diff)
        if "plot" in undone:
            conclude.plot(run)
        unfinished = any(each.unexpected and each.result.row["status"] in FAILURES for each in diff.cells)
        rerun = typed(run.plan, "update_baseline" if self.updating else None) if unfinished else ""
        return lines + conclude.closing_lines(run, diff, rerun), diff.fails
