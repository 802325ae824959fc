"""From the plan and the records to the jobs of a run, and which of them are done. It changes no file."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from benchgrid.analysis.further_sets import further_sets
from benchgrid.analysis.stored import (
    FEWEST_REPLICATES,
    StoredCosts,
    StoredRun,
    needs_recompiling,
    stored_costs,
)
from benchgrid.baselines.table import Baseline
from benchgrid.core.cell import Cell
from benchgrid.core.reference import parts_to_compute
from benchgrid.core.run import Slot
from benchgrid.core.serving import Deployment
from benchgrid.core.spec import Spec, includes
from benchgrid.core.text import slug
from benchgrid.core.typed_json import Json
from benchgrid.launch.build_env import is_built
from benchgrid.pipeline.earlier_figures import earlier_figures
from benchgrid.pipeline.jobs import Job
from benchgrid.pipeline.outcomes import Outcomes
from benchgrid.pipeline.ship import is_shipped
from benchgrid.pipeline.staleness import is_expected, is_failure
from benchgrid.serving.served_model import ServedModel

# A cell that needs more has a submission to itself.
LARGE_MB = 12_000
REUSED, EXPECTED = "already measured", "failed as expected (retry=failed runs them again)"


@dataclass
class Wanted:
    """Nothing is done of a run that is to be `fresh`. It is compared with `expected` and `stored`."""

    outcomes: Outcomes
    fresh: bool = False
    cells_per_job: int = 1
    expected: Baseline | None = None
    stored: StoredRun | None = None

    jobs: list[Job] = field(init=False, default_factory=list)
    """Each comes after those that it needs."""
    to_run: list[Job] = field(init=False)
    kept: dict[str, str] = field(init=False, default_factory=dict)
    """Why a process does not run again, by the name of its files."""
    reasons: dict[Cell, str] = field(init=False, default_factory=dict)
    """Why a cell that was measured before runs again."""
    timed_again: dict[Cell, str] = field(init=False, default_factory=dict)
    """Why a cell that keeps its record is timed."""
    notices: list[str] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self.planning = planning = self.outcomes.planning
        self._run, self._envs = planning.run, planning.axes.envs
        self._is_new = self.fresh or not (self._run.root / "cells").exists()
        self._shared: dict[tuple[str, str], Job] = {}
        self._too_little_mb: Counter[str] = Counter()
        self._costs = {spec.fingerprint: costs for spec, costs in stored_costs(self._run, self.stored)}
        measuring = [job for slots in self.outcomes.models for job in self._jobs_of_a_model(slots)]
        for job in self._shared.values():
            if job.rule == "compute_reference" and job.is_done:
                job.is_done = not parts_to_compute(
                    self._run.root / job.slots[0].spec.reference, job.precisions
                )
        self.jobs = [*self._shared.values(), *measuring]
        self._settle(measuring)

    def _settle(self, measuring: list[Job]) -> None:
        """An env or a reference that is gone is made again only for a job that needs it."""
        to_run = {job for job in measuring if not job.is_done}
        builds = [job for job in self._shared.values() if job.rule == "build_env"]
        for job in reversed(self.jobs):
            job.too_little_mb = self._too_little_mb[job.slots[0].spec.cell.model]
            if job.rule == "time_model":  # building an env cannot be stopped for a turn, as a cell can
                job.after += [each for each in builds if each not in job.after]
            if job in to_run:
                to_run.update(each for each in job.after if not each.is_done)
        self.to_run = [job for job in self.jobs if job in to_run]
        # Snakemake would run a job again after any that it names.
        for job in (job for job in self.jobs if job.is_done):
            job.after = [each for each in job.after if each not in to_run]

    def _job(self, rule: str, stem: str, slots: list[Slot], is_done: bool, after: list[Job]) -> Job:
        return Job(rule, stem, slots, self._run.plan.settings, is_done, after=list(dict.fromkeys(after)))

    def _keeping_earlier(self, slot: Slot) -> list[Job]:
        if not (self.fresh and (self._run.root / "cells").exists()):
            return []
        return [
            self._shared.setdefault(("earlier", ""), self._job("keep_earlier", "cells", [slot], False, []))
        ]

    def _env_for(self, slot: Slot) -> list[Job]:
        name = slot.spec.cell.env
        if not (requirements := self._envs[name].requirements):
            return []
        if ("env", name) not in self._shared:
            job = self._shared["env", name] = self._job("build_env", slug(name), [slot], False, [])
            job.is_done = is_built(slot.spec.python) and (slot.root / f"envs/{job.stem}.txt").exists()
            job.requirements = str(requirements)
        return [self._shared["env", name]]

    def _needs_of(self, slot: Slot) -> list[Job]:
        """The jobs for its env and its reference."""
        spec, env = slot.spec, self._env_for(slot)
        if not includes(spec.measure, "accuracy"):
            return env
        if ("reference", spec.reference) not in self._shared:
            job = self._job(
                "compute_reference", spec.reference.removeprefix("references/"), [slot], False, env
            )
            job.is_stale = self.fresh or bool(self.outcomes.staleness.of_reference(slot))
            job.is_done, self._shared["reference", spec.reference] = not job.is_stale, job
        job = self._shared["reference", spec.reference]
        job.precisions += [each for each in spec.reference_precisions if each not in job.precisions]
        return [*env, job]

    def _is_kept(self, slot: Slot) -> bool:
        """Whether what its process left still serves. Under another fingerprint it has left nothing."""
        if self._is_new:
            return False
        spec, (record, _, why, damage) = slot.spec, self.outcomes.of(slot)
        if damage:
            self.notices.append(f"{damage} is damaged, so its cell is measured again.")
        if record and not why:
            if not is_failure(record, slot) or is_expected(
                record, slot, self.expected, self._run.plan.settings
            ):
                self.kept[slot.relative("")] = EXPECTED if is_failure(record, slot) else REUSED
                return True
            why = f"{'its reference' if record.finished else 'it'} failed last time"
        if record and record.lost:
            self._too_little_mb |= Counter({spec.cell.model: record.lost.too_little_mb or 0})
        if why:
            self.reasons[spec.cell] = why
        return False

    @cached_property
    def _earlier(self) -> dict[Cell, Json]:
        return earlier_figures(self._run.root)

    def _measuring_jobs(self, slots: list[Slot]) -> list[Job]:
        """Cells that share a job are of one model, and so also get the same hardware."""
        groups: dict[object, list[Slot]] = defaultdict(list)
        for slot in slots:
            spec, is_done = slot.spec, self._is_kept(slot)
            is_small = (spec.memory_mb or 0) <= LARGE_MB and spec.variant.devices == 1
            if not is_done and (why := self.reasons.get(spec.cell)):
                slot = slot._replace(
                    spec=replace(spec, measured_because=why, before=self._earlier.get(spec.cell))
                )
            shares = is_small and self.cells_per_job > 1
            groups[(is_done, slot.replicate) if shares else slot.relative("")].append(slot)
        jobs = []
        for group in groups.values():
            for start in range(0, len(group), self.cells_per_job):
                own, name = group[start : start + self.cells_per_job], group[start].relative("")
                needs = [
                    *self._keeping_earlier(own[0]),
                    *(job for slot in own for job in self._needs_of(slot)),
                ]
                stem = name.removeprefix("cells/")
                jobs.append(self._job("measure_cell", stem, own, name in self.kept, needs))
        return jobs

    def _recheck(self, spec: Spec, before: StoredCosts, measuring: list[Job]) -> Job:
        own = [job for job in measuring if any(slot.spec.cell == spec.cell for slot in job.slots)]
        is_done = all(job.is_done for job in own) and not needs_recompiling(self._run, spec, before)
        stem = f"{spec.cell.folder.removeprefix('cells/')}/{spec.fingerprint}"
        slot = self._run.slots(spec)[0]
        job = self._job("recheck_cell", stem, [slot], is_done, [*self._needs_of(slot), *own])
        job.stored = {spec.fingerprint: before}
        return job

    def _of_all_cells(self, rule: str, slots: dict[Cell, list[Slot]], after: list[Job]) -> Job:
        cell, all_slots = next(iter(slots)), [slot for own in slots.values() for slot in own]
        return self._job(rule, f"{slug(cell.model)}/{cell.mode}", all_slots, False, after)

    def _timing(self, slots: dict[Cell, list[Slot]], measuring: list[Job]) -> Job:
        plan, specs = self._run.plan, [own[0].spec for own in slots.values()]
        needs = [job for own in slots.values() for job in self._needs_of(own[0])]
        for control in (spec.control for spec in specs if spec.control and spec.control.cell not in slots):
            # An eager control is not checked, and so needs no reference.
            slot = Slot(self._run.root, control, 1)
            needs += self._needs_of(slot) if control.backend.compiles else self._env_for(slot)
        job = self._of_all_cells("time_model", slots, [*needs, *measuring])
        job.stored = {
            each.fingerprint: self._costs[each.fingerprint]
            for each in specs
            if each.fingerprint in self._costs
        }
        job.measured_cells = plan.measured_cells
        if all(each.is_done for each in measuring):
            model = self.outcomes.timed_model(slots)
            self.timed_again |= {cell: model.why_untimed(cell) for cell in model.untimed}
            job.is_done = not (
                model.untimed or further_sets(model, plan.settings, job.stored, job.measured_cells)
            )
        return job

    @cached_property
    def _deployments(self) -> dict[Cell, list[Deployment]]:
        return {planned.cell: planned.deployments for planned in self._run.plan.cells if planned.deployments}

    def _serving(self, slots: dict[Cell, list[Slot]], after: list[Job]) -> list[Job]:
        if not (deployments := sum(len(self._deployments.get(cell, ())) for cell in slots)):
            return []
        job = self._of_all_cells("serve_model", slots, after)
        job.deployments = deployments
        if all(each.is_done for each in after):
            served = ServedModel(self.outcomes.timed_model(slots), self._deployments, self._run.plan.settings)
            job.is_done = served.is_measured and is_shipped(self._run, served)
        return [job]

    def _jobs_of_a_model(self, slots: dict[Cell, list[Slot]]) -> list[Job]:
        """In one mode."""
        settings = self._run.plan.settings
        measuring = self._measuring_jobs([slot for own in slots.values() for slot in own])
        jobs = list(measuring)
        for spec in (own[0].spec for own in slots.values() if settings.replicates >= FEWEST_REPLICATES):
            if (before := self._costs.get(spec.fingerprint)) and before.values.get("compile_s"):
                jobs.append(self._recheck(spec, before, measuring))
        timing = [self._timing(slots, measuring)] if settings.measure == "time" else []
        return [*jobs, *timing, *self._serving(slots, timing or measuring)]
