"""A run's plots, from its tables. report/captions.py says what each shows."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchgrid.core.cell import BASE_VARIANT, split_threads
from benchgrid.core.record import outcome_word
from benchgrid.core.settings import Settings, Sides
from benchgrid.core.text import count, one_line
from benchgrid.launch.conditions import EMULATES
from benchgrid.report.change_plots import against_baseline, b_against_a
from benchgrid.report.drawing import (
    FAILED,
    LONGEST_LABEL,
    Drawing,
    Styles,
    finish,
    inches_of,
    labelled,
    log_axis,
    panels,
    placeholder,
    read_table,
    save_all,
    set_margins,
    styled,
    styles_for,
)
from benchgrid.report.quality_plot import quality_and_speed
from benchgrid.report.scaling_plot import throughput_and_devices
from benchgrid.report.view.figures import figure as figure_text
from benchgrid.report.view.figures import speedup_figure

# Up to the first, each mark has its own line and its figure. Past the second, only the two ends are drawn.
LABELLED_MARKS, MOST_ROWS = 48, 120
PANEL_INCHES = 3
# From a point to its name, in heights of the panel.
NAME_LIFTS = [sign * lines * 0.055 for lines in range(1, 5) for sign in (1, -1)]
UNITS = {"speedup": "×", "compile_s": " s", "peak_mem_mb": ""}


def read_results(path: Path) -> pd.DataFrame:
    frame = read_table(path)
    tried = (frame.status != "skipped").groupby(
        [frame[name] for name in ("mode", "precision", "backend", "variant", "env")]
    )
    return labelled(frame[tried.transform("any")])


def panels_of(frame: pd.DataFrame, some: pd.DataFrame) -> list[str]:
    """In the run's order, whichever cells failed."""
    return [name for name in frame.panel.unique() if name in set(some.panel)]


def name_points(axes: Axes, rows: pd.DataFrame) -> None:
    """Above or below, clear of the marks, the line at 1 and each other. One with no room is left out."""
    rows = rows.sort_values("workload", key=lambda names: -names.str.len(), kind="stable")
    to_shares = (axes.transScale + axes.transLimits).transform
    places = to_shares(rows[["compile_s", "speedup"]].to_numpy(float))
    # Each a centre, and half a width and height.
    taken = [(place, (0.015, 0.015)) for place in places]
    taken.append((np.array([0.5, to_shares((1, 1))[1]]), (0.5, 0)))
    for row, place in zip(rows.itertuples(), places, strict=True):
        name = one_line(row.workload, LONGEST_LABEL)
        half = np.array([inches_of(name, 7) / PANEL_INCHES / 2, 0.025])
        for lift in NAME_LIFTS if half[0] < 0.5 else ():
            centre = np.clip(place + np.array([0, lift]), half, 1 - half)
            if all((abs(centre - other) > half + its).any() for other, its in taken):
                taken.append((centre, tuple(half)))
                look: dict[str, Any] = {"transform": axes.transAxes, "zorder": 1}
                axes.text(centre[0], centre[1], name, ha="center", va="center", fontsize=7, **look)
                edge = centre[1] - np.sign(lift) * half[1]
                axes.plot([place[0]] * 2, [place[1], edge], color="#777777", linewidth=0.5, **look)
                break


def why_absent(row: pd.Series) -> str:
    word = outcome_word(row.status, row.accuracy)
    return "no figure" if word == "ok" else word


def is_unpaired(rows: pd.DataFrame) -> list[bool]:
    return [word == "false" for word in rows.paired]


