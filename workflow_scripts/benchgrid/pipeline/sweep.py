"""What the Snakefile and its rules call: file names, and each job's inputs and resources."""

import inspect
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from snakemake.io import ancient

from benchgrid.cluster.profile import Site
from benchgrid.core.errors import UsageError
from benchgrid.core.garbage import collect_rarely
from benchgrid.core.host import memory_mb
from benchgrid.core.text import digest
from benchgrid.launch.fork_servers import allow_fork_servers
from benchgrid.launch.scratch import sweep_folder
from benchgrid.launch.turns import ONE_AT_A_TIME
from benchgrid.pipeline.invocation import Invocation
from benchgrid.pipeline.jobs import FOLDER, PREPARING, Job
from benchgrid.pipeline.log_filter import keep_secrets_out_of_the_log, quieten_terminal
from benchgrid.pipeline.outputs import derived_files_of
from benchgrid.pipeline.resources import request_of
from benchgrid.pipeline.run_folder import declared_name
from benchgrid.pipeline.task_files import CALL, DRAFT, modified_ns
from benchgrid.report.ownership import holds_files_of_the_users
from benchgrid.report.progress import plain_errors

# For the rules' commands. In a variable, no character of a path means anything.
os.environ.update(BENCHGRID_PYTHON=sys.executable, BENCHGRID_JOB=str(Path(__file__).with_name("run_job.py")))
PARSES = itertools.count()
SWEEPS: dict[tuple[int, str], "NodeSweep"] = {}
Files = list[str]


def sweep_for(workflow: Any, config: Mapping[str, Any]) -> "NodeSweep":
    """A module is parsed anew for each `use rule` statement, and stays one sweep."""
    invocation = Invocation(workflow)
    key = id(workflow), digest([config, invocation.prefixed("results")])
    if key not in SWEEPS:
        inherited = f"BENCHGRID_FOLDER_{next(PARSES)}"
        if invocation.is_main_process or inherited not in os.environ:
            with plain_errors():
                SWEEPS[key] = Sweep(invocation, config)
            os.environ[inherited] = SWEEPS[key].folder
        else:
            SWEEPS[key] = NodeSweep(invocation, os.environ[inherited])
        keep_secrets_out_of_the_log()
    return SWEEPS[key]


def per_job(function: Callable[..., Any], *arguments: str) -> Callable[..., Any]:
    """Snakemake inspects a rule's function for every job, which is quick if it carries its signature."""
    bound = partial(function, *arguments)
    bound.__signature__ = inspect.signature(bound)  # type: ignore[attr-defined]
    return bound


class NodeSweep:
    """Where a job parses the Snakefile again. It plans nothing, and so cannot come to another grid."""

    compares = trains = serves = draws = accept_lost = False
    retries: int | None = None

    def __init__(self, invocation: Invocation, folder: str) -> None:
        self.invocation, self.folder, self.in_module = invocation, folder, invocation.in_module
        self.site, self.root = Site(invocation.default_resources), invocation.prefixed(folder)
        self.draft: Files = []
        self.this_call: Files = []
        self.flags: Files = []
        self.kept_earlier: Files = []
        self.baseline: Files = []
        self.tables: Files = []
        self.plots_folder = [f"{folder}/plots"]
        # None of --cores: it takes its rounds between our other jobs, or stops them meanwhile.
        self.timing_threads = 1 if self.site.is_cluster or self.in_module else 0

    def _task(self, rule: str, wildcards: Any) -> Files:
        return [f"{self.folder}/{FOLDER}/{rule}/{wildcards.name}.json"]

    def _before(self, rule: str, wildcards: Any) -> Files:
        return []

    def _resource(self, rule: str, name: str, wildcards: Any) -> int | str | None:
        return Job.read(Path(self.invocation.prefixed(self._task(rule, wildcards)[0]))).resources.get(name)

    def task(self, rule: str) -> Callable[..., Files]:
        return per_job(self._task, rule)

    def before(self, rule: str) -> Callable[..., Files]:
        """The flags of the jobs that a job of this rule needs."""
        return per_job(self._before, rule)

    def priority(self, rule: str) -> int | Callable[..., int]:
        return 0

    def resources(self, rule: str) -> Mapping[str, str | Callable[..., int | str | None]]:
        return {name: per_job(self._resource, rule, name) for name in self.site.resource_names}

    def run_path(self, wildcards: Any) -> str:
        """The run's folder, as a job sees it."""
        return self.root

    def no_conda(self, wildcards: Any) -> None:
        """Jobs run in Snakemake's own Python, and start their cells in the envs of envs/."""


