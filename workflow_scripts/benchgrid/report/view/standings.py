"""Which backends are fastest at each mode and precision, and which of them tie."""

import math
from collections import defaultdict
from typing import NamedTuple

from benchgrid.analysis.summary import Summary, leaders
from benchgrid.core.cell import Cell
from benchgrid.core.stats import Estimate
from benchgrid.report.view.series import series_name

OWN_CONTROL = "its own control"


class Standing(NamedTuple):
    mode: str
    precision: str
    rows: list[Summary]
    places: list[list[Summary]]
    """The fastest first, and those of one place tie. There are none if some row cannot be ranked."""

    @property
    def fastest(self) -> list[Summary]:
        return self.places[0] if self.places else []


def name_of(row: Summary | Cell) -> str:
    return series_name(row.backend, row.variant, row.env)


def is_only_its_own_control(low: float | None, high: float | None, standing: Estimate | None) -> bool:
    """Eager in a second variant or env is 1.00x over itself, however much slower it is than in the first."""
    return low == high == 1 and standing != (1, 1, 1)


def places_of(rows: list[Summary], over: str) -> list[list[Summary]]:
    """Each place has the fastest row that is left, and all whose intervals reach its own."""
    if not (first := leaders(rows, over)):
        return []
    places = [first]
    left = [(row.standing, row) for row in rows if row.standing and row not in first]
    while left:
        left.sort(key=lambda each: -each[0].value)
        floor = left[0][0].low or 0
        places.append([row for standing, row in left if (standing.high or math.inf) >= floor])
        left = [(standing, row) for standing, row in left if row not in places[-1]]
    return places


def standings_of(summary: list[Summary], over: str) -> list[Standing]:
    settings = defaultdict(list)
    for row in summary:
        if row.cells > row.skipped:
            settings[row.mode, row.precision].append(row)
    return [Standing(*setting, rows, places_of(rows, over)) for setting, rows in settings.items()]
