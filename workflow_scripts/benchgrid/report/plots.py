"""Plots of speed-up and compile time, from results.csv."""

import io
import warnings
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchgrid.core.cell import KEY_COLUMNS
from benchgrid.core.files import unguard, write_atomically
from benchgrid.core.text import one_line
from benchgrid.launch.conditions import EMULATES

# Okabe and Ito's colours, which people with colour blindness tell apart. Hatches take over after seven.
COLOURS = ("#999999", "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
HATCHES = ("", "///", "...", "xxx")
STYLE = {"font.size": 9, "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
BAR_INCHES, TALLEST_INCHES = 0.19, 120


def read_results(path: Path) -> pd.DataFrame:
    text = [*KEY_COLUMNS, "status", "accuracy", "hardware", "notes"]
    frame = pd.read_csv(path, dtype=dict.fromkeys(text, str), keep_default_na=False, na_values=[""])
    frame[text] = frame[text].fillna("").map(unguard)
    frame = frame[frame.groupby(["mode", "precision", "backend", "variant", "env"]).status.transform(tried)]

    def with_varying(first: str, others: list[str], within: list[str]) -> pd.Series:
        label = frame[first]
        for name in others:
            counts = frame.groupby(within)[name].nunique() if within else pd.Series([frame[name].nunique()])
            if counts.max() > 1:
                label = label + (" b" if name == "batch_size" else " ") + frame[name]
        return label

    return frame.assign(
        series=with_varying("backend", ["variant", "env"], []),
        workload=with_varying("model", ["batch_size"], ["model", "mode"]),
        panel=frame["mode"] + ", " + frame["precision"],
    )


def tried(statuses: pd.Series) -> bool:
    return bool((statuses != "skipped").any())


def why_absent(row: pd.Series) -> str:
    if row.status != "ok":
        return row.status
    return {"fail": "inaccurate", "pass": "", "": ""}.get(row.accuracy, row.accuracy) or "no figure"


def draw_panel(
    axes: Axes, rows: pd.DataFrame, metric: str, styles: dict[str, dict], workloads: list[str]
) -> None:
    ratio = metric == "speedup"
    origin, height = (1 if ratio else 0), 0.82 / len(styles)
    for position, (series, style) in enumerate(styles.items()):
        own = rows[rows.series == series]
        own = own.assign(y=own.workload.map(workloads.index) + (position + 0.5) * height - 0.41)
        known = own[own[metric].notna()]
        axes.barh(known.y, known[metric] - origin, height * 0.9, left=origin, **style)
        if ratio and known.speedup_low.notna().any():
            axes.hlines(known.y, known.speedup_low, known.speedup_high, color="black", linewidth=0.8)
        for _, row in own.iterrows():
            if pd.isna(row[metric]):
                text, x, colour = why_absent(row), origin, "#666666" if row.status == "skipped" else "#B00020"
            else:
                text, x, colour = (
                    f"{row[metric]:.2f}×" if ratio else f"{row[metric]:.1f}",
                    row[metric],
                    "black",
                )
            side = -1 if x < origin else 1
            options: dict = {
                "xytext": (3 * side, 0),
                "textcoords": "offset points",
                "fontsize": 7.5,
                "color": colour,
            }
            axes.annotate(text, (x, row.y), va="center", ha="left" if side > 0 else "right", **options)
    values = rows[metric].dropna().tolist()
    if ratio:
        low, high = min([*values, 0.9]), max([*values, 1.1])
        margin = (high / low) ** 0.22
        axes.set(xscale="log", xlim=(low / margin, high * margin))
        span = high / low * margin**2
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if span > 5 else (1, 1.25, 1.5, 2, 3, 4, 5, 6, 8))
        )
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.axvline(1, color="black", linewidth=0.8)
    else:
        axes.set_xlim(0, max(values, default=1) * 1.15)
    axes.set_yticks(range(len(workloads)), [one_line(name, 40) for name in workloads])
    axes.set_ylim(len(workloads) - 0.5, -0.5)
    axes.grid(axis="x", color="#E5E5E5")
    axes.set_axisbelow(True)


def bar_chart(frame: pd.DataFrame, shown: pd.DataFrame, metric: str, title: str, axis: str) -> Figure:
    # Colours follow the whole run's series, so that a backend has one colour in every plot.
    styles: dict[str, dict] = {
        name: {
            "facecolor": COLOURS[index % 7],
            "hatch": HATCHES[index // 7 % 4],
            "edgecolor": "white",
            "linewidth": 0,
        }
        for index, name in enumerate(frame.series.unique())
        if name in set(shown.series)
    }
    panels, workloads = list(shown.panel.unique()), list(shown.workload.unique())
    columns = min(len(panels), 3)
    lines = -(-len(panels) // columns)
    inches = lines * (len(workloads) * (len(styles) + 0.7) * BAR_INCHES + 0.7) + 1
    figure = Figure(figsize=(2.4 + 3.6 * columns, min(inches, TALLEST_INCHES)), layout="constrained")
    grid = figure.subplots(lines, columns, sharey=True, squeeze=False).flatten()
    for axes, panel in zip(grid, panels, strict=False):
        draw_panel(axes, shown[shown.panel == panel], metric, styles, workloads)
        emulated = frame[frame.panel == panel].notes.str.contains(EMULATES, regex=False).any()
        axes.set(title=panel + " (emulated on this CPU)" * bool(emulated), xlabel=axis)
    for axes in grid[len(panels) :]:
        axes.remove()
    hardware = ", ".join(sorted(set(frame.hardware) - {""}))
    figure.suptitle(" on ".join(filter(None, [title, one_line(hardware, 50)])), fontweight="bold")
    handles = [Patch(**style) for style in styles.values()]
    figure.legend(handles, list(styles), loc="outside lower center", ncols=min(len(styles), 4), frameon=False)
    return figure


def placeholder(title: str) -> Figure:
    figure = Figure(figsize=(6, 1.2))
    figure.text(
        0.5, 0.5, f"{title}: this run has no such figure.\nresults.csv says why.", ha="center", va="center"
    )
    return figure


def write_plots(results: Path, folder: Path, speedup_over: str) -> None:
    frame = read_results(results)
    # The base of the speed-ups is the line at 1, unless it is all there is.
    others = frame[(frame.backend != speedup_over) | (frame.variant != "base")]
    charts = {
        "speedup": (
            frame if others.empty else others,
            f"Speed-up over {speedup_over}",
            "higher is faster (log scale)",
        ),
        "compile_s": (frame[frame.backend != "eager"], "Compile time", "seconds"),
    }
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for metric, (shown, title, axis) in charts.items():
            drawable = shown[metric].notna().any()
            figure = bar_chart(frame, shown, metric, title, axis) if drawable else placeholder(title)
            image = io.BytesIO()
            figure.savefig(image, format="png", dpi=130)
            write_atomically(folder / f"{metric.replace('_s', '_time')}.png", image.getvalue())
