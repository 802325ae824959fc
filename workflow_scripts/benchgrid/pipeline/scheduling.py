"""Settings that keep Snakemake's scheduler from taking the cores on which cells are timed."""

from typing import Any

USUAL_RATE_LIMIT = (100, 1)
# Each pass of the scheduler works out the resources of every job that it considers.
MOST_CONSIDERED = 200


def calm_scheduler(snakemake: Any) -> None:
    """Snakemake 9's rate limiter starts one more timer for each job that ends, and none ever stops.

    After fifty jobs that is a fifth of a core. Its default of 100 jobs a second limits nothing here.
    """
    settings, room = snakemake.scheduling_settings, snakemake.resource_settings
    limit = settings.max_jobs_per_timespan
    if limit and (limit.max_jobs, limit.timespan) == USUAL_RATE_LIMIT:
        settings.max_jobs_per_timespan = None
    settings.subsample = settings.subsample or max(MOST_CONSIDERED, room.nodes or room.cores or 0)
