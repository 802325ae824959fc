"""A history's plots, from its two tables."""

from pathlib import Path

import matplotlib.dates as dates
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchgrid.core.text import count
from benchgrid.report.drawing import (
    MOST_PANELS,
    finish,
    labelled,
    log_axis,
    read_table,
    save,
    styled,
    styles_for,
    wrapped,
)

MOST_MODELS = 24
APART = ("suite", "source", "hardware")


def read_trends(path: Path) -> pd.DataFrame:
    frame = labelled(read_table(path), APART)
    return frame.assign(time=pd.to_datetime(frame.time, format="ISO8601", utc=True))


def time_axis(axes: Axes, times: pd.Series, most: int) -> None:
    margin = max((times.max() - times.min()) / 25, pd.Timedelta(seconds=5))
    axes.set_xlim(times.min() - margin, times.max() + margin)
    locator = dates.AutoDateLocator(minticks=1, maxticks=most)
    axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    axes.grid()


def overall(frame: pd.DataFrame) -> Figure:
    styles, names = styles_for(frame), list(frame.panel.unique())[:MOST_PANELS]
    figure = Figure(figsize=(max(1 + 4 * len(names), 7), 7), layout="constrained")
    grid = figure.subplots(3, len(names), sharex=True, squeeze=False, height_ratios=[3, 1.2, 1.2])
    for name, (speed, passing, compiling) in zip(names, grid.T, strict=True):
        rows = frame[(frame.panel == name) & frame.series.isin(styles)]
        for series, own in rows.groupby("series", sort=False):
            look = {"markersize": 4, "linewidth": 1.2, "markevery": len(own) // 30 + 1, **styles[series]}
            speed.fill_between(own.time, own.p5, own.p95, color=look["color"], alpha=0.12, linewidth=0)
            speed.plot(own.time, own.p50, color=look["color"], linestyle="--", linewidth=0.7)
            for axes, column in ((speed, "geomean"), (passing, "pass_rate"), (compiling, "compile_s")):
                axes.plot(own.time, own[column], **look)
            for step in own[own.step_change.notna()].itertuples():
                speed.axvline(step.time, color=look["color"], linestyle=":")
                text = wrapped(f"{step.step_change - 1:+.0%}: {step.what_changed}", 1.8, 7)
                box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
                at = step.time, step.geomean
                speed.annotate(
                    text, at, (0, 8), textcoords="offset points", fontsize=7, ha="center", bbox=box
                )
        log_axis(speed.yaxis, [1, *rows.p5.dropna(), *rows.p95.dropna()], "×")
        sizes = " to ".join(sorted({f"{n:.0f}" for n in rows.models.agg(["min", "max"]).fillna(0)}, key=int))
        speed.set(
            title=f"{wrapped(name, 3.8, 11)}\n{sizes} models",
            ylabel="speed over " + " or\n".join(rows.reference.unique()[-2:]),
        )
        passing.set(ylabel="pass rate", ylim=(-0.05, 1.08))
        passing.yaxis.set_major_formatter(PercentFormatter(1))
        compiling.set(ylabel="median compile, s", ylim=(0, 1.15 * np.nanmax([*rows.compile_s, 1])))
        for axes in (speed, passing, compiling):
            time_axis(axes, frame.time, 6)
    return finish(figure, "Geomean (solid), median (dashed), and 5th to 95th percentile", frame, styles)


def by_model(frame: pd.DataFrame) -> Figure:
    styles = styles_for(frame)
    frame = frame[frame.series.isin(styles)]
    frame = frame.assign(title=frame.workload + (", " + frame.panel if frame.panel.nunique() > 1 else ""))
    moved = np.log(frame.speedup).groupby([frame.title, frame.series]).agg(np.ptp).groupby("title").max()
    stepped = frame.step_change.notna().groupby(frame.title).any()
    names = list((moved + 100 * stepped).sort_values(ascending=False).index[:MOST_MODELS])
    columns = min(len(names), 4)
    lines = -(-len(names) // columns)
    figure = Figure(figsize=(max(2.6 * columns, 6), 1 + 1.9 * lines), layout="constrained")
    for index, name in enumerate(names, 1):
        axes, rows = figure.add_subplot(lines, columns, index), frame[frame.title == name]
        for series, own in rows.groupby("series", sort=False):
            axes.plot(
                own.time,
                own.speedup,
                markersize=3,
                linewidth=1,
                markevery=len(own) // 12 + 1,
                **styles[series],
            )
        steps = rows[rows.step_change.notna()]
        axes.plot(steps.time, steps.speedup, "o", markersize=10, markerfacecolor="none", color="black")
        log_axis(axes.yaxis, rows.speedup.tolist(), "×")
        time_axis(axes, frame.time, 4)
        axes.set_title(wrapped(name, 2.3, 8), fontsize=8)
        axes.tick_params(labelsize=7)
        axes.xaxis.get_offset_text().set_fontsize(7)
    title = "Speed over the control, or if unpaired the reference run"
    if len(moved) > len(names):
        title += f": the {len(names)} of {count(len(moved), 'line')} that moved most"
    return finish(figure, title, frame.assign(panel=""), styles)


def write_trend_plots(history: Path) -> None:
    with styled():
        for name, draw in (("trends", overall), ("model_trends", by_model)):
            path = history / f"{name}.csv"
            has_rows = len(path.read_bytes().splitlines()) > 1
            save(draw(read_trends(path)) if has_rows else None, history / "plots", name)