class Sweep(NodeSweep):
    def __init__(self, invocation: Invocation, config: Mapping[str, Any]) -> None:
        from benchgrid.pipeline.call import Call
        from benchgrid.pipeline.monitor import Monitor

        collect_rarely()
        self.call = call = Call(invocation, Site(invocation.default_resources), config)
        super().__init__(invocation, call.declared)
        run, settings, wanted = call.run, call.config, call.wanted
        self.root, self.jobs = str(run.root), {(job.rule, job.name): job for job in wanted.jobs}
        self.compares, self.trains = bool(settings.compare), "train" in settings.modes
        self.draws, self.serves = settings.plots, any(each.deployments for each in run.plan.grid)
        self.accept_lost = settings.accept_lost
        self.draft = [self._new_file] if call.is_outdated and invocation.only_looks else self._existing(DRAFT)
        self.this_call = [] if self.in_module else self._existing(CALL)
        self.flags = self._flags_of([job for job in wanted.jobs if job.rule not in PREPARING])
        self.kept_earlier = self._flags_of([job for job in wanted.jobs if job.rule == "keep_earlier"])
        self.tables = [f"{self.folder}/{name}" for name in derived_files_of(run.plan)]
        paths = [call.expectations.location.path.absolute()] if call.expectations else []
        self.baseline = [str(path) for path in paths if path.is_file() and declared_name(path) == str(path)]
        if holds_files_of_the_users(run.root / "plots"):  # Snakemake may delete an output
            self.plots_folder = []
        self.monitor = Monitor(call)
        if not self.in_module:
            quieten_terminal(invocation, self.folder)
        if self.site.is_cluster:
            from benchgrid.pipeline.slurm_executor import use_for

            self.retries, self.limit_mb = settings.retries, None
            use_for({invocation.prefixed(f"{self.folder}/{job.flag}"): job for job in wanted.jobs})
        elif not invocation.only_looks:
            self.limit_mb = invocation.limit_memory(memory_mb())  # large models then take turns
            if len(wanted.to_run) != 1:  # a user may force all of them
                allow_fork_servers()
            if not call.side_by_side:
                os.environ[ONE_AT_A_TIME] = str(sweep_folder() / "one-at-a-time.lock")

    @cached_property
    def _new_file(self) -> str:
        """For a call that writes nothing: an input that is newer than any output."""
        (path := sweep_folder() / "changes").write_text(str(os.getpid()))
        return str(path)

    def _existing(self, name: str) -> Files:
        return [f"{self.folder}/{name}"] if os.path.exists(f"{self.root}/{name}") else []

    def _flags_of(self, jobs: list[Job]) -> Files:
        """Only in a call that writes nothing can a job be done and have none."""
        return [f"{self.folder}/{job.flag}" for job in jobs if not job.is_done or self._existing(job.flag)]

    def _task(self, rule: str, wildcards: Any) -> Files:
        if self.invocation.submits and not self.site.is_cluster:
            fix = "Add `benchgrid_device: cuda` (or tpu, or cpu) to its default-resources."
            with plain_errors():
                raise UsageError(f"the profile names no device, and the login node cannot tell. {fix}")
        job = self.jobs[rule, wildcards.name]
        if self.invocation.only_looks and not job.is_done:
            return [self._new_file] if self._existing(job.flag) else []
        return list(map(ancient, self._existing(job.task)))

    def _before(self, rule: str, wildcards: Any) -> Files:
        job, files = self.jobs[rule, wildcards.name], []
        own_ns = modified_ns(job.root / job.flag) if job.is_done else None
        for each in job.after:
            # Only where no flags were written. A reference may have gained a precision for another cell.
            is_newer = own_ns is not None and (modified_ns(each.root / each.flag) or 0) > own_ns
            files += [ancient(flag) if is_newer else flag for flag in self._flags_of([each])]
        return files

    def priority(self, rule: str) -> int | Callable[..., int]:
        """A dry run starts nothing, and a rule's functions are slow to call for every job."""
        if self.invocation.only_looks:
            return 0
        return per_job(lambda wildcards: self.jobs[rule, wildcards.name].priority)

    def _resource(self, rule: str, name: str, wildcards: Any) -> int | str | None:
        return request_of(self.jobs[rule, wildcards.name], self.site, self.call.config, self.limit_mb)[name]

    def resources(self, rule: str) -> Mapping[str, str | Callable[..., int | str | None]]:
        if self.invocation.only_looks and not self.site.is_cluster:
            # Snakemake's default is a function too, and a sixth of a large dry run.
            is_default = self.site.defaults.get("tmpdir", "system_tmpdir") == "system_tmpdir"
            return {"tmpdir": tempfile.gettempdir()} if is_default else {}
        return super().resources(rule)

    def on_start(self) -> None:
        self.invocation.before_the_first_job(f"{self.folder}/plots")

    def on_error(self) -> None:
        """After Ctrl-C or a job that was killed, does what the target `report` does, and fails."""
        if left := self.monitor.jobs_left:
            from benchgrid.pipeline.stages import report_after_a_break

            with plain_errors():
                report_after_a_break(Path(self.root), left)
        sys.exit(1)
