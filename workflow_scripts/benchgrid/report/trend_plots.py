"""A history's plots, from its two tables."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchgrid.core.text import count, one_line
from benchgrid.report.drawing import (
    MOST_PANELS,
    finish,
    inches_of,
    labelled,
    log_axis,
    placeholder,
    read_table,
    save,
    styled,
    styles_for,
    wrapped,
)
from benchgrid.report.view.history import FEWEST_RUNS, movement, run_names, step_text

MOST_MODELS = 24
LONGEST_TICK = 24
APART = ("suite", "source", "hardware")


def read_trends(path: Path) -> pd.DataFrame:
    frame = labelled(read_table(path), APART)
    runs = list(zip(frame.time, frame.label, strict=True))
    names = run_names(sorted(runs))
    numbers = {run: number for number, run in enumerate(names)}
    return frame.assign(run=[numbers[run] for run in runs], run_name=[names[run] for run in runs])


def run_axis(axes: Axes, frame: pd.DataFrame, inches: float, points: float) -> None:
    """As many runs are named as fit, counting back from the last."""
    names = [one_line(name, LONGEST_TICK) for name in frame.groupby("run").run_name.first()]
    widest = max(inches_of(name, points) for name in names) + 0.1
    gap = max(inches - widest, 0.1) / (len(names) - 1)
    ticks = range(len(names) - 1, -1, -math.ceil(widest / gap))
    axes.set_xticks(ticks, [names[tick] for tick in ticks], fontsize=points)
    axes.set_xlim(-widest / 2 / gap, len(names) - 1 + widest / 2 / gap)
    axes.grid()


def overall(frame: pd.DataFrame) -> Figure:
    styles, names = styles_for(frame), list(frame.panel.unique())[:MOST_PANELS]
    figure = Figure(figsize=(max(1 + 4 * len(names), 7), 7), layout="constrained")
    grid = figure.subplots(3, len(names), sharex=True, squeeze=False, height_ratios=[3, 1.2, 1.2])
    for name, (speed, passing, compiling) in zip(names, grid.T, strict=True):
        rows = frame[(frame.panel == name) & frame.series.isin(styles)]
        for series, own in rows.groupby("series", sort=False):
            look = {"markersize": 4, "linewidth": 1.2, "markevery": len(own) // 30 + 1, **styles[series]}
            look["linestyle"] = "-" if own.paired.iloc[-1] != "false" else "--"
            known = own[own.shared_geomean.notna()]
            band = known.run, known.shared_p5, known.shared_p95
            speed.fill_between(*band, color=look["color"], alpha=0.1, linewidth=0)
            speed.plot(known.run, known.shared_geomean, **look)
            for axes, column in ((passing, "pass_rate"), (compiling, "compile_s")):
                axes.plot(own.run, own[column], **look)
            for step in own[own.step_change.notna()].itertuples():
                speed.axvline(step.run, color=look["color"], linestyle=":")
                text = wrapped(step_text(step._asdict()), 1.8, 7)
                box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
                at = step.run, step.shared_geomean
                speed.annotate(
                    text, at, (0, 8), textcoords="offset points", fontsize=7, ha="center", bbox=box
                )
        log_axis(speed.yaxis, [1, *rows.shared_p5.dropna(), *rows.shared_p95.dropna()], "×")
        models = count(int(rows.shared_models.fillna(0).max()), "model") if len(rows) else ""
        newest = rows.groupby("series").last()
        over = {each + (" (dashed)" if "in turns" not in each else "") for each in newest.reference}
        speed.set(
            title=f"{wrapped(name, 3.8, 11)}\n{models}", ylabel="speed over " + " or\n".join(sorted(over)[:2])
        )
        passing.set(ylabel="pass rate", ylim=(-0.05, 1.08))
        passing.yaxis.set_major_formatter(PercentFormatter(1))
        compiling.set(ylabel="median compile, s", ylim=(0, 1.15 * np.nanmax([*rows.compile_s, 1])))
        for axes in (speed, passing, compiling):
            run_axis(axes, frame, 3.3 if names[1:] else 6, 8)
    return finish(figure, "Geomean over one set of models, and their 5th to 95th percentile", frame, styles)


def by_model(frame: pd.DataFrame) -> Figure:
    styles, runs = styles_for(frame), frame.drop_duplicates("run")
    frame = frame[frame.series.isin(styles)]
    frame = frame.assign(title=frame.workload + (", " + frame.panel if frame.panel.nunique() > 1 else ""))
    groups = frame.groupby(["title", "series"])
    ranks = [
        (movement(own.speedup.tolist(), own.step_change.notna().any()), title) for (title, _), own in groups
    ]
    moved = list(dict.fromkeys(title for _, title in sorted(ranks, reverse=True)))
    names = moved[:MOST_MODELS]
    columns = min(len(names), 4)
    lines = -(-len(names) // columns)
    figure = Figure(figsize=(max(2.6 * columns, 6), 1 + 1.9 * lines), layout="constrained")
    for index, name in enumerate(names, 1):
        axes, rows = figure.add_subplot(lines, columns, index), frame[frame.title == name]
        for series, own in rows.groupby("series", sort=False):
            axes.plot(
                own.run,
                own.speedup,
                markersize=3,
                linewidth=1,
                markevery=len(own) // 12 + 1,
                **styles[series],
            )
        steps = rows[rows.step_change.notna()]
        axes.plot(steps.run, steps.speedup, "o", markersize=10, markerfacecolor="none", color="black")
        log_axis(axes.yaxis, rows.speedup.tolist(), "×")
        run_axis(axes, runs, 2, 7)
        axes.set_title(wrapped(name, 2.3, 8), fontsize=8)
        axes.tick_params(labelsize=7)
    title = "Speed over the control, or if unpaired the reference run"
    if len(moved) > len(names):
        title += f": the {len(names)} of {count(len(moved), 'line')} that moved most"
    return finish(figure, title, frame.assign(panel=""), styles)


def figure_of(table: Path, draw: Callable[[pd.DataFrame], Figure]) -> Figure | None:
    if len(table.read_bytes().splitlines()) <= 1:
        return None
    frame = read_trends(table)
    if frame.run.nunique() < FEWEST_RUNS:
        return placeholder("This history has one run so far.\nIts lines begin with the second.")
    return draw(frame)


def write_trend_plots(history: Path) -> None:
    with styled():
        for name, draw in (("trends", overall), ("model_trends", by_model)):
            save(figure_of(history / f"{name}.csv", draw), history / "plots", name)
