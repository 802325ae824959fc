"""The stages after measuring. The rules, the error handler and the command all call these."""

import hashlib
from pathlib import Path

from benchgrid.analysis import summary
from benchgrid.analysis.diff import Diff, judge
from benchgrid.analysis.expectations import Acceptance, accept_results, load_expectations
from benchgrid.analysis.results import Result, write_results
from benchgrid.baselines import locate
from benchgrid.baselines.csvfile import read_baseline, write_baseline
from benchgrid.baselines.table import Baseline
from benchgrid.core.files import write_atomically, write_csv
from benchgrid.core.run import Run
from benchgrid.report import terminal
from benchgrid.report.junit import junit_xml
from benchgrid.report.markdown import diff_markdown
from benchgrid.report.wording import how_to_accept


def aggregate(run: Run, results: list[Result]) -> None:
    write_results(run.root / "results.csv", results)
    write_csv(run.root / "summary.csv", summary.COLUMNS, summary.summarize(results))


def judge_run(run: Run, results: list[Result], location: locate.Location | None) -> Diff:
    baseline = load_expectations(location) if location else None
    shipped, gate = bool(location and location.shipped), run.plan.settings["gate"]
    return Diff([judge(result, baseline, shipped, gate) for result in results], location)


def write_diff(run: Run, diff: Diff, folder: Path | None = None) -> None:
    folder = folder or run.root
    diff.write(folder / "diff.csv")
    write_atomically(folder / "diff.md", diff_markdown(diff, how_to_accept(diff, run.plan, str(run.root))))
    write_atomically(folder / "junit.xml", junit_xml(diff, run.plan.settings["suite"]))


def plot(run: Run) -> None:
    """Drawing takes seconds, so plots of the same results are kept."""
    results, folder = run.root / "results.csv", run.root / "plots"
    code = Path(terminal.__file__).with_name("plots.py")
    drawn_from = hashlib.sha256(results.read_bytes() + code.read_bytes()).hexdigest()

    def state() -> str:
        return " ".join([drawn_from, *sorted(path.name for path in folder.glob("*.png"))])

    marker = folder / ".drawn"
    if not marker.exists() or marker.read_text() != state():
        from benchgrid.report.plots import write_plots

        write_plots(results, folder, run.plan.settings["speedup_over"])
        write_atomically(marker, state())


def update_baseline(run: Run, results: list[Result], path: Path, lost_too: bool) -> Acceptance:
    baseline = read_baseline(path) if path.exists() else starting_point(run)
    acceptance = accept_results(baseline, results, run.plan.settings["gate"], lost_too)
    write_baseline(path, baseline)
    return acceptance


def starting_point(run: Run) -> Baseline:
    """A user's file that takes the place of ours starts as its copy, so that no row is lost."""
    ours = locate.to_read(run.plan.settings) if run.plan.settings["baseline"] is None else None
    return read_baseline(ours.path) if ours else Baseline()


def closing_lines(run: Run, diff: Diff, rerun: str = "") -> list[str]:
    results = [judged.result for judged in diff.cells]
    advice = how_to_accept(diff, run.plan, str(run.root))
    paragraphs = [
        terminal.summary_lines(summary.summarize(results), run.plan),
        list(terminal.note_lines(results)),
        [*terminal.diff_lines(diff, run.root), f"In {run.root}: results.csv, summary.csv, diff.md, plots/"],
        ["To run only what failed or is missing:", f"  {rerun}"] if rerun else [],
        advice[:1] + [f"  {command}" for command in advice[1:]],
    ]
    return [line for paragraph in paragraphs if paragraph for line in ["", *paragraph]]
