"""Expands the plan into the measuring rules' jobs, each with its output and its inputs."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from benchgrid.analysis.further_sets import further_sets
from benchgrid.analysis.stored import FEWEST_REPLICATES, StoredRun, needs_recompiling, stored_costs
from benchgrid.baselines.table import Baseline
from benchgrid.core.cell import Cell
from benchgrid.core.record import DamagedRecordError, StoredCosts
from benchgrid.core.reference import parts_to_compute
from benchgrid.core.rounds import FOLDER as ROUNDS
from benchgrid.core.rounds import stem_for
from benchgrid.core.run import Slot
from benchgrid.core.spec import Spec, includes
from benchgrid.core.text import digest, slug
from benchgrid.grid.plan import Planning
from benchgrid.launch.build_env import is_built
from benchgrid.pipeline.reuse import is_expected, is_failure
from benchgrid.pipeline.staleness import Staleness
from benchgrid.pipeline.task import OUTPUTS, WRITE_RECORDS, Task
from benchgrid.timing.room import USABLE, need_of
from benchgrid.timing.timed_model import TimedModel, by_model

# A cell that needs more has a submission to itself.
LARGE_MB = 12_000
REUSED, EXPECTED = "already measured", "failed as expected (retry=failed runs them again)"


@dataclass(kw_only=True)
class Job(Task):
    after: list["Job"] = field(default_factory=list)
    pending: bool = False
    """Its output is missing, forced or of no use."""
    priority: int = 0

    @property
    def may_span_nodes(self) -> bool:
        return all(slot.spec.ranks == slot.spec.variant.devices for slot in self.slots)


class Jobs:
    """`is_forced` says of a rule and an output whether the user wants it made anew."""

    def __init__(
        self,
        planning: Planning,
        baseline: Baseline | None,
        is_forced: Callable[[str, str], bool],
        staleness: Staleness,
    ) -> None:
        self.run, self.envs = planning.run, planning.axes.envs
        self.baseline, self.is_forced, self._folder = baseline, is_forced, str(planning.run.root)
        self._is_new = not self.exists("cells")
        self.by_output: dict[str, Job] = {}
        self.by_cell: dict[Cell, list[Job]] = defaultdict(list)
        self.timing: list[Job] = []
        self.kept: Counter[str] = Counter()
        self.notices: list[str] = []
        self.staleness = staleness
        self.reasons: dict[Cell, str] = {}
        """Why a cell that was measured before runs again."""
        self.timed_again: dict[Cell, str] = {}
        """Why a cell that keeps its record is timed."""
        self.too_little_mb: Counter[str] = Counter()
        """By model: the memory with which a cluster's job was killed."""

    def exists(self, output: str) -> bool:
        return os.path.exists(f"{self._folder}/{output}")

    def expand(self, stored: StoredRun | None, cells_per_job: int = 1) -> None:
        plan = self.run.plan
        specs = [each.spec for each in plan.cells if each.spec]
        for spec in specs:
            self._add_cell(spec)
        if cells_per_job > 1:
            self._bundle(cells_per_job)
        costs = {spec.fingerprint: before for spec, before in stored_costs(self.run, stored)}
        for spec in specs if plan.settings.replicates >= FEWEST_REPLICATES else []:
            if (before := costs.get(spec.fingerprint)) and before.values.get("compile_s"):
                self._add_recheck(spec, before)
        if plan.settings.measure == "time":
            for slots in by_model(slot for spec in specs for slot in self.run.slots(spec)):
                self._add_timing(slots, costs)
        # Building an env cannot be stopped for a turn, as a cell can.
        building = [job for job in self.by_output.values() if job.rule == "build_env"]
        for job in (job for job in self.timing if job.pending):
            job.after += [each for each in building if all(each is not other for other in job.after)]
        for job in [job for job in self.by_output.values() if job.pending]:
            self._require_inputs(job)

    def _add(self, rule: str, name: str, slots: list[Slot], after: list[Job]) -> Job:
        """So far a job is pending only if it is forced, or comes after one that is."""
        output = OUTPUTS[rule].format(name)
        if output not in self.by_output:
            forced = self.is_forced(rule, output) or any(each.pending for each in after)
            self.by_output[output] = Job(
                rule, output, slots, self.run.plan.settings, after=after, pending=forced, renew=forced
            )
        return self.by_output[output]

    def _prerequisites(self, slot: Slot) -> list[Job]:
        spec, env, after = slot.spec, self.envs[slot.spec.cell.env], list[Job]()
        if env.requirements:
            after.append(self._add("build_env", slug(spec.cell.env), [slot], []))
            after[0].requirements = str(env.requirements)
        if includes(spec.measure, "accuracy"):
            name = spec.reference.removeprefix("references/")
            after.append(reference := self._add("compute_reference", name, [slot], after[:]))
            if not reference.pending and self.staleness.of_reference(slot):
                reference.pending = reference.renew = True
            reference.precisions += [
                each for each in spec.reference_precisions if each not in reference.precisions
            ]
        return after

    def _require_inputs(self, job: Job) -> None:
        for each in (each for each in job.after if not each.pending):
            spec = each.slots[0].spec
            if each.rule == "build_env":
                each.pending = not (is_built(spec.python) and self.exists(each.output))
            elif each.rule == "compute_reference":
                each.pending = self._is_new or bool(
                    parts_to_compute(self.run.root / spec.reference, each.precisions)
                )
            self._require_inputs(each)

    def _why_kept(self, slot: Slot) -> str | None:
        try:
            record = None if self._is_new else slot.outcome()
        except DamagedRecordError as damaged:
            self.notices.append(f"{damaged} is damaged, so its cell is measured again.")
            return None
        cell = slot.spec.cell
        if not record:
            if not self._is_new and (why := self.staleness.of_earlier_record(slot)):
                self.reasons[cell] = why
            return None
        self.too_little_mb |= Counter({cell.model: record.too_little_mb or 0})
        why = self.staleness.of_record(record, slot.spec)
        if not (why or is_failure(record, slot)):
            return REUSED
        if not why and is_expected(record, slot, self.baseline, self.run.plan.settings):
            return EXPECTED
        self.reasons[cell] = why or f"{'its reference' if record.finished else 'it'} failed last time"
        return None

    def _settle(self, job: Job, slots: list[Slot]) -> None:
        kept = list(map(self._why_kept, slots))
        job.pending |= None in kept
        if not job.pending:
            self.kept.update(filter(None, kept))
        elif self.reasons:
            job.slots = [
                slot._replace(spec=replace(slot.spec, measured_because=self.reasons.get(slot.spec.cell, "")))
                for slot in job.slots
            ]
        for slot in job.slots:
            self.by_cell[slot.spec.cell].append(job)

    def _add_cell(self, spec: Spec) -> None:
        for slot in self.run.slots(spec):
            name = slot.relative("").removeprefix("cells/")
            self._settle(self._add("measure_cell", name, [slot], self._prerequisites(slot)), [slot])

    def _add_recheck(self, spec: Spec, before: StoredCosts) -> None:
        own, name = self.by_cell[spec.cell], f"{spec.cell.folder.removeprefix('cells/')}/{spec.fingerprint}"
        job = self._add("recheck_cell", name, self.run.slots(spec)[:1], own[:])
        job.pending = job.pending or needs_recompiling(self.run, spec, before)
        job.stored = {spec.fingerprint: before}
        own.append(job)

    def _add_timing(self, slots: dict[Cell, list[Slot]], costs: dict[str, StoredCosts]) -> None:
        plan, specs = self.run.plan, [own[0].spec for own in slots.values()]
        after = [job for cell in slots for job in self.by_cell[cell] if job.rule in WRITE_RECORDS]
        needed = [job for own in slots.values() for job in self._prerequisites(own[0])]
        for control in (spec.control for spec in specs if spec.control and spec.control.cell not in slots):
            # An eager control is not checked, and so needs no reference.
            own = control if control.backend.compiles else replace(control, measure="counts")
            needed += self._prerequisites(Slot(self.run.root, own, 1))
        job = self._add(
            "time_model",
            stem_for(specs[0].cell).removeprefix(f"{ROUNDS}/"),
            [slot for own in slots.values() for slot in own],
            list({each.output: each for each in (*needed, *after)}.values()),
        )
        job.renew, job.measured_cells = self.is_forced(job.rule, job.output), plan.measured_cells
        job.stored = {
            spec.fingerprint: costs[spec.fingerprint] for spec in specs if spec.fingerprint in costs
        }
        if not job.pending:
            model = TimedModel(slots)
            self.timed_again |= {cell: model.why_untimed(cell) for cell in model.untimed}
            job.pending = bool(
                model.untimed or further_sets(model, plan.settings, job.stored, job.measured_cells)
            )
        self.timing.append(job)

    def _bundle(self, size: int) -> None:
        """A bundle holds one model's cells, which so also get the same hardware."""
        small: dict[tuple[str, int], list[Job]] = defaultdict(list)
        for job in self.by_output.values():
            spec = job.slots[0].spec
            is_small = (spec.memory_mb or 0) <= LARGE_MB and spec.variant.devices == 1
            if job.rule == "measure_cell" and job.pending and is_small:
                small[spec.cell.model, job.slots[0].replicate].append(job)
        for (model, _), jobs in small.items():
            for members in (jobs[start : start + size] for start in range(0, len(jobs), size)):
                name = f"{slug(model)}/{digest([job.output for job in members])}"
                after = {each.output: each for job in members for each in job.after}
                bundle = self._add(
                    "measure_bundle", name, [job.slots[0] for job in members], [*after.values()]
                )
                bundle.pending = True
                for job in members:
                    own = self.by_cell[job.slots[0].spec.cell]
                    own[own.index(job)] = bundle

    def results(self) -> Iterator[str]:
        """The files from which the tables are made. An expected failure has only its note."""
        for job in {
            job.output: job for jobs in (*self.by_cell.values(), self.timing) for job in jobs
        }.values():
            if job.pending or self.exists(job.output):
                yield job.output
            elif job.rule in WRITE_RECORDS:
                yield from filter(self.exists, (slot.relative(".failed.json") for slot in job.slots))

    def memory_mb(self, job: Job, usual_mb: int) -> int:
        """A model's cells are timed in groups that fit in `usual_mb`, if any two of them do."""
        specs = {slot.spec.cell: slot.spec for slot in job.slots}
        too_little_mb = self.too_little_mb[job.slots[0].spec.cell.model]
        if job.rule != "time_model":
            most = max(max(spec.memory_mb or 0, 2 * too_little_mb) for spec in specs.values())
            return 2 * most if job.rule == "compute_reference" else most  # in fp64
        # Snakemake asks again when the job is ready, and the records then say what each cell took.
        firsts = (slot for slot in job.slots if slot.replicate == 1)
        needs = sorted(need_of(slot.spec, slot.outcome_or_missing()).host_mb / USABLE for slot in firsts)
        controls = {spec.control.cell for spec in specs.values() if spec.control} - set(specs)
        needs += needs[-1:] * len(controls)
        if job.slots[0].spec.device_row.is_tpu:
            needs = needs[-1:]
        return math.ceil(max(min(sum(needs), max(usual_mb, sum(needs[-2:]))), 2 * too_little_mb))
