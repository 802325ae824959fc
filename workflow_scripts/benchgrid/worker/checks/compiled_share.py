"""How much of the model's work ran in the backend's graphs, by the operators that ran outside them."""

from __future__ import annotations

import traceback
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.record_parts import Proof
from benchgrid.worker.backends.base import Backend
from benchgrid.worker.checks.work import dispatched_work, is_arithmetic, is_product
from benchgrid.worker.internals.profiler import IN_A_GRAPH, IN_BACKWARD, IN_UPDATE, Event, events_of, outside
from benchgrid.worker.models.state import undone
from benchgrid.worker.models.weight_only import weights_of_products
from benchgrid.worker.parallel import group
from benchgrid.worker.workloads.base import Workload


def counts_only_products(workload: Workload) -> bool:
    """Where a step does more than call the model: a loss, or the choice of a token, is no part of that."""
    return workload.training or bool(workload.own_step and weights_of_products(workload.module))


def left_to_eager(events: list[Event]) -> list[Event]:
    """Of the forward pass."""
    return outside(events, (IN_A_GRAPH, IN_BACKWARD, IN_UPDATE))


def eager_work(workload: Workload, way: AbstractContextManager[Any], scratch: Path) -> int | None:
    """In one more step. The checked one cannot record shapes on XLA, where that changes the graphs."""
    try:
        with way, undone(workload, scratch), torch.autograd.profiler.profile(record_shapes=True) as profile:
            workload.step()
    except Exception:
        traceback.print_exc()
        return None
    events = events_of(profile)
    if events is None or (work := dispatched_work(left_to_eager(events))) is None:
        return None
    products = sum((work.matmul + work.convolution).values())
    return products if counts_only_products(workload) else products + sum(work.other.values())


def compiled_percent(
    workload: Workload, backend: Backend, events: list[Event] | None, flops: int, scratch: Path
) -> int | None:
    """None if it cannot be seen. `events` are the checked step's, and so are `flops` where they are known.

    All ranks take a further step, or none does.
    """
    if not all(group.of_all(any(event.name == IN_A_GRAPH for event in events or []))):
        return None
    counts = is_product if counts_only_products(workload) else is_arithmetic
    if not any(group.of_all(any(counts(event.name) for event in left_to_eager(events or [])))):
        return 100
    left = eager_work(workload, backend.marking_graphs(), scratch)
    least_total = 0 if workload.training else flops // 2
    is_negligible = left == 0 or bool(left and least_total and percent_without(left, least_total) == 100)
    if all(group.of_all(is_negligible)):
        return 100
    # Most backends do not show what their graphs do.
    total = eager_work(workload, backend.in_eager(), scratch)
    return percent_without(left, total) if total and left is not None else None


def percent_without(part: int, total: int) -> int:
    return max(round(100 * (1 - part / total)), 0)


def with_share(proof: Proof, percent: int | None) -> Proof:
    if percent is None:
        return Proof(None, f"which share of the model's work its backend ran, though {proof.seen}")
    if percent < 100:
        return Proof(True, f"{proof.seen}, with {percent}% of the model's work")
    return proof
