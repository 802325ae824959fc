"""Adds a run to its history, and writes that history's tables and plots."""

from pathlib import Path

from benchgrid.analysis.history import add_to_history, read_points
from benchgrid.analysis.result import Result
from benchgrid.core.files import write_atomically, write_csv
from benchgrid.core.run import Run
from benchgrid.core.settings import Settings
from benchgrid.core.typed_json import Json
from benchgrid.report.ownership import remove_if_ours

# A step shows only once a second point follows it.
RECENT_POINTS = 3
TREND_PLOTS = ("trends", "model_trends")
TREND_PLOT_FILES = [f"plots/{plot}.{kind}" for plot in TREND_PLOTS for kind in ("png", "svg")]
TREND_FILES = [*(f"{plot}.csv" for plot in TREND_PLOTS), *TREND_PLOT_FILES]


def write_trends(history: Path, settings: Settings) -> list[Json]:
    """Returns the step changes of this suite and device that its last points show, the newest first."""
    from benchgrid.analysis import trends
    from benchgrid.report.trend_plots import write_trend_plots

    latest, threshold = settings.trend_reference == "latest", settings.threshold / 100
    found = trends.find_trends(read_points(history), latest, threshold)
    tables = [history / f"{name}.csv" for name in TREND_PLOTS]
    write_csv(tables[0], trends.COLUMNS, found.rows, digits=10)
    write_csv(tables[1], trends.MODEL_COLUMNS, found.models, digits=10)
    write_trend_plots(history)
    own = [row for row in found.rows if (row["suite"], row["device"]) == (settings.suite, settings.device)]
    recent = sorted({row["time"] for row in own})[-RECENT_POINTS:]
    steps = [row for row in own if "step_change" in row and row["time"] in recent]
    return sorted(steps, key=lambda row: row["time"], reverse=True)


def history_of(run: Run) -> Path | None:
    given = run.plan.settings.history
    return Path(given).expanduser() if given and not run.plan.shard else None


def follow_history(run: Run, results: list[Result], failed: bool = False) -> list[Json]:
    """Adds the run to its history unless it is there, and returns the recent step changes."""
    if not (history := history_of(run)):
        return []
    add_to_history(run, results, history, failed)
    return write_trends(history, run.plan.settings)


def copy_trend_plots(run: Run) -> None:
    history = history_of(run)
    for name in TREND_PLOT_FILES:
        if history and (history / name).exists():
            write_atomically(run.root / name, (history / name).read_bytes())
        else:
            remove_if_ours(run.root / name)
