"""A decoder's token times with their intervals, and eager's beside them."""

from benchgrid.analysis.result import Result
from benchgrid.core.cell import BASE_VARIANT, Cell
from benchgrid.core.stats import Estimate
from benchgrid.timing.phases import phase_ms
from benchgrid.timing.timed_model import TimedModel

TOKEN_TIMES = ("first_token_ms", "next_token_ms")


def token_times(model: TimedModel, cell: Cell) -> dict[str, Estimate]:
    found = ((name, phase_ms(model.times, model.sides[cell], name)) for name in TOKEN_TIMES)
    return {name: estimate for name, estimate in found if estimate}


def eager_beside(model: TimedModel, cell: Cell) -> Cell | None:
    """At the same precision. It may be a control that is not in the grid."""
    twins = (cell._replace(backend="eager", variant=variant) for variant in (cell.variant, BASE_VARIANT))
    return next((each for each in twins if each != cell and model.ratio(each, cell)), None)


def add_token_times(result: Result, model: TimedModel) -> None:
    """Where the rounds give none, the row keeps the medians of its records."""
    if not model.has_times(result.cell):
        return
    for name, (value, low, high) in token_times(model, result.cell).items():
        vars(result.row).update({name: value, f"{name}_low": low, f"{name}_high": high})
    if result.row.first_token_ms and not result.withheld and (eager := eager_beside(model, result.cell)):
        result.eager_token_ms = {name: each.value for name, each in token_times(model, eager).items()}
