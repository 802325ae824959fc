"""All that follows from a run's records alone. No later stage reads a record."""

from dataclasses import dataclass, field

from benchgrid.analysis.compare import Compared, compare_all
from benchgrid.analysis.deploy import Advice, advise
from benchgrid.analysis.result import NamedResult
from benchgrid.analysis.results import in_order_of, results_by_model
from benchgrid.core.run import Run


@dataclass
class Aggregate:
    results: list[NamedResult] = field(default_factory=list)
    """Condensed, and in the plan's order."""
    compared: list[Compared] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)

    @classmethod
    def of(cls, run: Run) -> "Aggregate":
        found = cls()
        for results in results_by_model(run):
            compared = compare_all(run, results)
            found.compared += compared
            found.advice += advise(results, compared, run.plan.settings.limits)
            for result in results:
                result.condense()
            found.results += results
        found.results = in_order_of(run, found.results)
        return found
