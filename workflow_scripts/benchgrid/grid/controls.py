"""Chooses each timed cell's control: the cell that it takes turns with.

A cell's control is its twin on the `speedup_over` backend. That backend's own cells have one of their
number as control, so that a chain of paired ratios joins any two cells of a model and mode.
A rewrite's control is the original model on that backend. A twin has the cell's own thread count.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from benchgrid.core.cell import BASE_VARIANT, Cell
from benchgrid.core.run import PlannedCell
from benchgrid.core.spec import Spec


def plainest(specs: list[Spec]) -> Spec:
    return min(
        specs,
        key=lambda s: (s.variant.devices, s.cell.plain_variant != BASE_VARIANT, s.cell.precision != "fp32"),
    )


def assign_controls(grid: list[PlannedCell], over: str, beyond_grid: Callable[[Cell], Spec | None]) -> None:
    """`beyond_grid` gives the spec of a cell that is not in the grid, if it may serve as a control."""
    known = {planned.cell: planned.spec for planned in grid}
    bases: dict[tuple[str, str], dict[tuple[object, ...], list[Spec]]] = defaultdict(
        lambda: defaultdict(list)
    )
    controls: list[tuple[Spec, Spec]] = []
    for spec in filter(None, list(known.values())):
        cell = spec.cell
        if cell.backend == over and not spec.variant.rewrite:
            bases[cell.model, cell.mode][cell.env, cell.batch_size, cell.named_threads].append(spec)
            continue
        original = cell._replace(backend=over).in_variant(BASE_VARIANT)
        for twin in [original] if spec.variant.rewrite else [cell._replace(backend=over), original]:
            if twin not in known:
                known[twin] = beyond_grid(twin)
            if control := known[twin]:
                controls.append((spec, control))
                break
    for groups in bases.values():
        first, *others = anchors = list(map(plainest, groups.values()))
        controls += [(anchor, first) for anchor in others]
        for anchor, group in zip(anchors, groups.values(), strict=True):
            controls += [(spec, anchor) for spec in group if spec is not anchor]
    for spec, control in controls:
        spec.control = replace(control, control=None)
