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
from pathlib import Path
from typing import Any

from benchgrid import conclude
from benchgrid.analysis.expectations import load_expectations
from benchgrid.analysis.results import collect
from benchgrid.baselines import locate
from benchgrid.core.errors import UsageError
from benchgrid.core.packaged import PACKAGE
from benchgrid.core.record import FAILURES
from benchgrid.core.text import count, digest
from benchgrid.job import FEED
from benchgrid.jobs import Jobs, needed_jobs
from benchgrid.report import terminal
from benchgrid.report.progress import Progress
from benchgrid.report.wording import typed

STAGES = ("aggregate", "diff", "plot")
JOB_EVENTS = {
    "workflow_started",
    "job_info",
    "job_started",
    "job_finished",
    "job_error",
    "progress",
    "run_info",
    "shellcmd",
}
CHATTER = (
    *(
        "Assuming unrestricted",
        "Building DAG",
        "Using shell",
        "Provided ",
        "Rules claiming",
        "Select jobs",
        "Execute ",
        "Touching output",
        "Waiting for",
    ),
    *(
        "Conda environments",
        "Singularity containers",
        "RuleException",
        "Exiting because a job",
        "Shutting down",
    ),
    *("At least one job", "Complete log", "Removing output", "Will exit after", "Excluding", "Unlimited"),
)


def say(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr, flush=True)


@contextmanager
def plain_errors() -> Iterator[None]:
    """sys.exit prints a message alone, where Snakemake would add a stack to an exception."""
    try:
        yield
    except UsageError as error:
        sys.exit(f"benchgrid: {error}")
    except OSError as error:
        sys.exit(
            f"benchgrid: {error.filename or 'cannot go on'}: {error.strerror}. Mend that, and type the command again."
        )


def is_news(record: logging.LogRecord) -> bool:
    """Our line for each cell takes the place of Snakemake's blocks."""
    return getattr(record, "event", None) not in JOB_EVENTS and not str(record.msg).lstrip().startswith(
        CHATTER
    )


def typed_command() -> list[str]:
    launcher = list(filter(None, [os.environ.get("BENCHGRID_RUN")]))
    if os.environ.get("BENCHGRID_PACKAGED"):
        return [*launcher, "benchgrid", "run", *sys.argv[3:]]  # after the --snakefile that it adds
    return [*launcher, "snakemake", *sys.argv[1:]]


