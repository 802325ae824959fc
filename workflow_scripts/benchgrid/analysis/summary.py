"""A row for each backend, precision and mode."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, fields

from benchgrid.analysis.released.chains import SHARED_WIDTH
from benchgrid.analysis.result import Result
from benchgrid.core.cell import BASE_VARIANT, CURRENT_ENV
from benchgrid.core.spec import includes
from benchgrid.core.stats import Estimate
from benchgrid.timing import intervals

FAST_P = {"fast_0": 0, "fast_1": 1, "fast_2": 2}


@dataclass
class Group:
    """The cells that differ only in their model and batch size."""

    suite: str
    mode: str
    device: str
    precision: str
    backend: str
    variant: str
    env: str


@dataclass
class Summary(Group):
    cells: int = 0
    skipped: int = 0
    passed: int = 0
    pass_rate: float | None = None
    geomean_speedup: float | None = None
    models: int = 0
    compile_s: float | None = None
    geomean_low: float | None = None
    geomean_high: float | None = None
    paired: bool | None = None
    """None where all its speed-ups are over the cell itself."""
    unproven: int = 0
    fast_0: float | None = None
    fast_1: float | None = None
    fast_2: float | None = None
    standing: Estimate | None = None
    """No column. It ranks the rows of a mode and precision."""


COLUMNS = [each.name for each in fields(Summary)[:-1]]
GROUP = [each.name for each in fields(Group)]


def add_fast_p(summary: Summary, results: list[Result]) -> None:
    """Of KernelBench's candidates. A problem that has none, or that cannot run, counts against them."""
    specs = [each.planned.spec for each in results if each.planned.spec]
    if not (specs and specs[0].variant.is_candidate and includes(specs[0].measure, "accuracy")):
        return
    right = [each for each in results if each.sound]
    for name, p in FAST_P.items():
        if not p or specs[0].measure == "time":
            fast = sum(not p or (each.row.speedup_low or 0) > p for each in right)
            setattr(summary, name, fast / len(results))


def add_geomean(summary: Summary, results: list[Result]) -> None:
    shared = math.inf if any(each.in_rounds for each in results) else SHARED_WIDTH
    speedups = [
        Estimate(each.row.speedup or 1, each.row.speedup_low, each.row.speedup_high) for each in results
    ]
    summary.geomean_speedup, summary.geomean_low, summary.geomean_high = intervals.geomean(speedups, shared)
    if measured := [each for each in results if each.row.speedup_low != each.row.speedup_high]:
        summary.paired = all(each.speedup_is_paired for each in measured)
    if len(standings := [each.standing for each in results if each.standing]) == len(results):
        summary.standing = intervals.geomean(standings, shared)


def leaders(rows: list[Summary], over: str) -> list[Summary]:
    """Of rows at one mode and precision: the fastest, and then all whose intervals reach its own.

    There are none if a row that passed cannot be ranked, since that one may be the fastest.
    """
    rows = [row for row in rows if row.passed or row.geomean_speedup]
    ranked = [(row.standing, row) for row in rows if row.standing]
    if not rows or len(ranked) < len(rows):
        return []
    if over not in {row.backend for row in rows}:  # it was only a control, and may still have won
        ranked.append((Estimate(1, 1, 1), Summary("", "", "", "", over, BASE_VARIANT, CURRENT_ENV)))
    ranked.sort(key=lambda each: -each[0].value)
    return [row for standing, row in ranked if (standing.high or math.inf) >= (ranked[0][0].low or 0)]


def summarize(results: list[Result]) -> list[Summary]:
    groups: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in results:
        groups[tuple(getattr(result.cell, name) for name in GROUP)].append(result)
    speedups = {
        key: {(each.cell.model, each.cell.batch_size): each for each in members if each.row.speedup}
        for key, members in groups.items()
    }
    # Columns at one mode and precision are compared. One with no speed-up at all is not among them.
    common: dict[tuple[str, ...], set[tuple[str, int]]] = {}
    for key, timed in speedups.items():
        if timed:
            common[key[:4]] = common.get(key[:4], set(timed)) & set(timed)

    rows = []
    first_seen = list(dict.fromkeys(key[:4] for key in groups))
    for key in sorted(groups, key=lambda key: first_seen.index(key[:4])):
        members, row = groups[key], Summary(*key)  # type: ignore[arg-type]
        tried = [each for each in members if each.planned.spec]
        shared = [each for model, each in speedups[key].items() if model in common[key[:4]]]
        row.cells, row.skipped, row.passed = (
            len(members),
            len(members) - len(tried),
            sum(each.sound for each in tried),
        )
        row.pass_rate = row.passed / len(tried) if tried else None
        row.models = len({each.cell.model for each in shared})
        row.unproven = sum(bool(each.sound and each.unproven) for each in tried)
        if compile_times := [each.row.compile_s for each in shared or members if each.row.compile_s]:
            row.compile_s = statistics.median(compile_times)
        if shared:
            add_geomean(row, shared)
        add_fast_p(row, members)
        rows.append(row)
    return rows
