"""What the Snakefile and its rules call: one call of the workflow, from its config to its exit status."""

import inspect
import json
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

from benchgrid.analysis.expectations import Expectations, checked_expectations
from benchgrid.analysis.history import damaged_points, keep_earlier, settle_previous
from benchgrid.baselines import locate
from benchgrid.cluster.profile import Resource, Site
from benchgrid.core.collecting import collect_rarely
from benchgrid.core.errors import USERS_ERRORS, UsageError, describe
from benchgrid.core.host import memory_mb
from benchgrid.core.packaged import PACKAGE
from benchgrid.core.record import COSTS
from benchgrid.core.run import lock_run
from benchgrid.core.text import count, digest
from benchgrid.pipeline.chatter import Chatter
from benchgrid.pipeline.closing import STAGES, fault_lines, final_verdict
from benchgrid.pipeline.jobs import Again, Job, Jobs, needed_jobs
from benchgrid.pipeline.scheduling import calm_scheduler
from benchgrid.pipeline.submissions import Submissions
from benchgrid.report import terminal
from benchgrid.report.progress import FEED, Progress
from benchgrid.report.shown import plots_to_show, wants_snakemakes_report

WORK = Path(".snakemake/benchgrid")
ATTEMPT = "BENCHGRID_ATTEMPT"
NO_JOB = Job({"after": []})


def say(*lines: str) -> None:
    if lines:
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


def per_job(function: Callable[..., Any]) -> Callable[..., Any]:
    """Snakemake inspects a rule's function for every job, which is quick if it carries its signature."""
    wrapped = partial(function)
    wrapped.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return wrapped


