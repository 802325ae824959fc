"""The stages after measuring. The rules, the error handler and the command all call these."""

import sys
from pathlib import Path

from benchgrid.analysis import deploy, summary
from benchgrid.analysis.compare import compare_all, write_comparisons
from benchgrid.analysis.diff import Diff, Judge
from benchgrid.analysis.expectations import Acceptance, accept_results, checked_expectations
from benchgrid.analysis.previous import accept_into_history
from benchgrid.analysis.result import Result
from benchgrid.analysis.results import collect, digits_for, write_losses, write_results
from benchgrid.baselines import locate
from benchgrid.baselines.csvfile import read_baseline, write_baseline
from benchgrid.baselines.table import Baseline
from benchgrid.core.checksums import listed_in, note_written
from benchgrid.core.files import write_atomically, write_csv
from benchgrid.core.output import say
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.record import FAILURES
from benchgrid.core.run import Run
from benchgrid.core.text import visible
from benchgrid.launch.locks import locked_beside
from benchgrid.pipeline.outputs import PLOTTED, diff_files_of, tables_of
from benchgrid.pipeline.run_folder import remove_verdicts
from benchgrid.pipeline.verdict import Verdict
from benchgrid.report import terminal
from benchgrid.report.advice import advice_lines
from benchgrid.report.commands import compare_command
from benchgrid.report.junit import junit_xml
from benchgrid.report.markdown import diff_markdown
from benchgrid.report.ownership import PLOT_FILES, remove_if_ours
from benchgrid.report.redraw import MARKER, note_plots, unless_drawn
from benchgrid.report.trend_files import copy_trend_plots, follow_history
from benchgrid.report.wording import next_steps, typed

# In their order, each rule with one of its outputs.
STAGES = {"aggregate_records": "results.csv", "accept_results": "accepted.txt", "diff_baseline": "diff.csv"}
STAGES |= {"plot_results": PLOTTED, "write_page": "report.html", "pass_gate": "passed.txt"}


def aggregate(run: Run, results: list[Result]) -> None:
    remove_verdicts(run.root)
    write_results(run.root / "results.csv", results)
    write_csv(run.root / "summary.csv", summary.COLUMNS, summary.summarize(results), digits_for(results))
    if "losses.csv" in tables_of(run.plan):
        write_losses(run.root / "losses.csv", results)
    else:
        remove_if_ours(run.root / "losses.csv")
    note_written(run.root, tables_of(run.plan))


def judge_run(run: Run, results: list[Result], location: locate.Location | None) -> Diff:
    judge = Judge(checked_expectations(location, run.plan), run.plan)
    cells = list(map(judge, results))
    return Diff(
        cells, location, compare_all(run, results, {each.result.cell for each in cells if each.flaky})
    )


def write_diff(run: Run, diff: Diff, folder: Path | None = None) -> None:
    folder = folder or run.root
    remove_verdicts(folder)
    diff.write(folder / "diff.csv")
    if sides := run.plan.settings.compare:
        write_comparisons(folder / "compare.csv", diff.compared, sides.axis)
    else:
        remove_if_ours(folder / "compare.csv")
    write_atomically(
        folder / "diff.md", diff_markdown(diff, run.plan, next_steps(diff, run.plan, str(run.root)))
    )
    write_atomically(folder / "junit.xml", junit_xml(diff, run.plan.settings.suite))
    note_written(folder, diff_files_of(run.plan))


def plot(run: Run) -> None:
    def draw() -> None:
        from benchgrid.report.plots import write_plots

        write_plots(run.root / "results.csv", run.root / "plots", run.plan.settings.speedup_over)

    if run.plan.settings.plots:
        unless_drawn(run.root / "plots", [run.root / "results.csv", run.root / "diff.csv"], draw)
    else:
        for name in PLOT_FILES:
            remove_if_ours(run.root / name)
        (run.root / "plots" / MARKER).unlink(missing_ok=True)
    copy_trend_plots(run)
    (run.root / "plots").mkdir(exist_ok=True)
    if run.plan.settings.plots or listed_in(run.root / "plots"):
        note_plots(run.root / "plots")
    (run.root / PLOTTED).touch()


def advice_for(run: Run, diff: Diff) -> list[deploy.Advice]:
    results = [judged.result for judged in diff.cells]
    advice = list(deploy.advise(results, diff.compared, run.plan.settings.limits))
    for each in advice:
        each.command = compare_command(run.plan, each)
    return advice


def write_page(run: Run, diff: Diff) -> None:
    """With the advice on what to deploy."""
    from benchgrid.report.html import report_html

    results, advice = [judged.result for judged in diff.cells], advice_for(run, diff)
    write_csv(run.root / "deploy.csv", deploy.COLUMNS, (each.row for each in advice))
    write_atomically(
        run.root / "report.html", report_html(run, diff, advice, follow_history(run, results, diff.fails))
    )
    note_written(run.root, ["deploy.csv", "report.html"])


