"""A row for each backend, precision and mode."""

import math
import statistics
from collections import defaultdict

from benchgrid.analysis.released.chains import SHARED_WIDTH
from benchgrid.analysis.result import Result, Row
from benchgrid.core.cell import BASE_VARIANT, CURRENT_ENV
from benchgrid.core.stats import Estimate
from benchgrid.timing import intervals

GROUP = ("suite", "mode", "device", "precision", "backend", "variant", "env")
COLUMNS = (
    *GROUP,
    "cells",
    "skipped",
    "passed",
    "pass_rate",
    "geomean_speedup",
    "models",
    "compile_s",
    "geomean_low",
    "geomean_high",
    "paired",
    "unproven",
)
GEOMEAN = ("geomean_speedup", "geomean_low", "geomean_high")
Workload = tuple[str, int]


def geomean_of(results: list[Result]) -> Row:
    if not results:
        return dict.fromkeys(GEOMEAN)
    ends = ("speedup", "speedup_low", "speedup_high")
    shared = math.inf if any(each.model for each in results) else SHARED_WIDTH
    estimate = intervals.geomean([Estimate(*map(each.row.__getitem__, ends)) for each in results], shared)
    measured = [each for each in results if each.row["speedup_low"] != each.row["speedup_high"]]
    paired = str(all(each.speedup_is_paired for each in measured)).lower() if measured else None
    standings = [each.standing for each in results if each.standing]
    standing = intervals.geomean(standings, shared) if len(standings) == len(results) else None
    return {**dict(zip(GEOMEAN, estimate, strict=True)), "paired": paired, "standing": standing}


def leaders(rows: list[Row], over: str) -> list[Row]:
    """Of rows at one mode and precision: the fastest, and then all whose intervals reach its own.

    There are none if a row that passed cannot be ranked, since that one may be the fastest.
    """
    rows = [row for row in rows if row["passed"] or row["geomean_speedup"]]
    if not rows or not all(row.get("standing") for row in rows):
        return []
    if over not in {row["backend"] for row in rows}:  # it was only a control, and may still have won
        rows.append(
            {"backend": over, "variant": BASE_VARIANT, "env": CURRENT_ENV, "standing": Estimate(1, 1, 1)}
        )
    ranked = sorted(rows, key=lambda row: -row["standing"].value)
    return [row for row in ranked if row["standing"].high >= ranked[0]["standing"].low]


def summarize(results: list[Result]) -> list[Row]:
    groups: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in results:
        groups[tuple(result.row[name] for name in GROUP)].append(result)
    speedups = {
        key: {(each.cell.model, each.cell.batch_size): each for each in members if each.row.get("speedup")}
        for key, members in groups.items()
    }
    # Columns at one mode and precision are compared. One with no speed-up at all is not among them.
    common: dict[tuple[str, ...], set[Workload]] = {}
    for key, timed in speedups.items():
        if timed:
            common[key[:4]] = common.get(key[:4], set(timed)) & set(timed)

    rows = []
    first_seen = list(dict.fromkeys(key[:4] for key in groups))
    for key in sorted(groups, key=lambda key: first_seen.index(key[:4])):
        members = groups[key]
        tried = [each for each in members if each.planned.spec]
        passed = sum(each.sound for each in tried)
        shared = [each for workload, each in speedups[key].items() if workload in common[key[:4]]]
        compile_times = [each.row["compile_s"] for each in shared or members if each.row.get("compile_s")]
        rows.append(
            {
                **dict(zip(GROUP, key, strict=True)),
                "cells": len(members),
                "skipped": len(members) - len(tried),
                "passed": passed,
                "pass_rate": passed / len(tried) if tried else None,
                **geomean_of(shared),
                "models": len({each.cell.model for each in shared}),
                "unproven": sum(bool(each.sound and each.unproven) for each in tried),
                "compile_s": statistics.median(compile_times) if compile_times else None,
            }
        )
    return rows
