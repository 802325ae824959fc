"""Which jobs a call of the workflow needs: only those for cells with no good record."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from benchgrid.analysis.expectations import Expectations
from benchgrid.analysis.stored import FEWEST_REPLICATES, TERMS, StoredRun, needs_recheck
from benchgrid.baselines.table import Baseline
from benchgrid.core.cell import CURRENT_ENV, Cell
from benchgrid.core.pair import MOST_SESSIONS, Pair
from benchgrid.core.record import COSTS, DamagedRecordError, Record
from benchgrid.core.reference import parts_to_compute
from benchgrid.core.run import Run, Slot
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec, includes
from benchgrid.core.text import slug
from benchgrid.grid.envs import Env
from benchgrid.grid.memory import LIBRARIES_MB
from benchgrid.launch.build_env import is_built

# A cell that needs more has a submission to itself.
LARGE_MB = 12_000


class Again(Enum):
    """Which cells are measured, beside those that have no record."""

    EVERYTHING = auto()
    FAILED = auto()
    UNEXPECTED = auto()
    PASSING_FAULTS = auto()
    """These alone."""


def effort_of(spec: Spec, as_reference: bool = False) -> float:
    """Seconds, roughly: enough to order cells, and to scale the time left by what has passed."""
    size = 1 + max((spec.memory_mb or 0) - LIBRARIES_MB["host"], 0) / 1000
    compiler = "eager" if as_reference else spec.backend.compiler or spec.cell.backend
    compiling = {"eager": 0, "lazy": 4, "inductor": 20}.get(compiler, 8)
    with_backward = 2.5 if spec.cell.mode == "train" else 1
    return 5 + 3 * size + compiling * with_backward * size**0.5


@dataclass
class Job:
    task: dict[str, Any]
    """All that the job's process is told."""
    position: int = 0
    """Earlier ones start first."""
    memory_mb: int | None = None
    processes: int = 1
    """How many it may run, one after the other."""
    on_cpu: bool = False
    """Whatever the sweep's device."""
    efforts: list[float] = field(default_factory=list)
    """One for each of its labels."""

    @property
    def effort(self) -> float:
        return sum(self.efforts)

    @property
    def after(self) -> list[str]:
        return self.task["after"]

    @property
    def label(self) -> str:
        return self.task["label"]

    @property
    def labels(self) -> list[str]:
        return self.task.get("labels", [self.label])


@dataclass
class Jobs:
    by_name: dict[str, Job] = field(default_factory=dict)
    """Names are `KIND/NAME`, as in the rules' outputs."""
    reused: int = 0
    expected: int = 0
    damaged: list[str] = field(default_factory=list)
    too_little_mb: dict[str, int] = field(default_factory=dict)
    """By model: the memory with which a cluster's job was killed."""

    @property
    def cells(self) -> dict[str, Job]:
        """Those that end with a line of progress."""
        return {name: job for name, job in self.by_name.items() if name.startswith(("cell/", "pair/"))}

    def efforts(self) -> dict[str, float]:
        """By the label in a line of progress."""
        efforts: dict[str, float] = {}
        for job in self.by_name.values():
            efforts.update(zip(job.labels, job.efforts, strict=False))
        return efforts

    def put_long_ones_first(self) -> None:
        """So that none runs alone at the end. Jobs that wait for one reference stay together, behind it."""
        groups: dict[str, list[Job]] = defaultdict(list)
        for name, job in self.by_name.items():
            groups[next((each for each in job.after if each.startswith("reference/")), name)].append(job)
        position = itertools.count()
        # An env has no effort, and goes before all.
        for jobs in sorted(groups.values(), key=lambda jobs: -max(job.effort for job in jobs) or -math.inf):
            for job in sorted(jobs, key=lambda job: ("specs" in job.task, -job.effort)):
                job.position = next(position)

    def notices(self) -> Iterator[str]:
        yield from (f"{path} is damaged, so its cell is measured again." for path in self.damaged)
        if envs := [job.label for name, job in self.by_name.items() if name.startswith("env/")]:
            yield f"Building the env {', '.join(envs)} takes some minutes, once."


def is_failure(record: Record, slot: Slot) -> bool:
    """A cell whose reference failed was never judged, so it is tried again like one that failed."""
    unjudged = includes(slot.spec.measure, "accuracy") and record.accuracy and record.accuracy.retry
    return not record.finished or bool(unjudged)