def report(run: Run, location: locate.Location | None) -> Diff:
    """All stages."""
    results = collect(run)
    aggregate(run, results)
    diff = judge_run(run, results, location)
    write_diff(run, diff)
    follow_history(run, results, diff.fails)
    plot(run)
    write_page(run, diff)
    return diff


def update_baseline(run: Run, results: list[Result], path: Path, lost_too: bool) -> Acceptance:
    # A user's file that takes the place of ours starts as its copy, so that no row is lost.
    default = locate.default_path(run.plan.settings)
    sources = [path, *([WORKFLOW / default] if path.resolve() == default.resolve() else [])]
    with locked_beside(path):
        baseline = next((read_baseline(source) for source in sources if source.exists()), Baseline())
        baseline.preamble = [line for line in baseline.preamble if line != locate.SHIPPED]
        acceptance = accept_results(baseline, results, run.plan.settings.gate, lost_too)
        write_baseline(path, baseline)
    return acceptance


def closing_lines(run: Run, diff: Diff, rerun: str = "") -> list[str]:
    results, settings = [judged.result for judged in diff.cells], run.plan.settings
    files = [
        "report.html",
        "results.csv",
        "summary.csv",
        *(["compare.csv"] if diff.compared else []),
        "diff.md",
        *(["plots/"] if run.plan.settings.plots else []),
    ]
    paragraphs = [
        terminal.summary_lines(summary.summarize(results), run.plan),
        list(terminal.note_lines(results)),
        advice_lines(run, advice_for(run, diff)) if settings.source == "own" and not settings.compare else [],
        terminal.comparison_lines(diff.compared, run.plan),
        [*terminal.diff_lines(diff, run.root), f"In {run.root}: {', '.join(files)}"],
        terminal.step_lines(next_steps(diff, run.plan, str(run.root), rerun)),
    ]
    return [visible(line) for paragraph in paragraphs if paragraph for line in ["", *paragraph]]


def verdict_of(run: Run, diff: Diff) -> Verdict:
    unfinished = any(each.unexpected and each.result.row["status"] in FAILURES for each in diff.cells)
    command = run.plan.command  # a module has none
    target = "update_baseline" if "update_baseline" in command else None
    return Verdict(
        closing_lines(run, diff, typed(run.plan, target) if unfinished and command else ""), diff.fails
    )


def accept_run(run: Run, lost_too: bool, how_to_insist: str) -> tuple[list[str], bool]:
    """Into its baseline file or its history. Returns the lines to print, and whether anything was written."""
    settings, results = run.plan.settings, collect(run)
    if not settings.follows_history:
        path = locate.to_write(settings)
        acceptance = update_baseline(run, results, path, lost_too)
        return list(terminal.acceptance_lines(acceptance, path, how_to_insist)), True
    point, declined = accept_into_history(run, results, lost_too)
    if point:
        settings.baseline = str(point.folder)
        return [f"Accepted: {point.folder} is now baseline=previous."], True
    return [
        *terminal.declined_lines(declined, how_to_insist),
        "Not accepted, so baseline=previous is as it was.",
    ], False


def accept(run: Run, accept_lost: bool) -> list[str]:
    lines, is_accepted = accept_run(run, accept_lost, "accept_lost=true")
    if is_accepted and run.plan.settings.follows_history:
        run.save()  # the diff is against the point that was accepted
    write_atomically(run.root / "accepted.txt", "\n".join([*lines, ""]))
    return ["", *lines]


def leave_update_undone(run: Run) -> str:
    """After an interruption. There is no diff, since the baseline may not exist yet."""
    aggregate(run, collect(run))
    return f"Interrupted, so the baseline is as it was. To go on:\n  {typed(run.plan, 'update_baseline')}"


def conclude(run: Run, updates: bool, accept_lost: bool) -> Verdict:
    """The work of all rules after measuring."""
    accepted = accept(run, accept_lost) if updates else []
    verdict = verdict_of(run, report(run, locate.to_read(run.plan.settings)))
    verdict.save(run)
    return verdict._replace(lines=[*accepted, *verdict.lines])


def run_stage(rule: str, root: Path, accept_lost: bool) -> bool:
    """The work of one of them. Returns whether its job ends well."""
    if rule == "plan":
        say(*terminal.plan_lines(root), file=sys.stdout)
        return True
    run = Run.open(root)
    if rule == "aggregate_records":
        aggregate(run, collect(run))
    elif rule == "accept_results":
        say(*accept(run, accept_lost), file=sys.stdout)
    elif rule == "plot_results":
        plot(run)
    elif rule == "write_page":
        write_page(run, judge_run(run, collect(run), locate.to_read(run.plan.settings)))
    else:
        diff = judge_run(run, results := collect(run), locate.to_read(run.plan.settings))
        write_diff(run, diff)
        follow_history(run, results, diff.fails)
        verdict_of(run, diff).save(run)
    return True
