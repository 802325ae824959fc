"""Expands the plan into the measuring rules' jobs, each with its output and its inputs."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from benchgrid.analysis.stored import StoredRun, needs_recheck, stored_costs
from benchgrid.baselines.table import Baseline
from benchgrid.core.cell import Cell
from benchgrid.core.pair import Pair
from benchgrid.core.record import DamagedRecordError, times_count
from benchgrid.core.reference import parts_to_compute
from benchgrid.core.run import Slot
from benchgrid.core.spec import Spec, includes
from benchgrid.core.text import digest, slug
from benchgrid.grid.plan import Planning
from benchgrid.launch.build_env import is_built
from benchgrid.pipeline.reuse import is_expected, is_failure, lacks_its_turns
from benchgrid.pipeline.staleness import Staleness
from benchgrid.pipeline.task import OUTPUTS, WRITE_RECORDS, Task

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
        self.kept: Counter[str] = Counter()
        self.notices: list[str] = []
        self.staleness = staleness
        self.reasons: dict[Cell, str] = {}
        """Why a cell that was measured before runs again."""
        self.too_little_mb: Counter[str] = Counter()
        """By model: the memory with which a cluster's job was killed."""

    def exists(self, output: str) -> bool:
        return os.path.exists(f"{self._folder}/{output}")

    def expand(self, stored: StoredRun | None, cells_per_job: int = 1) -> None:
        plan = self.run.plan
        for a, b in plan.pairs if plan.settings.measure == "time" else []:
            if a.spec and b.spec:
                self._add_pair(Pair(a.spec, b.spec))
        for spec in (each.spec for each in plan.cells if each.spec and each.cell not in self.by_cell):
            self._add_cell(spec)
        if cells_per_job > 1:
            self._bundle(cells_per_job)
        for spec, before in stored_costs(self.run, stored):
            after, slots = self.by_cell[spec.cell], self.run.slots(spec)
            name = f"{spec.cell.folder.removeprefix('cells/')}/{spec.fingerprint}"
            job = self._add("recheck_cell", name, slots[:1], after[:])
            job.pending |= any(each.pending for each in after) or needs_recheck(self.run, spec, before)
            job.stored = before
            after.append(job)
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
        after = self._env_and_reference(slot)
        if control := slot.spec.control:
            # An eager control is not checked, and so needs no reference.
            needs = control if control.backend.compiles else None
            if needs or control.cell.env != slot.spec.cell.env:
                theirs = self._env_and_reference(
                    slot._replace(spec=needs or replace(control, measure="counts"))
                )
                after = list({job.output: job for job in (*after, *theirs)}.values())
        return after

    def _env_and_reference(self, slot: Slot) -> list[Job]:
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
        if not (why or is_failure(record, slot) or (why := lacks_its_turns(record, slot))):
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

    def _add_pair(self, pair: Pair) -> None:
        """The two are timed together, so if one side must run again, both do."""
        root, settings = self.run.root, self.run.plan.settings
        sides = [self.run.slots(pair.a), self.run.slots(pair.b)]
        slots, name = [*sides[0], *sides[1]], pair.path(root, settings).relative_to(root / "pairs")
        after = {job.output: job for side in sides for job in self._prerequisites(side[0])}
        job = self._add("compare_pair", str(name.with_suffix("")), slots, list(after.values()))
        sessions = pair.read(root, settings)
        if sessions == []:  # a side was wrong then, and may pass under another tolerance
            job.pending |= all(times_count(slot.outcome_or_missing()) for slot in slots)
        if sessions is None:  # which a side that fails as expected cannot leave
            job.pending |= not any(is_failure(slot.outcome_or_missing(), slot) for slot in slots)
        self._settle(job, slots)

    def _bundle(self, size: int) -> None:
        """A bundle holds one model's cells, which so also get the same hardware."""
        small: dict[tuple[str, int], list[Job]] = defaultdict(list)
        for job in self.by_output.values():
            spec = job.slots[0].spec
            is_small = (spec.memory_mb or 0) <= LARGE_MB and spec.most_devices == 1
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
        for job in {job.output: job for jobs in self.by_cell.values() for job in jobs}.values():
            if job.pending or self.exists(job.output):
                yield job.output
            elif job.rule in WRITE_RECORDS:
                yield from filter(self.exists, (slot.relative(".failed.json") for slot in job.slots))

    def memory_mb(self, job: Job, largest_mb: int | None = None) -> int:
        """With room for a control, unless no host is so large."""
        specs = {slot.spec.cell: slot.spec for slot in job.slots}.values()
        needs = [max(spec.memory_mb or 0, 2 * self.too_little_mb[spec.cell.model]) for spec in specs]
        if job.rule == "compute_reference":
            return 2 * needs[0]  # in fp64
        controls = [
            spec.control.memory_mb or 0 for spec in specs if spec.control and not spec.device_row.is_tpu
        ]
        alone = sum(needs) if job.rule == "compare_pair" else max(needs)
        paired = alone + max(controls, default=0)
        return alone if largest_mb and paired > largest_mb else paired
