"""Rates under load with their intervals, and the deployment to ship."""

import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchgrid.analysis.result import Result
from benchgrid.core.cell import KEY_COLUMNS
from benchgrid.core.files import write_csv
from benchgrid.core.serving import AtLength, Deployment, Served
from benchgrid.core.stats import Estimate
from benchgrid.core.typed_json import Json
from benchgrid.timing.intervals import t_critical

TABLES = ("serving.csv", "latency_by_length.csv")
RATES = ("requests_per_s", "requests_per_s_low", "requests_per_s_high")
COLUMNS = (
    *(*KEY_COLUMNS, *Deployment._fields, *RATES, "why"),
    *(
        "requests",
        "offered_per_s",
        "observed_median_ms",
        "observed_p99_ms",
        "single_median_ms",
        "single_p99_ms",
    ),
    *("padding_share", "start_s", "memory_mb", "generator_cores"),
)


class Candidate(NamedTuple):
    result: Result
    served: Served


def half_width(values: list[float]) -> float:
    """Of the 95% interval of their mean."""
    return t_critical(0.95, len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))


def rate_of(served: Served) -> Estimate | None:
    """A window with a stall may have no rate at all, so the interval is not in logarithms."""
    if not (rate := served.requests_per_s):
        return None
    width = half_width(served.by_window)
    return Estimate(rate, max(rate - width, 0), rate + width)


def lead_in_rate(one: Served, other: Served) -> Estimate:
    """Of two that have rates. Where they took turns, the host's drift cancels."""
    assert one.requests_per_s and other.requests_per_s
    ratio = one.requests_per_s / other.requests_per_s
    ours, theirs = one.by_window, [ratio * each for each in other.by_window]
    if one.group == other.group:
        width = half_width([a - b for a, b in zip(ours, theirs, strict=True)])
    else:
        width = math.hypot(half_width(ours), half_width(theirs))
    share = width / other.requests_per_s
    return Estimate(ratio, max(ratio - share, 0), ratio + share)


def add_rates(result: Result, served: list[Served]) -> None:
    result.served = [each for each in served if each.cell == result.cell]
    rates = filter(None, map(rate_of, result.served))
    if best := max(rates, default=None):
        vars(result.row).update(zip(RATES, best, strict=True))
    elif result.served:
        result.notes.append(f"it has no rate under load: {result.served[0].why}")


def table_rows(results: list[Result]) -> Iterator[Json]:
    for served in (each for result in results for each in result.served):
        yield {
            **vars(served),
            **served.cell._asdict(),
            **served.deployment._asdict(),
            **dict(zip(RATES, rate_of(served) or (), strict=False)),
            **dict(
                zip(
                    ("offered_per_s", "observed_median_ms", "observed_p99_ms"),
                    served.observed or (),
                    strict=False,
                )
            ),
            **dict(zip(("single_median_ms", "single_p99_ms"), (served.single or ())[1:], strict=False)),
        }


def write_tables(root: Path, results: list[Result]) -> None:
    write_csv(root / TABLES[0], COLUMNS, table_rows(results))
    rows = (
        {**served.cell._asdict(), **served.deployment._asdict(), **each._asdict()}
        for result in results
        for served in result.served
        for each in served.by_length
    )
    write_csv(root / TABLES[1], (*KEY_COLUMNS, *Deployment._fields, *AtLength._fields), rows)
