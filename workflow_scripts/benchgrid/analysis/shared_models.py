"""A history's figures over one set of models for all its backends, so that their lines can be compared."""

import statistics
from collections import defaultdict

import numpy as np

from benchgrid.core.typed_json import Json

SHARED_COLUMNS = ("shared_models", "shared_geomean", "shared_p5", "shared_p95")
# The series of one chart have these in common.
SETTING = ("suite", "mode", "device", "precision", "source", "hardware")
Workload = tuple[str, int]
Speedups = dict[Workload, float]


def shared_by(points: list[tuple[Json, Speedups]]) -> set[Workload]:
    """The models of the newest run's summary.csv, but for those that most runs lack, such as a new one."""
    runs: dict[str, list[set[Workload]]] = defaultdict(list)
    for row, speedups in points:
        runs[row["time"]].append(set(speedups))
    common = [set.intersection(*series) for _, series in sorted(runs.items())]
    usual = {each for each in common[-1] if 2 * sum(each in run for run in common) > len(common)}
    return usual or common[-1]


def add_shared_figures(points: list[tuple[Json, Speedups]]) -> None:
    """To rows of trends.csv, each with its models' speed-ups. A row that lacks one of the set gets none."""
    settings = defaultdict(list)
    for row, speedups in points:
        if speedups:
            settings[tuple(row[name] for name in SETTING)].append((row, speedups))
    for own in settings.values():
        shared = shared_by(own)
        for row, speedups in own:
            if shared and shared <= set(speedups):
                values = [speedups[each] for each in sorted(shared)]
                models, spread = len({model for model, _ in shared}), np.percentile(values, [5, 95]).tolist()
                row.update(
                    zip(SHARED_COLUMNS, [models, statistics.geometric_mean(values), *spread], strict=True)
                )
