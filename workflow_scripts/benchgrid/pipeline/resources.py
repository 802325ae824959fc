"""What a job asks Snakemake's scheduler, or a cluster, for."""

import math

from benchgrid.cluster.profile import Needs, Site
from benchgrid.core.host import memory_mb
from benchgrid.grid.config import Config
from benchgrid.pipeline.jobs import TIMING, Job
from benchgrid.timing.model_timer import MOST_SETS
from benchgrid.timing.room import USABLE, need_of
from benchgrid.timing.side import PROCESSES


def memory_of(job: Job, usual_mb: int) -> int:
    """A model's cells are timed in groups that fit in `usual_mb`, if any two of them do."""
    specs = {slot.spec.cell: slot.spec for slot in job.slots}
    if job.rule not in TIMING:
        most = max(spec.memory_mb or 0 for spec in specs.values())
        return max(2 * most if job.rule == "compute_reference" else most, 2 * job.too_little_mb)  # in fp64
    # Snakemake asks again when the job is ready, and the records then say what each cell took.
    firsts = (slot for slot in job.slots if slot.replicate == 1)
    needs = sorted(need_of(slot.spec, slot.outcome_or_missing()).host_mb / USABLE for slot in firsts)
    controls = {spec.control.cell for spec in specs.values() if spec.control} - set(specs)
    needs += needs[-1:] * len(controls)
    if job.slots[0].spec.device_row.is_tpu:
        needs = needs[-1:]
    return math.ceil(max(min(sum(needs), max(usual_mb, sum(needs[-2:]))), 2 * job.too_little_mb))


def request_of(
    job: Job, site: Site, config: Config, limit_mb: int | None = None
) -> dict[str, int | str | None]:
    """`limit_mb` is all that Snakemake gives out on this host."""
    processes = {"compute_reference": 2, "recheck_cell": config.replicates}.get(job.rule, len(job.slots))
    memory = memory_of(job, site.usual_memory_mb(config) if site.is_cluster else memory_mb())
    if job.rule in TIMING:
        processes *= MOST_SETS if config.compare else 2 * PROCESSES
        # It can time its cells one at a time, so it never asks for more than there is.
        on_a_node = config.device_memory_mb if site.is_cluster and job.settings.device == "cpu" else None
        memory = min(memory, on_a_node or limit_mb or memory)
    on_cpu = job.rule == "compute_reference" and job.slots[0].spec.reference_device == "cpu"
    may_span_nodes = all(slot.spec.ranks == slot.spec.variant.devices for slot in job.slots)
    threads = max(slot.spec.threads or 0 for slot in job.slots)
    return site.request(Needs(memory, processes, on_cpu, job.devices, may_span_nodes, threads), config)
