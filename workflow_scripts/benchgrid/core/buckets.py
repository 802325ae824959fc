"""Chooses the lengths to which requests are padded, from how often each length comes and what it costs."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence

from benchgrid.core.traffic import with_both_ends

MOST_BUCKETS, MOST_CANDIDATES = 8, 128
# Each bucket is another graph to compile and to hold, and must save this share of the time.
LEAST_SAVING = 0.05


def padded_length(length: int, edges: Sequence[int] | None) -> int:
    """One beyond the last edge stays as it is."""
    return edges[bisect.bisect_left(edges, length)] if edges and length <= edges[-1] else length


def bucket_edges(lengths: Sequence[int], cost: Callable[[int], float]) -> list[int]:
    """Those with the least total cost for their number, by dynamic programming."""
    ordered = sorted(lengths)
    edges = sorted(set(with_both_ends(ordered, MOST_CANDIDATES)))
    if len(set(ordered)) <= MOST_CANDIDATES:
        edges = sorted(set(ordered))
    within = {edge: bisect.bisect_right(ordered, edge) for edge in edges}
    # By edge: the best way to serve all requests up to that length, with so many buckets or fewer.
    best = {edge: (within[edge] * cost(edge), [edge]) for edge in edges}
    for _ in range(1, MOST_BUCKETS):
        more = dict(best)
        for below, edge in itertools.combinations(edges, 2):
            total = best[below][0] + (within[edge] - within[below]) * cost(edge)
            if total < more[edge][0]:
                more[edge] = total, [*best[below][1], edge]
        if more[edges[-1]][0] > (1 - LEAST_SAVING) * best[edges[-1]][0]:
            break
        best = more
    return best[edges[-1]][1]