def is_expected(record: Record, slot: Slot, baseline: Baseline | None, settings: Settings) -> bool:
    expected = (baseline.expects(slot.spec.cell) if baseline else None) or {}
    if record.lost:
        return False
    if record.finished:
        return record.accuracy is not None and expected.get("accuracy") == record.accuracy.verdict
    limit = {"timeout": "timeout", "oom": "memory_limit_mb"}.get(record.status)
    return expected.get("status") == record.status and (
        not limit or getattr(record.limits, limit) == getattr(settings, limit)
    )


def pending_slots(run: Run, baseline: Baseline | None, again: Again, jobs: Jobs) -> list[Slot]:
    pending = []
    anew = again is Again.EVERYTHING or not (run.root / "cells").exists()
    for slot in (slot for planned in run.plan.cells if planned.spec for slot in run.slots(planned.spec)):
        try:
            record = None if anew else slot.outcome()
        except DamagedRecordError as damaged:
            jobs.damaged.append(str(damaged))
            record = None
        if record and not is_failure(record, slot):
            jobs.reused += 1
        elif record and is_expected(record, slot, baseline, run.plan.settings):
            jobs.expected += 1
        elif again is not Again.PASSING_FAULTS or (record and record.transient):
            pending.append(slot)
            if record and (asked := record.too_little_mb):
                model = slot.spec.cell.model
                jobs.too_little_mb[model] = max(asked, jobs.too_little_mb.get(model, 0))
    if len(run.plan.replicates) > 1:
        # Spread through the sweep, a cell's replicates see the host's slow drifts as all others do.
        random.Random(0).shuffle(pending)
        pending.sort(key=lambda slot: slot.replicate)
    return pending


class Scheduler:
    """Turns pending processes into jobs, each after the env and the reference that it needs."""

    def __init__(self, run: Run, envs: dict[str, Env], jobs: Jobs, specs: list[Spec]) -> None:
        self.run, self.envs, self.jobs = run, envs, jobs
        self.common = {"root": str(run.root.absolute()), "settings": run.plan.settings.to_json()}
        wanted: dict[str, dict[str, None]] = {}
        for spec in specs:
            if includes(spec.measure, "accuracy"):
                wanted.setdefault(spec.reference, {})[spec.precision] = None
        self.lacking = {
            name: [*parts] for name, parts in wanted.items() if parts_to_compute(run.root / name, [*parts])
        }

    def add(self, name: str, task: dict[str, Any], after: list[str], label: str = "", **needs: Any) -> str:
        if name not in self.jobs.by_name:
            task = {**self.common, **task, "label": label, "after": after}
            self.jobs.by_name[name] = Job(task, len(self.jobs.by_name), **needs)
        return name

    def memory_for(self, spec: Spec) -> int:
        return max(spec.memory_mb or 0, 2 * self.jobs.too_little_mb.get(spec.cell.model, 0))

    def reference(self, spec: Spec, after: list[str]) -> str:
        name = f"reference/{slug(spec.cell.model)}-{spec.reference.rpartition('/')[2]}"
        if name in self.jobs.by_name:
            return name
        task = {"spec": spec.to_json(), "precisions": self.lacking[spec.reference]}
        in_fp64 = 2 * self.memory_for(spec) or None
        label = f"reference for {spec.cell.model} {spec.cell.mode} b{spec.cell.batch_size}"
        label += f" {spec.cell.env}" * (spec.cell.env != CURRENT_ENV)
        needs = {"memory_mb": in_fp64, "processes": 2, "on_cpu": spec.reference_device == "cpu"}
        return self.add(name, task, after, label, efforts=[effort_of(spec, as_reference=True)], **needs)

    def prerequisites(self, spec: Spec) -> list[str]:
        env, after = self.envs[spec.cell.env], []
        if env.requirements and not is_built(env.python):
            task = {"python": env.python, "requirements": str(env.requirements)}
            after.append(self.add(f"env/{slug(spec.cell.env)}", task, [], spec.cell.env))
        if spec.reference in self.lacking:
            after.append(self.reference(spec, after[:]))
        return after

    def measuring(
        self, kind: str, specs: list[Spec], label: str, after: Sequence[str] = (), **task: Any
    ) -> str:
        needs = dict.fromkeys(name for spec in specs for name in self.prerequisites(spec))
        cell, replicates = specs[-1].cell, len(self.run.plan.replicates)
        name = f"{kind}/{len(self.jobs.by_name)}-{slug(cell.model)}-{slug(cell.backend)}-{cell.precision}"
        processes = {"cell": len(specs), "pair": 2 * max(replicates, MOST_SESSIONS), "recheck": replicates}
        efforts = list(map(effort_of, specs))
        return self.add(
            name,
            {"specs": [spec.to_json() for spec in specs], **task},
            [*needs, *after],
            label,
            memory_mb=(sum if kind == "pair" else max)(map(self.memory_for, specs)) or None,
            processes=processes[kind],
            efforts={"cell": efforts, "pair": [sum(efforts)], "recheck": []}[kind],
        )


