"""What all plots share: their data, their styles, and how they are saved."""

import io
import math
import multiprocessing
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unicodedata import east_asian_width

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from benchgrid.core.cell import KEY_COLUMNS
from benchgrid.core.devices import usable_cores
from benchgrid.core.files import unguard, write_atomically
from benchgrid.core.metrics import TEXTS
from benchgrid.core.text import one_line
from benchgrid.report.ownership import CREATOR, remove_if_ours
from benchgrid.report.view.series import COLOURS, series_name, style_numbers

# Shapes tell series apart without colour.
MARKERS = "osD^vPX<>p*"
FAILED = "#B00020"
STYLE = {
    **{"font.size": 9, "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False},
    **{"axes.axisbelow": True, "grid.color": "#E8E8E8", "svg.fonttype": "none", "svg.hashsalt": "benchgrid"},
}
MOST_PANELS, MOST_SERIES = 6, 12
TEXT = (*KEY_COLUMNS, *TEXTS, "metric", "verdict", "label", "what_changed", "time")
Styles = dict[str, dict[str, Any]]
Drawing = Callable[[], Figure | None]
MOST_PROCESSES = 3
LONGEST_LABEL = 100
# For what DejaVu Sans lacks. An SVG file leaves that to its viewer.
CJK_FONT = re.compile(r"CJK|WenQuanYi|PingFang|Hiragino|Source Han|Microsoft YaHei|Droid Sans Fallback")


@contextmanager
def styled() -> Iterator[None]:
    fallbacks = sorted({font.name for font in fontManager.ttflist if CJK_FONT.search(font.name)})[:1]
    style: dict[Any, Any] = {**STYLE, "font.family": ["DejaVu Sans", *fallbacks, "sans-serif"]}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def inches_of(text: str, points: float) -> float:
    """About its width, and no less. Measuring hundreds of names takes longer than drawing them."""
    widths = (
        1 if east_asian_width(each) in "WF" or each in "mwMW" else 0.72 if each.isupper() else 0.6
        for each in text
    )
    return sum(widths) * points / 72


def wrapped(text: str, inches: float, points: float) -> str:
    lines = [""]
    for letter in one_line(text, LONGEST_LABEL):
        if inches_of(lines[-1] + letter, points) > inches:
            whole, _, begun = lines[-1].rpartition(" ")
            lines[-1:] = [whole, begun] if whole else [begun, ""]
        lines[-1] += letter
    return "\n".join(lines)


def read_table(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path, dtype=dict.fromkeys(TEXT, str), keep_default_na=False, na_values=[""])
    text = [name for name in TEXT if name in frame]
    frame[text] = frame[text].fillna("").map(unguard)
    return frame


def labelled(frame: pd.DataFrame, more_in_panel: tuple[str, ...] = ()) -> pd.DataFrame:
    """With the `series`, `workload` and `panel` of each row. `more_in_panel` are named if they vary."""

    def with_varying(label: pd.Series, others: tuple[str, ...]) -> pd.Series:
        for name in others:
            label = label + ", " + frame[name] if frame[name].nunique() > 1 else label
        return label.map(lambda text: one_line(text, LONGEST_LABEL))

    series = zip(frame.backend, frame.variant, frame.env, strict=True)
    frame = frame.assign(
        series=[one_line(series_name(*each), LONGEST_LABEL) for each in series],
        panel=with_varying(frame["mode"] + ", " + frame["precision"], more_in_panel),
    )
    if "model" not in frame:
        return frame
    several = frame.groupby(["model", "mode"]).batch_size.transform("nunique") > 1
    return frame.assign(workload=frame.model.where(~several, frame.model + " b" + frame.batch_size))


def styles_for(frame: pd.DataFrame) -> Styles:
    """From the whole run's series, so that a backend looks the same in every plot."""
    return {
        name: {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
        for name, index in list(style_numbers(frame.series.unique()).items())[:MOST_SERIES]
    }


def log_axis(axis: Axis, values: list[float], unit: str, margin: float = 0.08) -> tuple[float, float]:
    """A few round ticks, however narrow or wide the range. Returns the limits."""
    low, high = min(values, default=1) / 1.05, max(values, default=1) * 1.05
    room = (high / low) ** margin
    low, high = low / room, high * room
    if high / low < 3:
        ticks = list(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))  # so 1 is a tick
    else:
        steps = (1, 1.5, 2, 3, 5, 7) if high / low < 9 else (1, 2, 5) if high / low < 150 else (1,)
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        ticks = [step * 10.0**power for power in powers for step in steps]
    axes, name = axis.axes, "x" if axis is axis.axes.xaxis else "y"
    axes.set(**{f"{name}scale": "log", f"{name}lim": (low, high)})
    axis.set_major_locator(FixedLocator([tick for tick in ticks if low <= tick <= high]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{unit}"))
    axis.set_minor_locator(NullLocator())
    return low, high


def panels(
    names: list[str], width: float, height: float, margin: float = 0.8
) -> tuple[Figure, dict[str, Axes]]:
    names = names[:MOST_PANELS]
    columns = len(names) if len(names) <= 3 else math.ceil(len(names) / 2)
    lines = math.ceil(len(names) / columns)
    figure = Figure(figsize=(max(margin + width * columns, 6), 0.9 + height * lines), layout="constrained")
    return figure, {name: figure.add_subplot(lines, columns, index) for index, name in enumerate(names, 1)}


def finish(figure: Figure, title: str, shown: pd.DataFrame, styles: Styles) -> Figure:
    hardware = ", ".join(sorted(set(shown.hardware) - {""})) if "hardware" in shown else ""
    cut = shown.panel.nunique() > MOST_PANELS or not set(shown.series) <= set(styles)
    subtitle = "; ".join(filter(None, [one_line(hardware, 60), "some settings are left out" if cut else ""]))
    figure.suptitle("\n".join(filter(None, [title, subtitle])), fontsize=10)
    used = {name: style for name, style in styles.items() if name in set(shown.series)}
    if used:
        handles = [Line2D([], [], linestyle="", **style) for style in used.values()]
        fitting = int(figure.get_figwidth() / (max(inches_of(name, 9) for name in used) + 0.6))
        columns = max(min(len(used), 4, fitting), 1)
        figure.legend(handles, list(used), loc="outside lower center", ncols=columns, frameon=False)
    return figure


def set_margins(figure: Figure, left: float, right: float) -> None:
    """In inches, for a grid of panels with a title above and a legend below. `right` is of each panel."""
    figure.set_layout_engine(None)
    (width, height), place = figure.get_size_inches(), figure.axes[0].get_subplotspec()
    lines, columns = place.get_geometry()[:2] if place else (1, 1)
    top, bottom, between = 0.85, 0.75 + figure.legends[0].get_window_extent().height / figure.dpi, 0.85
    panel_width, panel_height = (
        (width - left) / columns - right,
        (height - top - bottom + between) / lines - between,
    )
    edges = left / width, bottom / height, 1 - right / width, 1 - top / height
    figure.subplots_adjust(*edges, right / panel_width, between / panel_height)
    figure.texts[0].set_y(1 - 0.08 / height)


def placeholder(text: str) -> Figure:
    figure = Figure(figsize=(6, 1.2))
    figure.text(0.5, 0.5, text, ha="center", va="center")
    return figure


def save(figure: Figure | None, folder: Path, name: str) -> None:
    """With no figure, an earlier one of that name is removed."""
    if not figure:
        for kind in ("png", "svg"):
            remove_if_ours(folder / f"{name}.{kind}")
        return
    dpi = 150 if math.prod(figure.get_size_inches()) < 150 else 100
    options: dict[str, Any] = {
        "png": {"pil_kwargs": {"compress_level": 4}, "metadata": {"Software": CREATOR}},
        "svg": {"metadata": {"Date": None, "Creator": CREATOR}},
    }
    for kind in options:
        image = io.BytesIO()
        figure.savefig(image, format=kind, dpi=dpi, **options[kind])
        write_atomically(folder / f"{name}.{kind}", image.getvalue())
        figure.set_layout_engine(None)  # laying out is most of the time, and once is enough


def save_all(drawings: dict[str, Drawing], folder: Path) -> None:
    """On several cores where forking is safe. What a child fails to draw is drawn again here, and raises."""

    def draw(names: list[str]) -> None:
        for name in names:
            save(drawings[name](), folder, name)

    def draw_quietly(names: list[str]) -> None:
        with suppress(Exception):
            draw(names)
            return
        sys.exit(1)

    can_fork = sys.platform == "linux" and threading.active_count() == 1
    processes = min(len(usable_cores()), MOST_PROCESSES) if can_fork else 1
    own, *shares = (list(drawings)[first::processes] for first in range(processes))
    children = [
        multiprocessing.get_context("fork").Process(target=draw_quietly, args=[each]) for each in shares
    ]
    for child in children:
        child.start()
    draw(own)
    for child, share in zip(children, shares, strict=True):
        child.join()
        if child.exitcode:
            draw(share)
