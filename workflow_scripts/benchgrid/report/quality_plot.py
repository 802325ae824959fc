"""Quality against speed, with a ring on the cells that no other beats on both."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchgrid.core.quality import merit
from benchgrid.report.drawing import Styles, finish, log_axis, panels, styles_for, wrapped
from benchgrid.report.view.quality import unbeaten_among


def unbeaten(rows: pd.DataFrame) -> list[bool]:
    return unbeaten_among(list(rows.itertuples()))


def draw_model(axes: Axes, rows: pd.DataFrame, styles: Styles) -> None:
    for name, own in rows.groupby("series", sort=False):
        ends = own.speedup_fp32_low, own.speedup_fp32_high
        axes.hlines(own.quality, *ends, color=styles[name]["color"], linewidth=1)
        axes.plot(own.speedup_fp32, own.quality, linestyle="", markersize=6, **styles[name])
    best = rows[unbeaten(rows)]
    axes.plot(best.speedup_fp32, best.quality, "o", markersize=14, markerfacecolor="none", color="black")
    log_axis(axes.xaxis, [1, *rows.speedup_fp32_low, *rows.speedup_fp32_high], "×")
    axes.margins(y=0.15)
    measure = rows.quality_measure.iloc[0]
    if merit(measure, 1) < 0:
        axes.invert_yaxis()
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set(xlabel="speed-up over eager at fp32", ylabel=measure.rpartition(":")[2])
    axes.grid()
    name_precisions(axes, rows)


def name_precisions(axes: Axes, rows: pd.DataFrame) -> None:
    """At the right edge, each at its height. Those that would overlap are stacked."""
    low, high = axes.get_ylim()
    heights = ((rows.groupby("precision").quality.median() - low) / (high - low)).sort_values(ascending=False)
    above = 2.0
    for precision, height in heights.items():
        above = min(height, above - 0.05)
        axes.text(1.01, above, precision, transform=axes.transAxes, va="center", fontsize=8)


def quality_and_speed(frame: pd.DataFrame) -> Figure | None:
    styles = styles_for(frame)
    rows = frame[(frame.accuracy == "pass") & frame.series.isin(styles)]
    rows = rows.dropna(subset=["quality", "speedup_fp32_low", "speedup_fp32_high"])
    if rows.empty:
        return None
    rows = rows.assign(panel=rows.workload)
    figure, grid = panels(list(rows.panel.unique()), 5.2, 3.4)
    for workload, axes in grid.items():
        draw_model(axes, rows[rows.panel == workload], styles)
        axes.set_title(wrapped(workload, 4.5, 11))
    return finish(figure, "Quality against speed. No other cell beats a ringed one on both", rows, styles)
