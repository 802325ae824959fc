"""The stages after measuring. The rules, the error handler and the command all call these."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchgrid.analysis import deploy, summary
from benchgrid.analysis.compare import compare_all, write_comparisons
from benchgrid.analysis.diff import Diff, Judge
from benchgrid.analysis.expectations import Acceptance, accept_results, checked_expectations
from benchgrid.analysis.history import add_to_history, read_points
from benchgrid.analysis.results import Result, Row, collect, digits_for, write_results
from benchgrid.baselines import locate
from benchgrid.baselines.csvfile import read_baseline, write_baseline
from benchgrid.baselines.table import Baseline
from benchgrid.core.files import write_atomically, write_csv
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.run import Run
from benchgrid.report import terminal
from benchgrid.report.commands import compare_command
from benchgrid.report.html import report_html, with_plots
from benchgrid.report.junit import junit_xml
from benchgrid.report.markdown import diff_markdown
from benchgrid.report.wording import next_steps

# A step shows only once a second point follows it.
RECENT_POINTS = 3
TREND_PLOTS = ("trends", "model_trends")


def aggregate(run: Run, results: list[Result]) -> None:
    write_results(run.root / "results.csv", results)
    write_csv(run.root / "summary.csv", summary.COLUMNS, summary.summarize(results), digits_for(results))


def judge_run(run: Run, results: list[Result], location: locate.Location | None) -> Diff:
    judge = Judge(checked_expectations(location, run.plan), run.plan)
    cells = list(map(judge, results))
    return Diff(
        cells, location, compare_all(run, results, {each.result.cell for each in cells if each.flaky})
    )


def write_diff(run: Run, diff: Diff, folder: Path | None = None) -> None:
    folder = folder or run.root
    diff.write(folder / "diff.csv")
    if sides := run.plan.settings["compare"]:
        write_comparisons(folder / "compare.csv", diff.compared, sides["axis"])
    else:
        (folder / "compare.csv").unlink(missing_ok=True)
    write_atomically(
        folder / "diff.md", diff_markdown(diff, run.plan, next_steps(diff, run.plan, str(run.root)))
    )
    write_atomically(folder / "junit.xml", junit_xml(diff, run.plan.settings["suite"]))


def unless_drawn(folder: Path, sources: list[Path], draw: Callable[[], None]) -> None:
    """Drawing takes seconds, so plots of the same tables are kept."""
    code = sorted(Path(terminal.__file__).parent.glob("*.py"))
    drawn_from = hashlib.sha256(b"".join(path.read_bytes() for path in (*sources, *code) if path.exists()))

    def state() -> str:
        return " ".join([drawn_from.hexdigest(), *sorted(path.name for path in folder.glob("*.*g"))])

    marker = folder / ".drawn"
    if not marker.exists() or marker.read_text() != state():
        draw()
        write_atomically(marker, state())


def plot(run: Run) -> None:
    def draw() -> None:
        from benchgrid.report.plots import write_plots

        write_plots(run.root / "results.csv", run.root / "plots", run.plan.settings["speedup_over"])

    unless_drawn(run.root / "plots", [run.root / "results.csv", run.root / "diff.csv"], draw)
    if (page := run.root / "report.html").exists():
        write_atomically(page, with_plots(page.read_text(encoding="utf-8"), run.root / "plots"))


def write_trends(history: Path, settings: dict[str, Any]) -> list[Row]:
    """Returns the step changes of this suite and device that its last points show, the newest first."""
    from benchgrid.analysis import trends

    def draw() -> None:
        from benchgrid.report.trend_plots import write_trend_plots

        write_trend_plots(history)

    latest, threshold = settings.get("trend_reference") == "latest", settings["threshold"] / 100
    found = trends.find_trends(read_points(history), latest, threshold)
    tables = [history / f"{name}.csv" for name in TREND_PLOTS]
    write_csv(tables[0], trends.COLUMNS, found.rows, digits=10)
    write_csv(tables[1], trends.MODEL_COLUMNS, found.models, digits=10)
    unless_drawn(history / "plots", tables, draw)
    own = [
        row for row in found.rows if (row["suite"], row["device"]) == (settings["suite"], settings["device"])
    ]
    recent = sorted({row["time"] for row in own})[-RECENT_POINTS:]
    steps = [row for row in own if "step_change" in row and row["time"] in recent]
    return sorted(steps, key=lambda row: row["time"], reverse=True)


def follow_history(run: Run, results: list[Result]) -> list[Row]:
    given, steps = run.plan.settings.get("history"), []
    history = Path(given).expanduser() if given and not run.plan.shard else None
    if history:
        add_to_history(run, results, history)
        steps = write_trends(history, run.plan.settings)
    for name in (f"plots/{plot}.{kind}" for plot in TREND_PLOTS for kind in ("png", "svg")):
        if history and (history / name).exists():
            write_atomically(run.root / name, (history / name).read_bytes())
        else:
            (run.root / name).unlink(missing_ok=True)
    return steps


def write_page(run: Run, diff: Diff) -> None:
    """The history, the advice, and the page but for its plots."""
    results = [judged.result for judged in diff.cells]
    steps = follow_history(run, results)
    advice = list(deploy.advise(results, diff.compared, run.plan.settings.get("limits", {})))
    for each in advice:
        each.command = compare_command(run.plan, each)
    write_csv(run.root / "deploy.csv", deploy.COLUMNS, (each.row for each in advice))
    write_atomically(run.root / "report.html", report_html(run, diff, advice, steps))


def report(run: Run, location: locate.Location | None) -> Diff:
    """All stages."""
    results = collect(run)
    aggregate(run, results)
    diff = judge_run(run, results, location)
    write_diff(run, diff)
    write_page(run, diff)
    plot(run)
    return diff


def update_baseline(run: Run, results: list[Result], path: Path, lost_too: bool) -> Acceptance:
    # A user's file that takes the place of ours starts as its copy, so that no row is lost.
    default = locate.default_path(run.plan.settings)
    sources = [path, *[WORKFLOW / default] * (path.resolve() == default.resolve())]
    baseline = next((read_baseline(source) for source in sources if source.exists()), Baseline())
    baseline.preamble = [line for line in baseline.preamble if line != locate.SHIPPED]
    acceptance = accept_results(baseline, results, run.plan.settings["gate"], lost_too)
    write_baseline(path, baseline)
    return acceptance


def closing_lines(run: Run, diff: Diff, rerun: str = "") -> list[str]:
    results = [judged.result for judged in diff.cells]
    files = [
        "report.html",
        "results.csv",
        "summary.csv",
        *["compare.csv"] * bool(diff.compared),
        "diff.md",
        "plots/",
    ]
    paragraphs = [
        terminal.summary_lines(summary.summarize(results), run.plan),
        list(terminal.note_lines(results)),
        terminal.comparison_lines(diff.compared, run.plan),
        [*terminal.diff_lines(diff, run.root), f"In {run.root}: {', '.join(files)}"],
        terminal.step_lines([["To run only what failed or is missing:", rerun]] * bool(rerun)),
        terminal.step_lines(next_steps(diff, run.plan, str(run.root))),
    ]
    return [line for paragraph in paragraphs if paragraph for line in ["", *paragraph]]
