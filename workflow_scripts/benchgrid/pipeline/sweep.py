"""What the Snakefile and its rules call: file names, each job's inputs and resources, the handlers."""

import inspect
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake.io import ancient
from snakemake.logging import logger

from benchgrid.cluster.profile import Needs, Site
from benchgrid.core.garbage import collect_rarely
from benchgrid.core.host import memory_mb
from benchgrid.core.output import say
from benchgrid.core.text import count, digest
from benchgrid.launch.fork_servers import allow_fork_servers
from benchgrid.launch.scratch import sweep_folder
from benchgrid.launch.turns import ONE_AT_A_TIME
from benchgrid.pipeline.log_filter import keep_secrets_out_of_the_log, quieten_terminal
from benchgrid.pipeline.run_folder import declared_name, restore_records
from benchgrid.pipeline.snakemake_internals import Invocation
from benchgrid.pipeline.task import JOB_ID, OUTPUTS, WRITE_RECORDS, Task, task_file
from benchgrid.pipeline.verdict import write_passed
from benchgrid.report.ownership import holds_files_of_the_users
from benchgrid.report.progress import plain_errors
from benchgrid.timing.model_timer import MOST_SETS
from benchgrid.timing.side import PROCESSES

if TYPE_CHECKING:
    from benchgrid.pipeline.jobs import Job, Jobs

# For the rules' commands. In a variable, no character of a path means anything.
os.environ.update(BENCHGRID_PYTHON=sys.executable, BENCHGRID_JOB=str(Path(__file__).with_name("run_job.py")))
PARSES = itertools.count()
SWEEPS: dict[tuple[int, str], "Sweep"] = {}


def sweep_for(workflow: Any, rules: Any, config: Mapping[str, Any]) -> "Sweep":
    """A module is parsed anew for each `use rule` statement, and stays one sweep."""
    invocation = Invocation(workflow, rules)
    key = id(workflow), digest([config, invocation.prefixed("results")])
    if key not in SWEEPS:
        SWEEPS[key] = Sweep(invocation, config)
    return SWEEPS[key]


def per_job(function: Callable[..., Any], *arguments: str) -> Callable[..., Any]:
    """Snakemake inspects a rule's function for every job, which is quick if it carries its signature."""
    bound = partial(function, *arguments)
    bound.__signature__ = inspect.signature(bound)  # type: ignore[attr-defined]
    return bound