class Workflow:
    work = ".snakemake/benchgrid"

    def __init__(self, snakemake: Any, config: Mapping[str, Any]) -> None:
        self.jobs, self.call = Jobs(), "node"
        # A cluster's job parses the Snakefile again, and needs only its task file.
        if snakemake.is_main_process:
            self.targets = set(getattr(snakemake.dag_settings, "targets", ())) or {"all"}
            with plain_errors():
                self._plan(snakemake, config)

    def _plan(self, snakemake: Any, given: Mapping[str, Any]) -> None:
        from benchgrid.grid.config import load_config
        from benchgrid.grid.plan import make_plan

        config = load_config(given, [Path(path) for path in snakemake.overwrite_configfiles], sys.argv)
        planning = make_plan(config, typed_command())
        self.run = planning.run
        if not (
            snakemake.output_settings.verbose or snakemake.dryrun or snakemake.output_settings.printshellcmds
        ):
            logging.getLogger("snakemake.logging").addFilter(is_news)
        settings = self.run.plan.settings
        self.updating = locate.to_write(settings) if "update_baseline" in self.targets else None
        is_new = self.updating and not self.updating.exists() and settings["baseline"] is not None
        location = None if is_new else locate.to_read(settings)
        if location and location.path.resolve() == self.run.root.resolve():
            raise config.refuse(
                "baseline", "a run cannot be its own baseline. Give this one another name: run=NAME."
            )
        baseline = load_expectations(location) if location else None
        self.run_key = digest(str(self.run.root.resolve()))
        self.call = f"{self.run_key}-{uuid.uuid4().hex[:8]}"
        if not self.targets <= {"plan", "report"}:
            forced = getattr(snakemake.dag_settings, "forceall", False)
            self.jobs = needed_jobs(
                self.run, planning.axes.envs, None if config.retry == "failed" else baseline, forced
            )
        say(*self._opening(), *(f"Note: {notice}" for notice in planning.notices))

    def _opening(self) -> Iterator[str]:
        plan, jobs = self.run.plan, self.jobs
        parts = {
            "to measure": len(jobs.cells),
            "already measured": jobs.reused,
            "failed as expected (retry=failed runs them again)": jobs.expected,
            "skipped": sum(not planned.spec for planned in plan.cells),
        }
        shard = " (shard {}/{})".format(*plan.shard) if plan.shard else ""
        each = f", {len(plan.replicates)} processes each" if len(plan.replicates) > 1 else ""
        head = f"benchgrid: {count(len(plan.cells), 'cell')} of {plan.settings['suite']} on {plan.settings['device']}"
        yield ": ".join(
            filter(None, [head + shard + each, ", ".join(f"{n} {words}" for words, n in parts.items() if n)])
        )
        yield from (f"Note: {path} is damaged, so its cell is measured again." for path in jobs.damaged)
        if envs := [job.label for name, job in jobs.by_name.items() if name.startswith("env/")]:
            yield f"Note: building the env {', '.join(envs)} first takes some minutes, once."

    def stamps(self, *names: str) -> list[str]:
        return [f"{self.work}/{self.call}/{name}.done" for name in names]

    def measurements(self, wildcards: Any) -> list[str]:
        return self.stamps(*self.jobs.cells)

    def prerequisites(self, wildcards: Any) -> list[str]:
        names = (f"{kind}/{wildcards.job}" for kind in ("cell", "reference"))
        return self.stamps(
            *next((self.jobs.by_name[name].after for name in names if name in self.jobs.by_name), [])
        )

    def job_command(self, wildcards: Any) -> list[str]:
        # A function, because Snakemake would read braces in a plain parameter as wildcards.
        return [sys.executable, str(PACKAGE / "job.py")]

    def start(self) -> None:
        with plain_errors():
            self.run.root.mkdir(parents=True, exist_ok=True)
            self._lock = open(self.run.root / ".lock", "a")  # noqa: SIM115
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(
                    f"another sweep is writing to {self.run.root}. Wait for it, or set run=NAME."
                ) from None
            for stale in Path(self.work).glob(f"{self.run_key}-*"):
                shutil.rmtree(stale, ignore_errors=True)
            self.folder = Path(self.work) / self.call
            if self.targets == {"plan"} and (self.run.root / "results.csv").exists():
                self.run.write_plan_table()  # the stored plan still describes those results
            else:
                self.run.save()
            tasks = {name: job.task for name, job in self.jobs.by_name.items()}
            for name, task in (tasks | {stage: {"root": str(self.run.root)} for stage in STAGES}).items():
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / f"{name}.json").write_text(json.dumps(task))
        self.progress = Progress(self.folder / FEED, [job.label for job in self.jobs.cells.values()])
        self.progress.start()

    def _faults(self) -> list[str]:
        """What jobs said that could not even leave a record."""
        logs = (path for path in self.folder.glob("*/*.log") if path.stat().st_size)
        return list(dict.fromkeys(f"benchgrid: {path.read_text(errors='replace').strip()}" for path in logs))

    def finish(self) -> None:
        self.progress.end()
        with plain_errors():
            lines, failed = (list(terminal.plan_lines(self.run.plan, self.run.root)), False)
            if self.targets != {"plan"}:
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
            acceptance = conclude.update_baseline(
                run, results, self.updating, run.plan.settings["accept_lost"]
            )
            lines += ["", *terminal.acceptance_lines(acceptance, self.updating, "accept_lost=true")]
        diff = conclude.judge_run(run, results, locate.to_read(run.plan.settings))
        if "diff" in undone or self.updating:
            conclude.write_diff(run, diff)
        if "plot" in undone:
            conclude.plot(run)
        unfinished = any(each.unexpected and each.result.row["status"] in FAILURES for each in diff.cells)
        rerun = typed(run.plan, "update_baseline" if self.updating else None) if unfinished else ""
        return lines + conclude.closing_lines(run, diff, rerun), diff.fails
