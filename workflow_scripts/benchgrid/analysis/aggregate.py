"""All that follows from a run's records alone. No later stage reads a record."""

from dataclasses import dataclass, field
from functools import partial

from benchgrid.analysis.compare import Compared, compare_all
from benchgrid.analysis.deploy import Advice, advise
from benchgrid.analysis.result import NamedResult
from benchgrid.analysis.results import Models, in_order_of
from benchgrid.core.run import PlannedCell, Run
from benchgrid.launch.forked_map import forked_map

# Fewer would not repay a process's start.
CELLS_FOR_A_CORE = 500


@dataclass
class Aggregate:
    results: list[NamedResult] = field(default_factory=list)
    """Condensed, and in the plan's order."""
    compared: list[Compared] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)

    @classmethod
    def of(cls, run: Run, cores: int = 1) -> "Aggregate":
        """With several cores, this process is forked, and so must have no other thread."""
        found, models = cls(), Models(run)
        cores = min(cores, len(run.plan.cells) // CELLS_FOR_A_CORE)
        parts = forked_map(partial(part_of, models), models.cells, cores)
        for cells, part in zip(models.cells, parts, strict=True):
            for planned, result in zip(cells, part.results, strict=True):
                result.planned = planned  # in place of a fork's copy
            found.results += part.results
            found.compared += part.compared
            found.advice += part.advice
        found.results = in_order_of(run, found.results)
        return found


def part_of(models: Models, cells: list[PlannedCell]) -> Aggregate:
    """Of one model and mode."""
    results = models.results_of(cells)
    compared = compare_all(models.run, results)
    advice = list(advise(results, compared, models.run.plan.settings.limits))
    for result in results:
        result.condense()
    return Aggregate(results, compared, advice)