class Workflow:
    def __init__(self, snakemake: Any, config: Mapping[str, Any]) -> None:
        self.snakemake, self.call, self.site = snakemake, "node", Site.of(snakemake)
        # In another workflow, the command line and the handlers are that one's.
        self.in_module = not snakemake.modifier.is_main_snakefile()
        # For the rules' commands. In a variable, no character of a path means anything.
        os.environ.update(BENCHGRID_PYTHON=sys.executable, BENCHGRID_JOB=str(PACKAGE / "pipeline" / "job.py"))
        # A cluster's job parses the Snakefile again, and needs only its task file.
        if not snakemake.is_main_process:
            return
        from benchgrid.grid.config import load_config
        from benchgrid.grid.plan import make_plan

        collect_rarely()
        files = list(map(Path, snakemake.overwrite_configfiles))
        with plain_errors():
            self.config = load_config(config) if self.in_module else load_config(config, files, sys.argv)
            self.site.settle(self.config)
            if not self._side_by_side:
                self.config.cells_per_device = 1
            self.planning = make_plan(
                self.config, [] if self.in_module else typed_command(), self.site.is_cluster
            )
            self.run = self.planning.run
            self.run_key = digest(str(self.run.root.resolve()))
        self.attempt = int(os.environ.pop(ATTEMPT, 0))
        self.call = f"{self.run_key}-{uuid.uuid4().hex[:8]}"
        self.folder = WORK / self.call
        self._lock: IO[str] | None = None
        self.submissions = Submissions(self.folder)
        self.chatter = Chatter(snakemake, self.submissions.notice, quiet=not self.in_module)

    @property
    def _side_by_side(self) -> bool:
        return self.site.is_cluster or (self.snakemake.resource_settings.cores or 1) > 1

    # Snakemake knows its targets only after parsing, so all that depends on them is worked out on first use.

    @property
    def targets(self) -> set[str]:
        return set(() if self.in_module else self.snakemake.dag_settings.targets) or {"all"}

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
        return checked_expectations(location, self.run.plan)

    @property
    def measures(self) -> bool:
        return not self.targets <= {"plan", "report"}

    @property
    def executes(self) -> bool:
        return self.snakemake.executor_plugin is not None and not self.snakemake.dryrun

    def _take_over(self) -> None:
        """From calls that were killed, whose jobs may still be at work."""
        self._lock = lock_run(self.run.root)
        for stale in WORK.glob(f"{self.run_key}-*"):
            earlier = Submissions(stale)
            if self.measures:
                earlier.wait(say)
            if not earlier.alive():
                earlier.explain()
                shutil.rmtree(stale, ignore_errors=True)

    def _needed_jobs(self) -> Jobs:
        config, first = self.config, not self.attempt
        if self.snakemake.non_local_exec and not self.site.is_cluster:
            fix = "Add `benchgrid_device: cuda` (or tpu, or cpu) to its default-resources."
            raise UsageError(f"the profile names no device, and the login node cannot tell. {fix}")
        if self.executes and self.run.root.exists():
            self._take_over()
        fresh = config.fresh and first and self.measures
        everything = fresh or (first and self.measures and self.snakemake.dag_settings.forceall)
        self.planning.notices += settle_previous(self.run, everything, self.site.is_cluster)
        self.planning.notices += damaged_points(config.history)
        expectations = self._expectations()
        gates_costs = config.is_given("gate") and set(config.gate) & set(COSTS)
        if gates_costs and not (expectations and expectations.run):
            self.planning.notices.append("Time and memory are gated only against a run: set baseline=FOLDER.")
        if not self.measures:
            return Jobs()
        if fresh and self.executes:
            keep_earlier(self.run)
        usual = Again.FAILED if config.retry == "failed" else Again.UNEXPECTED
        again = Again.EVERYTHING if everything else usual if first else Again.PASSING_FAULTS
        jobs = needed_jobs(self.run, self.planning.axes.envs, expectations, again, config.cells_per_job)
        if self._side_by_side and config.replicates == 1:  # replicates keep their shuffled order
            jobs.put_long_ones_first()
        return jobs

    @cached_property
    def jobs(self) -> Jobs:
        if not self.snakemake.is_main_process or self.snakemake.dag_settings is None:
            return Jobs()
        with plain_errors():
            jobs = self._needed_jobs()
        for job in jobs.by_name.values():
            job.task |= {"resources": self.site.request(job, self.config), "in_module": self.in_module}
        if self.snakemake.local_exec and self.snakemake.global_resources.get("mem_mb").value is None:
            self.snakemake.register_resource("mem_mb", memory_mb())  # large models then take turns
        if self.executes:
            calm_scheduler(self.snakemake)
        notes = [*self.planning.notices, *jobs.notices()]
        say(self._opening(jobs), *(f"Note: {note}" for note in notes))
        if self.in_module and self.executes:
            self._start(jobs)
        return jobs

    def _opening(self, jobs: Jobs) -> str:
        plan = self.run.plan
        parts = {
            "to measure": sum(
                len(job.labels) for name, job in jobs.by_name.items() if name.startswith("cell/")
            ),
            "to compare in pairs": 2 * sum(name.startswith("pair/") for name in jobs.by_name),
            "already measured": jobs.reused,
            "failed as expected (retry=failed runs them again)": jobs.expected,
            "skipped": sum(not planned.spec for planned in plan.cells),
        }
        head = f"{count(len(plan.cells), 'cell')} of {plan.settings.suite} on {plan.settings.device}"
        head += " (shard {}/{})".format(*plan.shard) if plan.shard else ""
        head += f", {len(plan.replicates)} processes each" if len(plan.replicates) > 1 else ""
        work = ", ".join(f"{number} {words}" for words, number in parts.items() if number)
        return ": ".join(filter(None, ["benchgrid", head, work]))

    def stamps(self, *names: str) -> list[str]:
        return [f"{WORK}/{self.call}/{name}.done" for name in names]

    def pattern(self, name: str) -> str:
        """Of a rule's file. The call is a wildcard, so that a cluster's job is told it."""
        return f"{WORK}/{{call}}/{name}"

    @property
    def everything(self) -> list[str]:
        """The inputs of the default target."""
        if self.snakemake.is_main_process and not self.in_module and wants_snakemakes_report():
            with plain_errors():
                return plots_to_show(self.run.root)
        return self.stamps("verdict" if self.in_module else "plot")

    def measurements(self, wildcards: Any) -> list[str]:
        return self.stamps(*self.jobs.by_name)

    @cached_property
    def _by_wildcard(self) -> dict[str, Job]:
        return {name.partition("/")[2]: job for name, job in self.jobs.by_name.items() if "env/" not in name}

    def _job(self, wildcards: Any) -> Job:
        return self._by_wildcard.get(wildcards.job, NO_JOB)

    def prerequisites(self, wildcards: Any) -> list[str]:
        return self.stamps(*self._job(wildcards).after)

    @property
    def _schedules(self) -> bool:
        """A dry run starts nothing, and a rule's functions are slow to call for every job."""
        return not self.snakemake.output_settings.dryrun

    @property
    def priority(self) -> int | Callable[[Any], int]:
        def by_position(wildcards: Any) -> int:
            return len(self.jobs.by_name) - self._job(wildcards).position

        return per_job(by_position) if self._schedules else 0

    def resources(self, kind: str) -> dict[str, Resource]:
        def asked(name: str, wildcards: Any) -> int | str | None:
            if self.snakemake.is_main_process:
                return self._job(wildcards).task.get("resources", {}).get(name)
            task = json.loads((WORK / wildcards.call / kind / f"{wildcards.job}.json").read_bytes())
            return task["resources"].get(name)

        names = self.site.resource_names if self._schedules or self.site.is_cluster else []
        return {name: per_job(partial(asked, name)) for name in names}

    @property
    def active_env(self) -> str | Callable[[Any], str] | None:
        """None in a module: where Snakemake keeps metadata, it would ask conda about this env."""
        if self.in_module:
            return None
        return (lambda wildcards: sys.prefix) if "{" in sys.prefix else sys.prefix  # braces are wildcards

    def start(self) -> None:
        self._start(self.jobs)

    def _start(self, jobs: Jobs) -> None:
        tasks = {name: job.task for name, job in jobs.by_name.items()}
        tasks |= {stage: {"root": str(self.run.root)} for stage in (*STAGES, "verdict")}
        with plain_errors():
            self._lock = self._lock or lock_run(self.run.root)
            if self.targets == {"plan"} and (self.run.root / "results.csv").exists():
                self.run.write_plan_table()  # the stored plan still describes those results
            else:
                self.run.save()
            for name, task in tasks.items():
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / f"{name}.json").write_text(json.dumps(task))
        labels = [label for job in jobs.cells.values() for label in job.labels]
        self.progress = Progress(self.folder / FEED, labels, jobs.efforts())
        self.progress.start()
        if interval := getattr(self.snakemake.executor_settings, "init_seconds_before_status_checks", None):
            self.submissions.watch(interval)

    def _try_again(self, cells: int) -> None:
        """As a new call, because Snakemake's own retries cannot tell a lost node from a model's error."""
        say(f"Submitting {count(cells, 'cell')} again after a transient fault.")
        shutil.rmtree(self.folder, ignore_errors=True)
        if self.snakemake.overwrite_workdir:
            os.chdir(os.environ.get("PWD", "."))
        os.execve(sys.executable, sys.orig_argv, {**os.environ, ATTEMPT: str(self.attempt + 1)})

    def finish(self) -> None:
        self.progress.end()
        with plain_errors():
            say(*fault_lines(self.folder, self.chatter.refusals))
            if self.chatter.refusals:
                self.submissions.forget_refused_memory()
            if (passing := self.submissions.explain()) and self.attempt < self.config.retries:
                self._try_again(passing)
            if self.targets == {"plan"}:
                lines, failed = list(terminal.plan_lines(self.run.plan, self.run.root)), False
            else:
                lines, failed = final_verdict(self.run, self.folder, self.updating, self.config.accept_lost)
            say(*lines)
            shutil.rmtree(self.folder, ignore_errors=True)
        sys.exit(int(failed))