def draw_panel(axes: Axes, rows: pd.DataFrame, metric: str, styles: Styles, workloads: list[str]) -> None:
    roomy, unit = len(workloads) * len(styles) <= LABELLED_MARKS, UNITS[metric]
    rows = rows[rows.workload.isin(workloads) & rows.series.isin(styles)]
    offsets = {
        name: (index + 0.5) / len(styles) * 0.8 - 0.4 if roomy else 0 for index, name in enumerate(styles)
    }
    rows = rows.assign(y=rows.workload.map(workloads.index) + rows.series.map(offsets))
    known, absent = rows[rows[metric].notna()], rows[rows[metric].isna()]
    values = known[metric].tolist()
    if metric == "speedup":
        axes.axvline(1, color="black", linewidth=0.8)
        values += [
            1,
            *known.speedup_low.dropna().clip(lower=0.05),
            *known.speedup_high.dropna().clip(upper=50),
        ]
    for name, own in known.groupby("series", sort=False):
        if metric == "speedup":
            lines: Any = ["dotted" if unpaired else "solid" for unpaired in is_unpaired(own)]
            ends = own.speedup_low, own.speedup_high
            axes.hlines(own.y, *ends, color=styles[name]["color"], linewidth=1, linestyles=lines)
        axes.plot(own[metric], own.y, linestyle="", markersize=6 if roomy else 3.5, **styles[name])
    log_axis(axes.xaxis, values, unit, 0.22 if roomy else 0.05)
    size = 7.5 if roomy else 7
    for value, y in zip(known[metric], known.y, strict=True) if roomy else ():
        text = f"{speedup_figure(value)}×" if metric == "speedup" else figure_text(value)
        away, end = (-6, "right") if metric == "speedup" and value < 1 else (6, "left")  # of the line at 1
        axes.annotate(
            text, (value, y), (away, 1), textcoords="offset points", ha=end, va="bottom", fontsize=size
        )
    for y, cells in absent.groupby("y"):
        words = [f"{row.series}: {why_absent(row)}" for _, row in cells.iterrows()]
        text = words[0] + (f" +{len(words) - 1}" if len(words) > 1 else "")
        colour = "#555555" if (cells.status == "skipped").all() else FAILED
        at = axes.get_yaxis_transform()
        axes.text(1.01, y, text, transform=at, va="center", fontsize=size, color=colour)
    rules = np.arange(len(workloads)) + (0.5 if roomy else 0)
    axes.hlines(rules, *axes.get_xlim(), color="#E8E8E8", linewidth=0.6, zorder=0)
    axes.set_ylim(len(workloads) - 0.5, -0.5)
    axes.set_yticks([])
    axes.grid(axis="x")


def name_rows(axes: Axes, names: list[str], size: float) -> None:
    """As texts, which cost a fraction of as many ticks."""
    for y, name in enumerate(names):
        axes.text(
            -0.02, y, name, transform=axes.get_yaxis_transform(), ha="right", va="center", fontsize=size
        )


