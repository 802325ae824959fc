"""Which cells need another set of fresh processes before they can get a verdict."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from benchgrid.analysis.compare import step_ratio
from benchgrid.analysis.result import OF_TIMED_PROCESSES, link_in, timed_values
from benchgrid.analysis.stored import StoredCosts, has_the_terms, looks_changed, looks_worse
from benchgrid.core import stats
from benchgrid.core.cell import Cell
from benchgrid.core.settings import Settings
from benchgrid.timing.model_timer import MOST_SETS
from benchgrid.timing.side import PROCESSES
from benchgrid.timing.timed_model import TimedModel

# With fewer, Student's t leaves nearly every pair undecided, so slow steps get these whatever the budget.
FEWEST_FOR_A_PAIR = 4


class FurtherSet(NamedTuple):
    cells: tuple[Cell, ...]
    number: int
    """Among the sets that those cells share, from 1."""
    is_recheck: bool = False


def for_pairs(model: TimedModel, settings: Settings) -> Iterator[FurtherSet]:
    if not (sides := settings.compare):
        return
    for a, b in sides.pairs_among(model.sound):
        if not (b in model.sound and model.has_times(a) and model.has_times(b)):
            continue
        shared, estimate = model.shared_sets(a, b), step_ratio(model, a, b, settings)
        if estimate and stats.decide(estimate, settings.threshold_of("step_ms")) != "inconclusive":
            continue
        spent_s = sum(each.seconds for both in shared for each in both)
        is_affordable = spent_s * (1 + 1 / max(len(shared), 1)) <= settings.compare_budget
        if len(shared) < FEWEST_FOR_A_PAIR or (len(shared) < MOST_SETS and is_affordable):
            yield FurtherSet((a, b), len(shared) + 1)


def for_a_suspect(
    model: TimedModel, cell: Cell, before: StoredCosts, settings: Settings, cells: int
) -> FurtherSet | None:
    """One that looks worse than in a stored run, or faster, gets as many processes again."""
    if not (model.has_times(cell) and has_the_terms(model.records[cell][0], before)):
        return None
    planned, link = PROCESSES * settings.replicates, link_in(model, cell) if before.link else None
    threshold = settings.threshold_of("step_ms")
    is_changed = link and before.link and looks_changed(before.link, link, threshold, cells)
    if link and is_changed and (shared := len(model.shared_sets(link.control, cell))) < 2 * planned:
        return FurtherSet((link.control, cell), shared + 1, True)
    taken = len(model.times.processes(model.sides[cell]))
    for metric in (each for each in OF_TIMED_PROCESSES if not (link and each == "step_ms")):
        now = timed_values(model, cell, metric)[: settings.replicates]
        if taken < 2 * planned and looks_worse(metric, now, before, settings, cells):
            return FurtherSet((cell,), taken + 1, True)
    return None


def further_sets(
    model: TimedModel, settings: Settings, stored: Mapping[str, StoredCosts], cells: int
) -> list[FurtherSet]:
    """The next one for each that needs any. `stored` is by fingerprint, and `cells` counts the run's."""
    suspects = (
        for_a_suspect(model, cell, before, settings, cells)
        for cell in model.sound
        if (before := stored.get(model.specs[cell].fingerprint))
    )
    return [*for_pairs(model, settings), *filter(None, suspects)]
