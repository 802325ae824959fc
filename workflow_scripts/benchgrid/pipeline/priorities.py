"""How long each job may take, and which start first."""

import random

from benchgrid.grid.memory import LIBRARIES_MB
from benchgrid.pipeline.jobs import PREPARING, TIMING, Job

# What a host's first cell on Inductor spends on imports, probes and a precompiled header, by `effort_of`.
TOOLCHAIN_EFFORT = 40


def effort_of(job: Job) -> float:
    """Seconds, roughly: enough to order jobs, and to scale the time left by what has passed."""
    seconds = 0.0
    if job.rule == "time_model":
        return sum(min(slot.spec.budget_s, slot.spec.steps / 10) + 5 for slot in job.slots)
    if job.rule == "serve_model":
        return job.deployments * (job.settings.load_budget + 10)
    for spec in (slot.spec for slot in job.slots if job.rule in ("measure_cell", "compute_reference")):
        size = 1 + max((spec.memory_mb or 0) - LIBRARIES_MB["host"], 0) / 1000
        compiler = spec.backend.compiler or spec.cell.backend if job.rule == "measure_cell" else "eager"
        compiling = {"eager": 0, "lazy": 4, "inductor": 20, "aoti": 30}.get(compiler, 8)
        with_backward = 2.5 if spec.cell.mode == "train" else 1
        seconds += 5 + 3 * size + compiling * with_backward * size**0.5
    return seconds


def uses_inductor(job: Job) -> bool:
    return any(slot.spec.backend.compiler == "inductor" for slot in job.slots)


def opening_jobs(jobs: list[Job]) -> list[Job]:
    """One job on Inductor, and others to run while it starts the toolchain, which a second would wait for."""
    opening = [job for job in jobs if uses_inductor(job)][:1]
    for job in sorted(jobs, key=effort_of, reverse=True):
        if opening and not uses_inductor(job) and sum(map(effort_of, opening[1:])) < TOOLCHAIN_EFFORT:
            opening.append(job)
    return opening


def prioritise(jobs: list[Job], replicates: int, side_by_side: bool) -> None:
    """In the plan's order unless there is reason for another, and each job right after what it needs."""
    measuring = [job for job in jobs if job.rule not in (*PREPARING, *TIMING)]
    timing = [job for job in jobs if job.rule in TIMING]
    if replicates > 1:
        # Spread through the sweep, a cell's compiles see the host's slow drifts as all others do.
        random.Random(0).shuffle(measuring)
        measuring.sort(key=lambda job: (job.rule == "recheck_cell", job.slots[-1].replicate))
    elif side_by_side:
        # So that none runs alone at the end. Jobs that share a reference stay together, behind it.
        groups: dict[Job, list[Job]] = {}
        for job in sorted(measuring, key=effort_of, reverse=True):
            groups.setdefault(job.after[-1] if job.after else job, []).append(job)
        # The first two references start together, and either may end first.
        measuring = opening_jobs([job for group in list(groups.values())[:2] for job in group])
        measuring += [job for group in groups.values() for job in group]
    # A job that is listed twice keeps its first place.
    ordered = list(dict.fromkeys(each for job in measuring for each in (*job.after, job)))
    for priority, job in enumerate(reversed(ordered), 1):
        job.priority = priority
    for job in timing:  # as soon as it can, so that its rounds are spread between later models' compiles
        job.priority = len(ordered) + 1
