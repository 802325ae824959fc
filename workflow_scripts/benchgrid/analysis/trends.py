"""A history over time: a line for each series and for each model, with their step changes."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise

import numpy as np

from benchgrid.analysis.history import Point
from benchgrid.analysis.shared_models import SHARED_COLUMNS, Speedups, Workload, add_shared_figures
from benchgrid.analysis.summary import GROUP, Group
from benchgrid.core.cell import BASE_VARIANT, split_threads, with_threads
from benchgrid.core.record import outcome_word
from benchgrid.core.typed_json import Json

WHEN = ("time", "label", "commit")
PERCENTILES = (5, 50, 95)
FEWEST_POINTS = 5
# In a point's row, if the cell took turns with its control. None where the speed-up was withheld.
PAIRED = "paired_speedup"


@dataclass(order=True, unsafe_hash=True)
class Series(Group):
    source: str
    hardware: str


SERIES = [each.name for each in fields(Series)]
COLUMNS = (
    *(*WHEN, *SERIES, "reference", "models", "geomean", "p5", "p50", "p95", "pass_rate"),
    *("compile_s", "step_change", "what_changed", "paired", *SHARED_COLUMNS),
)
MODEL_COLUMNS = (
    *(*WHEN, *SERIES, "model", "batch_size", "step_ms", "speedup", "step_change"),
    *("what_changed", "paired"),
)
Observation = tuple[Point, dict[Workload, Json]]


@dataclass
class Trends:
    rows: list[Json] = field(default_factory=list)
    models: list[Json] = field(default_factory=list)


def step_changes(values: list[float], threshold: float) -> dict[int, float]:
    """By the index of the first value after it, each step's ratio. PELT, on the logarithms."""
    if len(values) < FEWEST_POINTS:
        return {}
    logs = np.log(values)
    if np.ptp(logs) < threshold:
        return {}
    import ruptures

    # From neighbours' differences, which a step hardly moves. A few of them may be small by chance.
    differences = np.sort(np.abs(np.diff(logs)))
    usual = differences[: len(differences) - max(len(differences) // 10, 1)]
    noise = max(math.sqrt(np.mean(usual**2)) / 1.1, threshold / 4)
    penalty = (4 * math.log(len(logs)) + 40 / len(logs)) * noise**2
    # A running median of three removes a single odd run, even the latest, and leaves each step where it is.
    smooth = np.pad(np.median(np.lib.stride_tricks.sliding_window_view(logs, 3), axis=1), 1, mode="edge")
    ends = ruptures.KernelCPD(kernel="linear", min_size=1).fit(smooth - smooth.mean()).predict(pen=penalty)
    levels = [np.median(smooth[start:end]) for start, end in pairwise([0, *ends])]
    steps = zip(ends, np.diff(levels), strict=False)
    return {int(index): math.exp(size) for index, size in steps if abs(size) > math.log(1 + threshold)}


def what_changed(before: Point, after: Point) -> str:
    def facts(point: Point) -> dict[str, str]:
        threads = sorted({str(row["threads"]) for row in point.rows if row["threads"]})
        named = {"commit": point.commit, "source": point.source, "threads": ",".join(threads)}
        return {**point.versions, **named, "label": point.label}

    old, new = facts(before), facts(after)
    changed = [
        f"{name} {old[name]} -> {new[name]}" for name in new if old.get(name) and old[name] != new[name]
    ]
    return "; ".join(changed) or "nothing that is recorded"


def mark_steps(rows: Iterable[tuple[Json, Point]], column: str, threshold: float) -> None:
    """Figures from two methods of timing may differ with no change of speed."""
    lines = defaultdict(list)
    for row, point in rows:
        if row.get(column):
            lines[row["paired"], point.in_sets].append((row, point))
    for line in lines.values():
        for index, ratio in step_changes([row[column] for row, _ in line], threshold).items():
            cause = what_changed(line[index - 1][1], line[index][1])
            line[index][0].update(step_change=ratio, what_changed=cause)


def observations_of(points: list[Point]) -> dict[Series, list[Observation]]:
    found: dict[Series, list[Observation]] = defaultdict(list)
    usual = next((row["hardware"] for point in points for row in point.rows if row["hardware"]), "")
    for point in points:
        own: dict[Series, dict[Workload, Json]] = defaultdict(dict)
        # A cell that failed names no hardware.
        usual = statistics.mode([row["hardware"] for row in point.rows if row["hardware"]] or [usual])
        for row in (row for row in point.rows if row["status"] != "skipped"):
            axes = {name: row[name] for name in GROUP}
            series = Series(**axes, source=point.source.partition(" ")[0], hardware=row["hardware"] or usual)
            own[series][row["model"], row["batch_size"]] = row
        for series, rows in own.items():
            if not all(row["reused"] for row in rows.values()):
                found[series].append((point, rows))
    return found


def reference_times(observations: list[Observation], latest: bool) -> dict[Workload, float]:
    times: dict[Workload, float] = {}
    for _, rows in observations if latest else reversed(observations):
        times |= {workload: row["step_ms"] for workload, row in rows.items() if row["step_ms"]}
    return times


def speedup_of(row: Json, reference_ms: float | None) -> float | None:
    """Over its control where they took turns, which the host's drift does not move."""
    speedup: float | None = row.get(PAIRED, reference_ms and row["step_ms"] and reference_ms / row["step_ms"])
    return speedup


def unpaired(rows: dict[Workload, Json]) -> dict[Workload, Json]:
    return {each: {name: row[name] for name in row if name != PAIRED} for each, row in rows.items()}


def constant_set(sets: list[set[Workload]]) -> tuple[set[Workload], list[bool]]:
    """What all have, and which take part: one with under half of the usual number would leave too little."""
    usual = statistics.median_high(map(len, sets))
    taking_part = [bool(each) and 2 * len(each) >= usual for each in sets]
    kept = [each for each, takes_part in zip(sets, taking_part, strict=True) if takes_part]
    return set.intersection(*kept) if kept else set(), taking_part


def speed_figures(speedups: dict[Workload, float]) -> Json:
    by_model = defaultdict(list)
    for (model, _), speedup in speedups.items():
        by_model[model].append(speedup)
    values = list(map(statistics.geometric_mean, by_model.values()))
    percentiles = {f"p{q}": float(np.percentile(values, q)) for q in PERCENTILES}
    return {"models": len(values), "geomean": statistics.geometric_mean(values), **percentiles}


def series_rows(
    observations: list[Observation], reference: dict[Workload, float]
) -> Iterator[tuple[Json, Speedups]]:
    def having(column: str) -> list[set[Workload]]:
        return [{workload for workload, row in rows.items() if row[column]} for _, rows in observations]

    speedups = [
        {each: speedup for each, row in rows.items() if (speedup := speedup_of(row, reference.get(each)))}
        for _, rows in observations
    ]
    # A withheld speed-up costs its point the figure, and must not take its model out of all the others.
    withheld = [
        {each for each, row in rows.items() if row.get(PAIRED, 1) is None} for _, rows in observations
    ]
    timed, is_timed = constant_set(
        [set(known) | held for known, held in zip(speedups, withheld, strict=True)]
    )
    compiled, is_compiled = constant_set(having("compile_s"))
    tried, is_tried = constant_set(having("status"))
    for index, (_, rows) in enumerate(observations):
        figures: Json = {}
        if timed and is_timed[index] and not timed & withheld[index]:
            figures = speed_figures({each: speedups[index][each] for each in sorted(timed)})
            figures["paired"] = str(all(PAIRED in rows[each] for each in timed)).lower()
        if compiled and is_compiled[index]:
            figures["compile_s"] = statistics.median(rows[each]["compile_s"] for each in compiled)
        if tried and is_tried[index]:
            passed = [outcome_word(rows[each]["status"], rows[each]["accuracy"]) == "ok" for each in tried]
            figures["pass_rate"] = statistics.fmean(passed)
        yield figures, speedups[index]


def find_trends(points: list[Point], latest: bool, threshold: float) -> Trends:
    trends, found = Trends(), observations_of(points)
    speedups: list[Speedups] = []
    for series, stored in sorted(found.items()):
        over = stored[-1][0].over
        observations = [(point, rows if point.over == over else unpaired(rows)) for point, rows in stored]
        plain = with_threads(BASE_VARIANT, split_threads(series.variant)[1])
        bases = (replace(series, backend=over), replace(series, backend=over, variant=plain), series)
        base = next(each for each in bases if each in found)
        reference = reference_times(found[base], latest)
        heads = [
            {**{name: getattr(point, name) for name in WHEN}, **vars(series)} for point, _ in observations
        ]
        named = f"{'latest' if latest else 'oldest'} {base.backend}"
        measured = list(series_rows(observations, reference))
        speedups += [each for _, each in measured]
        rows = [
            {**head, "reference": f"{over} in turns" if figures.get("paired") == "true" else named, **figures}
            for head, (figures, _) in zip(heads, measured, strict=True)
        ]
        mark_steps(zip(rows, (point for point, _ in observations), strict=True), "geomean", threshold)
        trends.rows += rows
        lines: dict[Workload, list[tuple[Json, Point]]] = defaultdict(list)
        for head, (point, cells) in zip(heads, observations, strict=True):
            for workload, cell in cells.items():
                if not cell["reused"] and (speedup := speedup_of(cell, reference.get(workload))):
                    own = {name: cell[name] for name in ("model", "batch_size", "step_ms")}
                    own |= {"speedup": speedup, "paired": str(PAIRED in cell).lower()}
                    lines[workload].append(({**head, **own}, point))
        for line in lines.values():
            mark_steps(line, "speedup", threshold)
            trends.models += [row for row, _ in line]
    add_shared_figures(list(zip(trends.rows, speedups, strict=True)))
    return trends
