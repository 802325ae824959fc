"""What changed, from diff.csv or compare.csv: costs as ratios on an axis, and all else in words beside it."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from benchgrid.core.settings import Sides
from benchgrid.core.text import one_line
from benchgrid.report.drawing import FAILED, LONGEST_LABEL, inches_of, labelled, log_axis, panels, read_table
from benchgrid.report.view.changes import chart_rank, is_charted
from benchgrid.report.view.figures import ratio_figure, ratio_interval, with_interval

MOST_CHANGES = 40
VERDICT_STYLES = {"regressed": (FAILED, "X"), "improved": ("#009E73", "^"), "missing": (FAILED, "s")}


def known(value: float) -> float | None:
    return None if pd.isna(value) else value


def interval_of(row: Any) -> str:
    return ratio_interval(row.ratio, known(row.ratio_low), known(row.ratio_high)) if known(row.ratio) else ""


def size_of(row: Any) -> str:
    if known(row.ratio):
        return with_interval(f"{ratio_figure(row.ratio)}×", interval_of(row))
    sides = (row.baseline, row.current)
    return " to ".join(
        "none" if pd.isna(each) else f"{each:g}" if isinstance(each, float) else each for each in sides
    )


def changes(table: pd.DataFrame, title: str, axis: str) -> Figure | None:
    charted = [is_charted(row.metric, row.verdict, known(row.ratio)) for row in table.itertuples()]
    if not any(charted):
        return None
    rows = sorted(
        labelled(table[charted]).itertuples(), key=lambda row: chart_rank(row.verdict, known(row.ratio))
    )
    if len(rows) > MOST_CHANGES:
        title += f": the first {MOST_CHANGES} of {len(rows)}"
    rows = rows[:MOST_CHANGES]
    names = [f"{one_line(row.workload, LONGEST_LABEL)}, {row.series}, {row.panel}" for row in rows]
    texts = [f"{row.verdict}: {row.metric} {size_of(row)}" for row in rows]
    margin = sum(max(inches_of(text, 7.5) for text in side) for side in (names, texts))
    figure, grid = panels([""], 3.5, 0.2 * len(rows) + 0.3, margin)
    axes, values = grid[""], [1.0]
    for y, (row, text) in enumerate(zip(rows, texts, strict=True)):
        colour, marker = VERDICT_STYLES.get(row.verdict, ("#777777", "o"))
        if known(row.ratio):
            ends = [row.ratio_low, row.ratio_high] if interval_of(row) else [row.ratio, row.ratio]
            axes.plot(
                [ends[0], row.ratio, ends[1]],
                [y] * 3,
                color=colour,
                marker=marker,
                markevery=[1],
                linewidth=1,
            )
            values += ends
        axes.text(
            1.01, y, text, transform=axes.get_yaxis_transform(), va="center", fontsize=7.5, color=colour
        )
    axes.axvline(1, color="black", linewidth=0.8)
    log_axis(axes.xaxis, values, "×")
    axes.set_yticks(range(len(rows)), names, fontsize=7.5)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"{axis}; lower is better")
    axes.grid(axis="x")
    figure.suptitle(title, fontsize=10)
    return figure


def against_baseline(path: Path) -> Figure | None:
    return (
        changes(read_table(path), "Against the baseline", "cost over the baseline's")
        if path.exists()
        else None
    )


def b_against_a(path: Path, sides: Sides | None) -> Figure | None:
    if not (sides and path.exists()):
        return None
    table = read_table(path).rename(columns={"a": "baseline", "b": "current"}).assign(**{sides.axis: sides.b})
    return changes(table, f"{sides.b} against {sides.a}", "B's cost over A's")
