"""Throughput against the number of devices."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchgrid.core.cell import BASE_VARIANT, split_threads, with_threads
from benchgrid.report.drawing import Styles, finish, labelled, panels, styles_for, wrapped


def draw_model(axes: Axes, rows: pd.DataFrame, styles: Styles) -> None:
    """Each line starts from its backend's cell on one device, with as many threads."""
    alone = rows[rows.devices == 1]
    for name, own in rows[rows.devices > 1].groupby("series", sort=False):
        start = alone[alone.backend.isin(own.backend) & alone.env.isin(own.env)]
        start = start[start.variant == with_threads(BASE_VARIANT, split_threads(own.variant.iloc[0])[1])]
        line = pd.concat([start, own]).sort_values("devices")
        axes.plot(line.devices, line.samples_per_s, linewidth=1, markersize=6, **styles[name])
    axes.set_xscale("log", base=2)
    counts = sorted({1, *map(int, rows.devices)})
    axes.set_xticks(counts, map(str, counts))
    axes.minorticks_off()
    axes.set(xlabel="devices", ylabel="samples per second", ylim=(0, 1.1 * rows.samples_per_s.max()))
    axes.grid()


def throughput_and_devices(frame: pd.DataFrame) -> Figure | None:
    rows = frame[frame.samples_per_s.notna() & (frame.accuracy == "pass")]
    several = rows[rows.devices > 1]
    if several.empty:
        return None
    # Variants that differ only in their number of devices are one line.
    counts = [split_threads(name)[1] for name in several.variant]
    several = labelled(several.assign(variant=list(map(with_threads, several.parallel, counts))))
    bases = [with_threads(BASE_VARIANT, each) for each in counts]
    styles = styles_for(several)
    rows = pd.concat([several[several.series.isin(styles)], rows[rows.variant.isin(bases)]])
    rows = rows[rows["mode"] == "train"]
    rows = rows.assign(panel=rows.model + " b" + rows.batch_size)
    rows = rows.assign(panel=rows.panel + ", " + rows.precision)
    shown = rows[rows.devices > 1]
    figure, grid = panels(list(shown.panel.unique()), 3.6, 3)
    for name, axes in grid.items():
        draw_model(axes, rows[rows.panel == name], styles)
        axes.set_title(wrapped(name, 3.3, 11))
    on_a_cpu = ". On a node, they are shares of one CPU" if (rows.device == "cpu").all() else ""
    return finish(figure, f"Throughput against devices{on_a_cpu}", shown, styles)