def model_chart(frame: pd.DataFrame, shown: pd.DataFrame, metric: str, title: str, axis: str) -> Figure:
    if shown.empty and not frame.empty and metric == "speedup":
        return placeholder(f"{title}: there is none,\nsince each cell is its own control.")
    if shown[metric].isna().all():
        return placeholder(f"{title}: this run has no such figure.\nresults.csv says why.")
    styles = {name: style for name, style in styles_for(frame).items() if name in set(shown.series)}
    order = np.log(shown[metric]).groupby(shown.workload, sort=False).mean().sort_values(ascending=False)
    workloads = list(order.index)
    if len(workloads) > MOST_ROWS:
        title += f": the two ends of {len(workloads)}"
        workloads = workloads[: MOST_ROWS // 2] + workloads[-MOST_ROWS // 2 :]
    roomy = len(workloads) * len(styles) <= LABELLED_MARKS
    height = len(workloads) * (0.2 * len(styles) + 0.1 if roomy else 0.125) + 0.8
    names, size = [one_line(name, LONGEST_LABEL) for name in workloads], 9 if roomy else 7
    left = 0.2 + max(inches_of(name, size) for name in names)
    flags = (f"{row.series}: {why_absent(row)} +9" for _, row in shown[shown[metric].isna()].iterrows())
    right = 0.25 + max((inches_of(flag, 7.5) for flag in set(flags)), default=0)
    width = 3.25 + right
    figure, grid = panels(list(shown.panel.unique()), width, height + 0.3, margin=left + 0.4)
    for panel, axes in grid.items():
        draw_panel(axes, shown[shown.panel == panel], metric, styles, workloads)
        emulated = frame[frame.panel == panel].notes.str.contains(EMULATES, regex=False).any()
        unpaired = metric == "speedup" and any(is_unpaired(shown[shown.panel == panel]))
        title_here = panel + (" (emulated on this CPU)" if emulated else "")
        axes.set(title=title_here, xlabel=axis + (" (dotted: unpaired)" if unpaired else ""))
        if (place := axes.get_subplotspec()) and place.is_first_col():
            name_rows(axes, names, size)
    finish(figure, title, shown, styles)
    set_margins(figure, left, right)
    return figure


def curves(frame: pd.DataFrame, timed: pd.DataFrame, title: str) -> Figure:
    styles = styles_for(frame)
    figure, grid = panels(panels_of(frame, timed), 3.6, 3)
    for panel, axes in grid.items():
        rows = timed[(timed.panel == panel) & timed.series.isin(styles)]
        table = rows.pivot_table(values="speedup", index="workload", columns="series").dropna()
        share = np.arange(1, len(table) + 1) / max(len(table), 1)
        for name in table:
            axes.plot(
                share, np.sort(table[name]), markersize=4, markevery=len(table) // 12 + 1, **styles[name]
            )
        axes.axhline(1, color="black", linewidth=0.8)
        log_axis(axes.yaxis, [1, *table.to_numpy().ravel()], "×")
        axes.set(title=f"{panel}: {count(len(table), 'model')}", xlabel="share of models", xlim=(0, 1.03))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid()
    return finish(figure, f"{title}, sorted", timed, styles)


def cost_and_gain(frame: pd.DataFrame, both: pd.DataFrame, title: str) -> Figure:
    styles = styles_for(frame)
    figure, grid = panels(panels_of(frame, both), 3.6, 3)
    for panel, axes in grid.items():
        rows = both[(both.panel == panel) & both.series.isin(styles)]
        few = len(rows) <= 12
        for name, own in rows.groupby("series", sort=False):
            look = {"markersize": 6 if few else 3.5, "alpha": 0.8, **styles[name]}
            axes.plot(own.compile_s, own.speedup, linestyle="", **look)
        axes.axhline(1, color="black", linewidth=0.8)
        log_axis(axes.xaxis, rows.compile_s.tolist(), " s", 0.18)
        log_axis(axes.yaxis, [1, *rows.speedup], "×", 0.12)
        axes.set(title=panel, xlabel="compile time")
        name_points(axes, rows if few else rows[:0])
        axes.grid()
    return finish(figure, f"{title}, against compile time", both, styles)


def drawings(results: Path, speedup_over: str, sides: Sides | None = None) -> dict[str, Drawing]:
    frame, title = read_results(results), f"Speed-up over {speedup_over}"
    # A cell that is its own control is the line at 1, unless one series is all there is.
    is_own_control = (frame.speedup_low == 1) & (frame.speedup_high == 1)
    is_base = frame.variant.map(lambda name: split_threads(name)[0]) == BASE_VARIANT
    is_failed_control = (frame.backend == speedup_over) & is_base & frame.speedup.isna()
    others = frame if frame.series.nunique() == 1 else frame[~(is_own_control | is_failed_control)]
    charts = {
        "speedup": (others, "speedup", title, "higher is faster"),
        "compile_time": (frame[frame.backend != "eager"], "compile_s", "Compile time", "lower is better"),
        "memory": (frame, "peak_mem_mb", "Peak memory", "MB; lower is better"),
    }
    timed = others[others.speedup.notna()]
    both = timed[timed.compile_s.notna()]
    return {
        **{name: partial(model_chart, frame, *chart) for name, chart in charts.items()},
        "speedup_curves": lambda: curves(frame, timed, title) if timed.workload.nunique() > 1 else None,
        "compile_vs_speedup": lambda: None if both.empty else cost_and_gain(frame, both, title),
        "quality_vs_speed": partial(quality_and_speed, frame),
        "scaling": partial(throughput_and_devices, frame),
        "changes": partial(against_baseline, results.with_name("diff.csv")),
        "compared": partial(b_against_a, results.with_name("compare.csv"), sides),
    }


def write_plots(results: Path, folder: Path, settings: Settings) -> None:
    with styled():
        save_all(drawings(results, settings.speedup_over, settings.compare), folder)
