"""The deployments in which a cell is put under load."""

import itertools

from benchgrid.core.serving import Deployment, why_not_shipped
from benchgrid.core.spec import Spec
from benchgrid.grid.config import Config, ServingRule
from benchgrid.grid.schema import distinct, selects

MOST_DEPLOYMENTS = 64


def deployments_of(spec: Spec, config: Config) -> list[Deployment]:
    """Nothing is served in a `compare`. Where no steps are timed, only `serving` asks for load."""
    is_asked_for = (spec.measure == "time" or config.serving) and not config.compare
    if not (is_asked_for and spec.may_be_served) or why_not_shipped(spec):
        return []
    combinations = (
        Deployment(threads, replicas, max_batch, wait_ms if max_batch > 1 else 0)
        for rule in config.serving or [ServingRule()]
        if selects(rule.when.fields() if rule.when else {}, spec.cell, spec.precision)
        for threads, replicas, max_batch, wait_ms in itertools.product(
            rule.threads or [0],
            rule.replicas or [0],
            rule.max_batch or [spec.cell.batch_size],
            rule.wait_ms or [0],
        )
    )
    deployments = list(itertools.islice(combinations, MOST_DEPLOYMENTS + 1))
    if len(deployments) > MOST_DEPLOYMENTS:
        problem = f"a cell may have {MOST_DEPLOYMENTS} deployments. Shorten the lists, or use benchgrid tune."
        raise config.refuse("serving", problem)
    return distinct(deployments)
