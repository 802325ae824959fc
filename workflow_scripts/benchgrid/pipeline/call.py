"""One call of the workflow: its plan, and which of the run's files are out of date."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from benchgrid.analysis.expectations import Expectations, checked_expectations
from benchgrid.analysis.history import damaged_points, keep_earlier
from benchgrid.analysis.previous import settle_previous
from benchgrid.analysis.result import Result
from benchgrid.baselines import locate
from benchgrid.cluster.profile import Site
from benchgrid.core.checksums import altered, refuse_edited
from benchgrid.core.dependencies import ALL_VARIABLES, variable_state
from benchgrid.core.errors import UsageError
from benchgrid.core.host import memory_mb
from benchgrid.core.record import COSTS, WORK
from benchgrid.core.secrets import KNOWN, carriers
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import make_plan
from benchgrid.launch.reads import PLANNED_AT, PLANNED_WITH
from benchgrid.launch.scratch import remove_abandoned_folders
from benchgrid.pipeline import run_folder
from benchgrid.pipeline.jobs import Jobs
from benchgrid.pipeline.outputs import (
    PLOTTED,
    derived_files_of,
    refuse_own_baseline,
    refuse_the_users_files_in_a_sweep,
)
from benchgrid.pipeline.priorities import prioritise
from benchgrid.pipeline.slurm_plugin import mend_slurm_plugin
from benchgrid.pipeline.snakemake_internals import Invocation
from benchgrid.pipeline.staleness import Staleness
from benchgrid.pipeline.submissions import Submissions
from benchgrid.pipeline.task import WRITE_RECORDS
from benchgrid.pipeline.verdict import VERDICT, Verdict


def typed_command() -> list[str]:
    launcher = list(filter(None, [os.environ.get("BENCHGRID_RUN")]))
    if os.environ.get("BENCHGRID_PACKAGED"):
        return [*launcher, "benchgrid", "run", *sys.argv[3:]]  # after the --snakefile that it adds
    return [*launcher, "snakemake", *sys.argv[1:]]


def without_forcing(command: list[str]) -> Iterator[str]:
    names_what_to_force = False
    for typed in command:
        word = typed.replace("F", "") if re.fullmatch(r"-[Fknpq]{2,}", typed) else typed
        names_what_to_force = word in ("--forcerun", "-R") or (names_what_to_force and word[:1] != "-")
        if not (names_what_to_force or word in ("--forceall", "-F") or word.startswith("--forcerun=")):
            yield word


def without_fresh(command: list[str]) -> list[str]:
    words = [word for word in command if not word.startswith("fresh=")]
    flag = next((index for index, word in enumerate(words) if word in ("--config", "-C")), None)
    if flag is None:
        return [*words, "--config", "fresh=false"]
    if words == command:  # it is set in a config file
        return [*words[: flag + 1], "fresh=false", *words[flag + 1 :]]
    has_other_keys = any(word[:1] != "-" for word in words[flag + 1 : flag + 2])
    return words if has_other_keys else words[:flag] + words[flag + 1 :]


def continuing(command: list[str], fresh: bool) -> list[str]:
    """The command that goes on with a run, without the words that would throw away what it has measured."""
    words = list(without_forcing(command))
    return without_fresh(words) if fresh else words


class Call:
    def __init__(self, invocation: Invocation, site: Site, config: Mapping[str, Any]) -> None:
        self.invocation, self.site, in_module = invocation, site, invocation.in_module
        # In another workflow, the command line is that one's.
        self.config = (
            load_config(config) if in_module else load_config(config, invocation.config_files, sys.argv)
        )
        site.settle(self.config)
        self.side_by_side = site.is_cluster or invocation.cores > 1
        if not self.side_by_side:
            self.config.cells_per_device = 1
        os.environ[PLANNED_AT] = str(time.time_ns())
        os.environ[PLANNED_WITH] = variable_state(ALL_VARIABLES)
        command = [] if in_module else continuing(typed_command(), self.config.fresh)
        self.planning = make_plan(self.config, command, site.is_cluster)
        os.environ.update(carriers(KNOWN))  # for the jobs
        self.run, self.notices = self.planning.run, self.planning.notices
        self.declared = run_folder.declared_name(self.run.root)
        """The run's folder as the rules name it."""
        self.folder = invocation.prefixed(self.declared)
        """The same, behind a module's prefix."""
        self.run.root = Path(invocation.prefixed(str(self.run.root)))
        self.ends_well: Callable[[str, str, str], bool] = lambda output, slurm_id, log: False
        """Of a job that has failed on Slurm: whether the jobs after it may run all the same."""
        self.submissions = Submissions(
            self.run.root, lambda output: invocation.cluster_job_id(self.path(output))
        )

    def path(self, output: str) -> str:
        return f"{self.folder}/{output}"

    @property
    def updates(self) -> bool:
        return "update_baseline" in self.invocation.target_rules

    @property
    def measures(self) -> bool:
        passive = {"plan"} if self.invocation.in_module else {"plan", "report"}
        return self.invocation.has_other_targets or not self.invocation.target_rules <= passive

    def _is_forced(self, rule: str, output: str = "") -> bool:
        forced = self.invocation.forced_rules
        return (
            (self.config.fresh and rule != "build_env")
            or rule in forced
            or (rule in WRITE_RECORDS and "measure_cell" in forced)
            or self.path(output) in self.invocation.forced_files
        )

    def _expectations(self, staleness: Staleness) -> Expectations | None:
        config, settings = self.config, self.run.plan.settings
        anew = self._is_forced("measure_cell") or self._is_forced("time_model")

        def is_kept(result: Result) -> bool:
            spec = result.planned.spec
            if not (spec and self.measures):
                return True
            is_forced = any(
                self._is_forced("measure_cell", slot.relative(".json")) for slot in self.run.slots(spec)
            )
            is_timed_again = result.model and result.model.why_untimed(result.cell)
            return not (anew or is_forced or is_timed_again or staleness.of_cell(self.run.slots(spec)))

        self.notices += settle_previous(self.run, is_kept, not self.site.is_cluster)
        self.notices += damaged_points(config.history)
        updates_a_file = self.updates and not settings.follows_history
        is_new = updates_a_file and not locate.to_write(settings).exists() and config.baseline
        location = None if is_new else locate.to_read(settings)
        found = checked_expectations(location, self.run.plan)
        if config.is_given("gate") and set(config.gate) & {*COSTS, *WORK} and not (found and found.run):
            self.notices.append("Time, memory and work are gated only against a run: set baseline=FOLDER.")
        return found

    def _take_over(self) -> None:
        """Locks the folder, and waits for the jobs of a call that was killed."""
        self._lock = run_folder.lock_run(self.run.root)
        if self.measures:
            self.submissions.wait()
        run_folder.remove_partial_files(self.run.root)
        remove_abandoned_folders()
        self.submissions.close()
        run_folder.restore_records(self.run.root)
        self.invocation.drop_backup(self.path("plots"))

    @cached_property
    def jobs(self) -> Jobs:
        """Worked out once Snakemake asks for a rule's input, since only then are its targets known."""
        invocation, run, config = self.invocation, self.run, self.config
        if invocation.submits and not self.site.is_cluster:
            fix = "Add `benchgrid_device: cuda` (or tpu, or cpu) to its default-resources."
            raise UsageError(f"the profile names no device, and the login node cannot tell. {fix}")
        refuse_own_baseline(run)
        refuse_the_users_files_in_a_sweep(run, self.updates)
        run_folder.link(Path(self.folder), run.root)
        if begun := invocation.executes and run.root.exists():
            self._take_over()
        staleness = Staleness(self.planning.axes.envs, self.site.is_cluster)
        # Bad input is refused before a folder is made.
        self.expectations = found = self._expectations(staleness)
        plan_differs = run_folder.stored_plan_differs(run)
        if invocation.executes:
            if not begun:
                self._take_over()
            self._start(plan_differs)
        expected = found.baseline if found and config.retry != "failed" else None
        jobs = Jobs(self.planning, expected, self._is_forced, staleness)
        if self.measures:
            jobs.expand(found.run if found else None, config.cells_per_job)
        pending = [job for job in jobs.by_output.values() if job.pending]
        for slot in (slot for job in pending for slot in job.slots if slot.spec.extras):
            refuse_edited(slot.dumps)
        if invocation.executes:
            prioritise(pending, config.replicates, self.side_by_side)
        outdated = [job.output for job in pending if jobs.exists(job.output)]
        # Snakemake does not make a missing input of tables that exist.
        if pending or plan_differs or not self.measures:
            outdated.append("results.csv")
        outdated += altered(run.root, derived_files_of(run.plan))
        if altered(run.root / "plots") or not jobs.exists("plots"):
            outdated.append(PLOTTED)
        outdated += ([VERDICT] if not Verdict.is_current(run) else []) + ["accepted.txt"]
        prints_summary = invocation.executes and not invocation.in_module
        if prints_summary:
            outdated.append("passed.txt")
        invocation.forced_files.update(map(self.path, outdated))
        return jobs

    def _start(self, plan_differs: bool) -> None:
        if self.config.fresh and self.measures:
            keep_earlier(self.run)
        only_plans = self.invocation.target_rules == {"plan"} and not self.measures
        if only_plans and (self.run.root / "results.csv").exists():
            self.run.write_plan_table()  # the stored plan still describes those results
        else:
            run_folder.store_plan(self.run, plan_differs)
        self.invocation.drop_default_rate_limit()
        if self.invocation.submits:
            mend_slurm_plugin().ends_well = self.ends_well
        else:
            self.invocation.limit_memory(memory_mb())  # large models then take turns
