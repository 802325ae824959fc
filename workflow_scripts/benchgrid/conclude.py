"""The stages after measuring. The rules, the error handler and the command all call these."""

import hashlib
from pathlib import Path

from benchgrid.analysis import summary
from benchgrid.analysis.compare import compare_all, write_comparisons
from benchgrid.analysis.diff import Diff, Judge
from benchgrid.analysis.expectations import Acceptance, accept_results, load_expectations
from benchgrid.analysis.results import Result, write_results
from benchgrid.baselines import locate
from benchgrid.baselines.csvfile import read_baseline, write_baseline
from benchgrid.baselines.table import Baseline
from benchgrid.core.files import write_atomically, write_csv
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.run import Run
from benchgrid.report import terminal
from benchgrid.report.junit import junit_xml
from benchgrid.report.markdown import diff_markdown
from benchgrid.report.wording import next_steps


def aggregate(run: Run, results: list[Result]) -> None:
    write_results(run.root / "results.csv", results)
    write_csv(run.root / "summary.csv", summary.COLUMNS, summary.summarize(results))


def judge_run(run: Run, results: list[Result], location: locate.Location | None) -> Diff:
    judge = Judge(load_expectations(location) if location else None, run.plan)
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
    files = ["results.csv", "summary.csv", *["compare.csv"] * bool(diff.compared), "diff.md", "plots/"]
    paragraphs = [
        terminal.summary_lines(summary.summarize(results), run.plan),
        list(terminal.note_lines(results)),
        terminal.comparison_lines(diff.compared, run.plan),
        [*terminal.diff_lines(diff, run.root), f"In {run.root}: {', '.join(files)}"],
        terminal.step_lines([["To run only what failed or is missing:", rerun]] * bool(rerun)),
        terminal.step_lines(next_steps(diff, run.plan, str(run.root))),
    ]
    return [line for paragraph in paragraphs if paragraph for line in ["", *paragraph]]
