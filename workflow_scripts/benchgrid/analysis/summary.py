"""A row for each backend, precision and mode."""

import statistics
from collections import defaultdict

from benchgrid.analysis.results import Result, Row

GROUP = ("suite", "mode", "device", "precision", "backend", "variant", "env")
COLUMNS = (*GROUP, "cells", "skipped", "passed", "pass_rate", "geomean_speedup", "models", "compile_s")
Workload = tuple[str, int]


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
                "geomean_speedup": statistics.geometric_mean(each.row["speedup"] for each in shared)
                if shared
                else None,
                "models": len({each.cell.model for each in shared}),
                "compile_s": statistics.median(compile_times) if compile_times else None,
            }
        )
    return rows