class Sweep:
    def __init__(self, invocation: Invocation, config: Mapping[str, Any]) -> None:
        self.invocation, self.site = invocation, Site(invocation.default_resources)
        self.in_module, self.is_main = invocation.in_module, invocation.is_main_process
        self.compares, self.draws, self.retries, self.accept_lost = False, False, None, False
        self.trains = False
        # A job that parses the Snakefile again plans nothing, and so cannot come to another grid.
        inherited = f"BENCHGRID_FOLDER_{next(PARSES)}"
        if self.is_main or inherited not in os.environ:
            from benchgrid.pipeline.call import Call
            from benchgrid.pipeline.monitor import Monitor

            collect_rarely()
            with plain_errors():
                self.call = call = Call(invocation, self.site, config)
            self.monitor, os.environ[inherited] = Monitor(call), call.declared
            call.ends_well = self.monitor.ends_well
            self.compares, self.draws = bool(call.config.compare), call.config.plots
            self.trains = "train" in call.config.modes
            self.retries = call.config.retries if self.site.is_cluster else None
            self.accept_lost = call.config.accept_lost
        self.folder = os.environ[inherited]
        keep_secrets_out_of_the_log()
        if self.is_main and not self.in_module:
            quieten_terminal(invocation, self.folder)

    @cached_property
    def jobs(self) -> "Jobs":
        with plain_errors():
            jobs = self.call.jobs
        logger.addHandler(self.monitor)
        is_local = not (self.site.is_cluster or self.invocation.is_dry_run)
        if is_local and sum(job.pending for job in jobs.by_output.values()) > 1:
            allow_fork_servers()
            if not self.call.side_by_side:
                os.environ[ONE_AT_A_TIME] = str(sweep_folder() / "one-at-a-time.lock")
        return jobs

    def _existing(self, name: str) -> list[str]:
        """A dry run writes no plan."""
        return [f"{self.folder}/{name}"] if self.is_main and self.jobs.exists(name) else []

    def plan(self, wildcards: Any) -> list[str]:
        return self._existing("plan.json")

    def plan_table(self, wildcards: Any) -> list[str]:
        return self._existing("plan.csv")

    def root(self, wildcards: Any) -> str:
        return str(self.call.run.root) if self.is_main else ""

    def results(self, wildcards: Any) -> list[str]:
        return [f"{self.folder}/{output}" for output in self.jobs.results()] if self.is_main else []

    def baseline(self, wildcards: Any) -> list[str]:
        """The file that the diff reads, or the job that first updates it."""
        if self.is_main and self.jobs and self.call.updates:
            return [f"{self.folder}/accepted.txt"]
        found = self.call.expectations if self.is_main else None
        paths = [found.location.path.absolute()] if found else []
        return [str(path) for path in paths if path.is_file() and declared_name(path) == str(path)]

    def _job(self, rule: str, wildcards: Any) -> "Job":
        return self.jobs.by_output[OUTPUTS[rule].format(wildcards[0])]

    def _task_file(self, rule: str, wildcards: Any) -> Path:
        return task_file(Path(self.invocation.prefixed(self.folder)), OUTPUTS[rule].format(wildcards[0]))

    def _inputs(self, rule: str, wildcards: Any) -> list[str]:
        if not self.is_main:
            # The node's Snakemake is about to overwrite the id that the submitting one stored.
            self._task_file(rule, wildcards).with_suffix(JOB_ID).write_text(os.getenv("SLURM_JOB_ID", ""))
            return []
        if not (job := self.jobs.by_output.get(OUTPUTS[rule].format(wildcards[0]))):
            return [f"{self.folder}/a file that this grid does not make"]
        if job.pending:  # a cell that fails as expected has no record, and is not timed
            needed = (each for each in job.after if each.pending or self.jobs.exists(each.output))
            return [
                f"{self.folder}/{each.output}" for each in (needed if rule == "time_model" else job.after)
            ]
        # Making a missing reference would measure all its cells again.
        return [
            ancient(f"{self.folder}/{each.output}") for each in job.after if self.jobs.exists(each.output)
        ]

    def inputs(self, rule: str) -> Callable[..., list[str]]:
        return per_job(self._inputs, rule)

    def priority(self, rule: str) -> int | Callable[..., int]:
        """A dry run starts nothing, and a rule's functions are slow to call for every job."""
        if self.invocation.is_dry_run or not self.is_main:
            return 0
        return per_job(lambda wildcards: self._job(rule, wildcards).priority)

    def _resource(self, rule: str, name: str, wildcards: Any) -> int | str | None:
        if not self.is_main:
            return Task.read(self._task_file(rule, wildcards)).resources[name]
        job, config, site = self._job(rule, wildcards), self.call.config, self.site
        several = {"compute_reference": 2, "recheck_cell": config.replicates}
        processes = several.get(rule, len(job.slots))
        if rule == "time_model":
            processes *= MOST_SETS if config.compare else 2 * PROCESSES
        on_cpu = rule == "compute_reference" and job.slots[0].spec.reference_device == "cpu"
        memory = self.jobs.memory_mb(job, site.usual_memory_mb(config) if site.is_cluster else memory_mb())
        if (
            rule == "time_model"
        ):  # it can time its cells one at a time, so it never asks for more than there is
            on_host = self.call.run.plan.settings.device == "cpu" and config.device_memory_mb
            memory = min(
                memory, (on_host or memory) if site.is_cluster else self.invocation.memory_limit_mb or memory
            )
        needs = Needs(memory, processes, on_cpu, job.devices, job.may_span_nodes)
        return self.site.request(needs, config)[name]

    def resources(self, rule: str) -> dict[str, str | Callable[..., int | str | None]]:
        if self.invocation.is_dry_run and not self.site.is_cluster:
            # Snakemake's default is a function too, and a sixth of a large dry run.
            is_default = self.site.defaults.get("tmpdir", "system_tmpdir") == "system_tmpdir"
            return {"tmpdir": tempfile.gettempdir()} if is_default else {}
        return {name: per_job(self._resource, rule, name) for name in self.site.resource_names}

    @property
    def timing_threads(self) -> int:
        """None of --cores: it takes its rounds between our other jobs, or stops them meanwhile."""
        return 1 if self.site.is_cluster or self.in_module else 0

    def active_env(self, wildcards: Any) -> str | None:
        """None where Snakemake keeps metadata, for which it would ask conda about this env."""
        return None if self.invocation.keeps_metadata else sys.prefix

    def plots_folder(self) -> list[str]:
        """Snakemake may delete an output, so a folder that holds a file of the user's is none."""
        folder = f"{self.folder}/plots"
        return [] if self.is_main and holds_files_of_the_users(self.call.run.root / "plots") else [folder]

    def on_start(self) -> None:
        self.monitor.interruption.watch()

    def on_success(self) -> None:
        """A failed cell's job ends well. Only the gate may forgive it, which a call need not reach."""
        root = self.call.run.root
        restore_records(root)
        if self.monitor.cell_failed and not (root / "passed.txt").exists():
            sys.exit(1)

    def on_error(self) -> None:
        """A lost job keeps the later rules from running, so this does their work and sets the status."""
        from benchgrid.pipeline.stages import STAGES, conclude, leave_update_undone, run_stage

        call, outputs = self.call, self.invocation.unfinished_outputs()
        stages = [rule for rule, output in STAGES.items() if call.path(output) in outputs]
        with plain_errors():
            call.submissions.close()
            restore_records(call.run.root)
            if self.monitor.interruption.happened and "accept_results" in stages:
                sys.exit(leave_update_undone(call.run))
            if self.monitor.stage_failed or "aggregate_records" not in stages:
                sys.exit(1)
            if "pass_gate" not in stages:  # as with --until, or a table as the target
                for rule in stages:
                    run_stage(rule, call.run.root, self.accept_lost)
                sys.exit(1)
            verdict = conclude(call.run, call.updates, self.accept_lost)
        unfinished = (job.slots for job in self.monitor.to_run() if job.rule in WRITE_RECORDS)
        unreached = sum(not any(slot.failure.exists() for slot in slots) for slots in unfinished)
        if any(job.rule == "time_model" for job in self.monitor.to_run()) and not (
            unreached or verdict.fails
        ):
            sys.exit(
                "Failed: the timing did not end, so a verdict may be missing. Type the same command again."
            )
        if unreached and not verdict.fails:
            sys.exit(f"Failed: {count(unreached, 'job')} did not run, so the tables hold earlier records.")
        say(*verdict.lines)
        sys.exit(0 if write_passed(call.run.root) else 1)
