"""One call of the workflow, while its Snakefile is parsed: plans the run, and writes its task files."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchgrid.analysis.expectations import Expectations, checked_expectations
from benchgrid.analysis.history import damaged_points
from benchgrid.analysis.previous import names_previous, settle_previous
from benchgrid.baselines import locate
from benchgrid.cluster.profile import Site
from benchgrid.core.checksums import altered, refuse_edited
from benchgrid.core.dependencies import ALL_VARIABLES, variable_state
from benchgrid.core.host import read_system_file
from benchgrid.core.metrics import COSTS, WORK
from benchgrid.core.secrets import KNOWN, carriers
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import make_plan
from benchgrid.launch.reads import PLANNED_AT, PLANNED_WITH
from benchgrid.launch.scratch import remove_abandoned_folders
from benchgrid.pipeline import run_folder, task_files
from benchgrid.pipeline.invocation import Invocation
from benchgrid.pipeline.outcomes import Outcomes
from benchgrid.pipeline.outputs import (
    AGGREGATED,
    STAGE_FILES,
    derived_files_of,
    refuse_own_baseline,
    refuse_the_users_files_in_a_sweep,
    state_of_records,
)
from benchgrid.pipeline.priorities import prioritise
from benchgrid.pipeline.resources import request_of
from benchgrid.pipeline.submissions import Submissions
from benchgrid.pipeline.typed_command import continuing, typed_command
from benchgrid.pipeline.verdict import Verdict
from benchgrid.pipeline.wanted import Wanted


class Call:
    def __init__(self, invocation: Invocation, site: Site, config: Mapping[str, Any]) -> None:
        self.invocation, self.site, in_module = invocation, site, invocation.in_module
        # In another workflow, the command line is that one's.
        self.config = (
            load_config(config)
            if in_module
            else load_config(config, invocation.config_files, invocation.words)
        )
        site.settle(self.config)
        self.side_by_side = site.is_cluster or invocation.cores > 1
        if not self.side_by_side:
            self.config.cells_per_device = 1
        os.environ[PLANNED_AT] = str(time.time_ns())
        os.environ[PLANNED_WITH] = variable_state(ALL_VARIABLES)
        command = [] if in_module else continuing(typed_command(invocation.words), self.config.fresh)
        self.planning = make_plan(self.config, command, site.is_cluster)
        os.environ.update(carriers(KNOWN))  # for the jobs
        run, self.notices = self.planning.run, self.planning.notices
        self.run, self.declared = run, run_folder.declared_name(run.root)
        """The second is the run's folder as the rules name it."""
        run.root = Path(invocation.prefixed(str(run.root)))
        refuse_own_baseline(run)
        refuse_the_users_files_in_a_sweep(run)
        run_folder.link(Path(invocation.prefixed(self.declared)), run.root)
        # Bad input is refused before a folder is made.
        if has_begun := run.root.exists():
            self._take_over()
        outcomes = Outcomes(self.planning, site.is_cluster)
        self.expectations = found = self._expectations(outcomes)
        expected = found.baseline if found and self.config.retry != "failed" else None
        self.wanted = Wanted(
            outcomes, self.config.fresh, self.config.cells_per_job, expected, found.run if found else None
        )
        for job in self.wanted.to_run if invocation.measures else ():
            for slot in (slot for slot in job.slots if slot.spec.extras):
                refuse_edited(slot.dumps)
        self.is_outdated = (
            bool(self.wanted.to_run) or invocation.forces_measuring or self._are_tables_outdated()
        )
        if not has_begun:
            self._take_over()
        if not invocation.only_looks:
            self._write_task_files()

    def _take_over(self) -> None:
        """Locks the folder, and waits for the jobs of a call that was killed."""
        if not self.invocation.only_looks:
            self._lock = run_folder.lock_run(self.run.root)
            if self.invocation.measures:
                Submissions(self.run.root).wait()
            remove_abandoned_folders()

    def _expectations(self, outcomes: Outcomes) -> Expectations | None:
        config, settings = self.config, self.run.plan.settings
        if names_previous(settings.baseline):
            measures = self.invocation.measures
            replaces_all = self.invocation.forces_measuring or (measures and config.fresh)
            lasting = {} if replaces_all else outcomes.lasting_identities(measures)
            self.notices += settle_previous(self.run, lasting, not self.site.is_cluster)
        self.notices += damaged_points(config.history)
        may_make_it = self.invocation.updates_baseline and not settings.follows_history
        is_new = may_make_it and not locate.to_write(settings).exists() and config.baseline
        found = checked_expectations(None if is_new else locate.to_read(settings), self.run.plan)
        if config.is_given("gate") and set(config.gate) & {*COSTS, *WORK} and not (found and found.run):
            self.notices.append("Time, memory and work are gated only against a run: set baseline=FOLDER.")
        return found

    def _are_tables_outdated(self) -> bool:
        """In a way that no file's time shows. Snakemake sees to those that are missing."""
        root = self.run.root
        present = [
            name
            for name in ("plan.json", *STAGE_FILES, *derived_files_of(self.run.plan))
            if (root / name).exists()
        ]
        return (
            task_files.draft_differs(self.run)
            or read_system_file(root / AGGREGATED) != state_of_records(root)
            or bool(altered(root, present) or altered(root / "plots"))
            or Verdict.is_outdated(self.run)
        )

    def _write_task_files(self) -> None:
        root, wanted = self.run.root, self.wanted
        if self.invocation.measures:
            prioritise(wanted.to_run or wanted.jobs, self.config.replicates, self.side_by_side)
            for job in wanted.jobs if self.site.is_cluster else ():
                job.resources = request_of(job, self.site, self.config)
            task_files.write_tasks(root, wanted.jobs)
        if self.is_outdated:
            run_folder.remove_partial_files(root)
            task_files.renew(root / task_files.DRAFT, task_files.draft_of(self.run), root / "plan.json")
        if not (root / "plan.json").exists():  # it marks the folder as a run's
            run_folder.store_plan(self.run)
        if not self.invocation.in_module:  # the gate then prints its summary again
            task_files.renew(root / task_files.CALL, {}, root / "passed.txt")