def bundles(slots: list[Slot], size: int) -> Iterator[list[Slot]]:
    """A bundle holds one model's cells, which so also get the same hardware."""
    waiting: dict[tuple[str, int], list[Slot]] = {}
    for slot in slots:
        key = slot.spec.cell.model, slot.replicate
        if (slot.spec.memory_mb or 0) > LARGE_MB:
            yield [slot]
            continue
        waiting.setdefault(key, []).append(slot)
        if len(waiting[key]) == size:
            yield waiting.pop(key)
    yield from waiting.values()


def pending_pairs(run: Run, pending: list[Slot], jobs: Jobs, only_pending: bool = False) -> list[Pair]:
    """Timed together, so if one side must run again, both do."""
    if run.plan.settings.measure != "time":
        return []
    cells = {slot.spec.cell for slot in pending}
    pairs = [Pair(a.spec, b.spec) for a, b in run.plan.pairs if a.spec and b.spec]
    pairs = [
        p
        for p in pairs
        if {p.a.cell, p.b.cell} & cells
        or not (only_pending or p.read(run.root, run.plan.settings) is not None)
    ]
    paired = {spec.cell for pair in pairs for spec in (pair.a, pair.b)}
    again = len(paired) * len(run.plan.replicates) - sum(slot.spec.cell in paired for slot in pending)
    jobs.reused = max(jobs.reused - again, 0)
    return pairs


def stored_costs(run: Run, stored: StoredRun | None) -> Iterator[tuple[Spec, dict[str, Any]]]:
    """For each cell that a stored run could call slower, that run's values."""
    gated = [metric for metric in COSTS if metric in run.plan.settings.gate]
    if (
        stored
        and gated
        and run.plan.settings.measure == "time"
        and len(run.plan.replicates) >= FEWEST_REPLICATES
    ):
        for planned in run.plan.cells:
            before = stored.counterpart(planned.cell)
            if planned.spec and before and before.cell.batch_size == planned.cell.batch_size:
                yield (
                    planned.spec,
                    {metric: before.values(metric) for metric in gated} | {t: before.row[t] for t in TERMS},
                )


def needed_jobs(
    run: Run,
    envs: dict[str, Env],
    expectations: Expectations | None,
    again: Again = Again.UNEXPECTED,
    cells_per_job: int = 1,
) -> Jobs:
    jobs = Jobs()
    baseline = expectations.baseline if expectations and again is not Again.FAILED else None
    pending = pending_slots(run, baseline, again, jobs)
    pairs = pending_pairs(run, pending, jobs, again is Again.PASSING_FAULTS)
    paired = [spec for pair in pairs for spec in (pair.a, pair.b)]
    paired_cells = {spec.cell for spec in paired}
    scheduler = Scheduler(run, envs, jobs, [slot.spec for slot in pending] + paired)
    measured_by: dict[Cell, list[str]] = defaultdict(list)
    numbered = len(run.plan.replicates) > 1
    for bundle in bundles([slot for slot in pending if slot.spec.cell not in paired_cells], cells_per_job):
        labels = [slot.spec.cell.label + f" #{slot.replicate}" * numbered for slot in bundle]
        specs, replicates = [slot.spec for slot in bundle], [slot.replicate for slot in bundle]
        name = scheduler.measuring("cell", specs, labels[0], labels=labels, replicates=replicates)
        for spec in specs:
            measured_by[spec.cell].append(name)
    for pair in pairs:
        name = scheduler.measuring("pair", [pair.a, pair.b], pair.a.cell.label_shared_with(pair.b.cell))
        measured_by.update({pair.a.cell: [name], pair.b.cell: [name]})
    for spec, before in stored_costs(run, expectations.run if expectations else None):
        after = measured_by[spec.cell]
        if after or needs_recheck(run, spec, before):
            scheduler.measuring("recheck", [spec], spec.cell.label, after, before=before)
    return jobs
