"""Which jobs a call of the workflow needs: only those for cells with no good record."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from benchgrid.baselines.table import Baseline
from benchgrid.core.record import FINISHED, DamagedRecordError, Record
from benchgrid.core.reference import parts_to_compute
from benchgrid.core.run import Run, Slot
from benchgrid.core.spec import includes
from benchgrid.core.text import slug
from benchgrid.grid.envs import Env
from benchgrid.launch.build_env import is_built


@dataclass
class Job:
    task: dict[str, Any]
    """All that the job's process is told."""
    after: list[str] = field(default_factory=list)
    label: str = ""
    position: int = 0
    """Earlier ones start first."""


@dataclass
class Jobs:
    by_name: dict[str, Job] = field(default_factory=dict)
    """Names are `KIND/NAME`, as in the rules' outputs."""
    reused: int = 0
    expected: int = 0
    damaged: list[str] = field(default_factory=list)

    @property
    def cells(self) -> dict[str, Job]:
        return {name: job for name, job in self.by_name.items() if name.startswith("cell/")}

    def notices(self) -> Iterator[str]:
        yield from (f"{path} is damaged, so its cell is measured again." for path in self.damaged)
        if envs := [job.label for name, job in self.by_name.items() if name.startswith("env/")]:
            yield f"Building the env {', '.join(envs)} takes some minutes, once."


def is_failure(record: Record, slot: Slot) -> bool:
    """A cell whose reference failed was never judged, so it is tried again like one that failed."""
    unjudged = includes(slot.spec.measure, "accuracy") and record.get("accuracy", {}).get("retry")
    return record["status"] not in FINISHED or bool(unjudged)


def is_expected(record: Record, slot: Slot, baseline: Baseline | None, settings: dict[str, Any]) -> bool:
    expected = (baseline.expects(slot.spec.cell) if baseline else None) or {}
    if record["status"] in FINISHED:
        return expected.get("accuracy") == record["accuracy"]["verdict"]
    limit = {"timeout": "timeout", "oom": "memory_limit_mb"}.get(record["status"])
    return expected.get("status") == record["status"] and (
        not limit or record["limits"][limit] == settings[limit]
    )


def pending_slots(run: Run, baseline: Baseline | None, everything: bool, jobs: Jobs) -> list[Slot]:
    pending = []
    for slot in (slot for planned in run.plan.cells if planned.spec for slot in run.slots(planned.spec)):
        try:
            record = None if everything else slot.outcome()
        except DamagedRecordError as damaged:
            jobs.damaged.append(str(damaged))
            record = None
        if record and not is_failure(record, slot):
            jobs.reused += 1
        elif record and is_expected(record, slot, baseline, run.plan.settings):
            jobs.expected += 1
        else:
            pending.append(slot)
    if len(run.plan.replicates) > 1:
        # Spread through the sweep, a cell's replicates see the host's slow drifts as all others do.
        random.Random(0).shuffle(pending)
        pending.sort(key=lambda slot: slot.replicate)
    return pending


def needed_jobs(run: Run, envs: dict[str, Env], baseline: Baseline | None, everything: bool) -> Jobs:
    jobs = Jobs()
    common = {"root": str(run.root.absolute()), "settings": run.plan.settings}
    pending = pending_slots(run, baseline, everything, jobs)
    precisions: dict[str, dict[str, None]] = {}
    for slot in pending:
        if includes(slot.spec.measure, "accuracy"):
            precisions.setdefault(slot.spec.reference, {})[slot.spec.precision] = None
    lacking = {
        name: list(wanted)
        for name, wanted in precisions.items()
        if parts_to_compute(run.root / name, list(wanted))
    }
    for index, slot in enumerate(pending, 1):
        spec, env, after = slot.spec, envs[slot.spec.cell.env], []
        task = {**common, "spec": spec.to_json()}
        if env.requirements and not is_built(env.python):
            after = [f"env/{slug(spec.cell.env)}"]
            jobs.by_name[after[0]] = Job(
                {"python": env.python, "requirements": str(env.requirements)}, label=spec.cell.env
            )
        if spec.reference in lacking:
            name = f"reference/{slug(spec.cell.model)}-{spec.reference.rpartition('/')[2]}"
            jobs.by_name.setdefault(
                name, Job({**task, "precisions": lacking[spec.reference]}, after, position=index)
            )
            after = [name]
        label = spec.cell.label + (f" #{slot.replicate}" if len(run.plan.replicates) > 1 else "")
        name = f"cell/{index}-{slug(spec.cell.model)}-{slug(spec.cell.backend)}-{spec.cell.precision}"
        jobs.by_name[name] = Job({**task, "replicate": slot.replicate, "label": label}, after, label, index)
    return jobs
