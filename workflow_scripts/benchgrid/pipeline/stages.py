"""The stages after measuring. A rule's job runs one of them, and a command runs them all."""

import sys
from pathlib import Path

from benchgrid.analysis import deploy, serving, summary
from benchgrid.analysis.accepted_answers import accept_answers
from benchgrid.analysis.aggregate import Aggregate
from benchgrid.analysis.compare import are_other_answers, read_answers, write_comparisons
from benchgrid.analysis.diff import Diff, judge
from benchgrid.analysis.expectations import Acceptance, accept_results
from benchgrid.analysis.previous import accept_into_history
from benchgrid.analysis.result import Result
from benchgrid.analysis.results import digits_for, write_losses, write_results
from benchgrid.baselines import locate
from benchgrid.baselines.csvfile import read_baseline, write_baseline
from benchgrid.baselines.table import Baseline
from benchgrid.core.checksums import listed_in, note_written
from benchgrid.core.files import write_atomically, write_csv, write_in_parts
from benchgrid.core.output import say
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.record import FAILURES
from benchgrid.core.revision import is_revision
from benchgrid.core.run import Run
from benchgrid.core.text import count, visible
from benchgrid.launch.locks import locked_beside
from benchgrid.pipeline import stage_files
from benchgrid.pipeline.outputs import AGGREGATED, diff_files_of, state_of_records, tables_of
from benchgrid.pipeline.run_folder import remove_verdicts, store_plan
from benchgrid.pipeline.submissions import Submissions
from benchgrid.pipeline.task_files import DRAFT
from benchgrid.pipeline.verdict import Verdict, pass_gate
from benchgrid.report import terminal
from benchgrid.report.advice import advice_lines
from benchgrid.report.commands import compare_command
from benchgrid.report.fast_p import fast_p_lines
from benchgrid.report.junit import junit_xml
from benchgrid.report.markdown import diff_markdown
from benchgrid.report.ownership import PLOT_FILES, is_ours, remove_if_ours
from benchgrid.report.reruns import before_and_now_lines
from benchgrid.report.serving import serving_lines
from benchgrid.report.token_times import token_lines
from benchgrid.report.trend_files import copy_trend_plots, follow_history
from benchgrid.report.wording import next_steps, typed


def aggregate(run: Run, cores: int = 1) -> Aggregate:
    remove_verdicts(run.root)
    found = Aggregate.of(run, cores)
    write_results(run.root / "results.csv", found.results)
    rows = map(vars, summary.summarize(found.results))
    write_csv(run.root / "summary.csv", summary.COLUMNS, rows, digits_for(found.results))
    if "losses.csv" in tables_of(run.plan):
        write_losses(run.root / "losses.csv", found.results)
    else:
        remove_if_ours(run.root / "losses.csv")
    if serving.TABLES[0] in tables_of(run.plan):
        serving.write_tables(run.root, found.results)
    else:
        for name in serving.TABLES:
            remove_if_ours(run.root / name)
    note_written(run.root, tables_of(run.plan))
    return found


def judge_run(run: Run, location: locate.Location | None, found: Aggregate | None = None) -> Diff:
    diff = judge(run.plan, found or Aggregate.of(run), location)
    for advice in diff.advice:
        advice.command = compare_command(run.plan, advice)
    return diff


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


def diff_baseline(run: Run, location: locate.Location | None, found: Aggregate) -> Diff:
    """Also adds the run to its history."""
    write_diff(run, diff := judge_run(run, location, found))
    diff.step_changes = follow_history(run, found.results, diff.fails)
    return diff


def plot(run: Run) -> None:
    folder = run.root / "plots"
    if run.plan.settings.plots:
        from benchgrid.report.plots import write_plots

        write_plots(run.root / "results.csv", folder, run.plan.settings)
    for name in () if run.plan.settings.plots else PLOT_FILES:
        remove_if_ours(run.root / name)
    copy_trend_plots(run)
    folder.mkdir(exist_ok=True)
    if run.plan.settings.plots or listed_in(folder):
        paths = [run.root / name for name in PLOT_FILES]
        note_written(folder, [path.name for path in paths if is_ours(path) or not path.exists()])


def write_page(run: Run, diff: Diff) -> None:
    """With the advice on what to deploy."""
    from benchgrid.report.html import report_html

    write_csv(run.root / "deploy.csv", deploy.COLUMNS, (each.row for each in diff.advice))
    write_in_parts(run.root / "report.html", report_html(run, diff))
    note_written(run.root, ["deploy.csv", "report.html"])


def report(run: Run, location: locate.Location | None, found: Aggregate | None = None) -> Diff:
    """All stages, or those after the one that gave `found`."""
    diff = diff_baseline(run, location, found or aggregate(run))
    plot(run)
    write_page(run, diff)
    return diff


def update_baseline(run: Run, results: list[Result], path: Path, lost_too: bool) -> Acceptance:
    # A user's file that takes the place of ours starts as its copy, so that no row is lost.
    default = locate.default_path(run.plan.settings)
    sources = [path, WORKFLOW / default] if path.resolve() == default.resolve() else [path]
    with locked_beside(path):
        baseline = next((read_baseline(source) for source in sources if source.exists()), Baseline())
        baseline.preamble = [line for line in baseline.preamble if line != locate.SHIPPED]
        acceptance = accept_results(baseline, results, run.plan.settings.gate, lost_too)
        write_baseline(path, baseline)
    return acceptance


def closing_lines(run: Run, diff: Diff, rerun: str = "") -> list[str]:
    results, settings = diff.results, run.plan.settings
    written = {"compare.csv": diff.compared, "serving.csv": any(each.served for each in results)}
    written |= {"diff.md": True, "plots/": settings.plots}
    files = ["report.html", "results.csv", "summary.csv", *filter(written.get, written)]
    paragraphs = [
        terminal.comparison_lines(diff.compared, run.plan),
        terminal.summary_lines(rows := summary.summarize(results), run.plan),
        fast_p_lines(rows),
        token_lines(results),
        before_and_now_lines(results, run.root),
        list(terminal.note_lines(results)),
        advice_lines(run, diff.advice) if settings.source == "own" and not settings.compare else [],
        serving_lines(run, diff),
        [*terminal.diff_lines(diff, run.root), f"In {run.root}: {', '.join(files)}"],
        terminal.step_lines(next_steps(diff, run.plan, str(run.root), rerun)),
    ]
    return [visible(line) for paragraph in paragraphs if paragraph for line in ["", *paragraph]]


def verdict_of(run: Run, diff: Diff) -> Verdict:
    unfinished = any(each.unexpected and each.result.row.status in FAILURES for each in diff.cells)
    command = run.plan.command  # a module has none
    target = "update_baseline" if "update_baseline" in command else None
    return Verdict(
        closing_lines(run, diff, typed(run.plan, target) if unfinished and command else ""), diff.fails
    )


def accept_changed_answers(run: Run, results: list[Result]) -> list[str]:
    by_cell, path = (
        {result.cell: result for result in results},
        locate.accepted_answers_path(run.plan.settings.suite),
    )
    pairs = [(by_cell[a.cell], by_cell[b.cell]) for a, b in run.plan.pairs]
    changed = [pair for pair in pairs if are_other_answers(read_answers(*pair), pair[0])]
    if not changed:
        return []
    with locked_beside(path):
        return [f"Accepted the new answers of {', '.join(accept_answers(path, changed))}. Commit {path}."]


def accept_run(run: Run, results: list[Result], lost_too: bool, how_to_insist: str) -> tuple[list[str], bool]:
    """Into its baseline file or its history. Returns the lines to print, and whether anything was written."""
    settings = run.plan.settings
    lines = accept_changed_answers(run, results)
    has_no_baseline = not settings.baseline or settings.baseline.casefold() == "none"
    if (
        any(is_revision(each.cell.env) for each in results)
        and has_no_baseline
        and not locate.to_read(settings)
    ):
        # A check against a revision needs none, and one that it made would gate later pull requests.
        return lines or ["Nothing to accept: no answers have changed."], True
    if not settings.follows_history:
        path = locate.to_write(settings)
        acceptance = update_baseline(
            run, [each for each in results if not is_revision(each.cell.env)], path, lost_too
        )
        return [*lines, *terminal.acceptance_lines(acceptance, path, how_to_insist)], True
    point, declined = accept_into_history(run, results, lost_too)
    if point:
        settings.baseline = str(point.folder)
        return [*lines, f"Accepted: {point.folder} is now baseline=previous."], True
    return [
        *terminal.declined_lines(declined, how_to_insist),
        "Not accepted, so baseline=previous is as it was.",
    ], False


def report_after_a_break(root: Path, jobs_left: int) -> None:
    Submissions(root).close()
    store_plan(run := Run.open(root, DRAFT))
    if "update_baseline" in run.plan.command:  # there is no diff, since the baseline may not exist yet
        aggregate(run)
        say(
            "It did not end, so the baseline is as it was. To go on:",
            f"  {typed(run.plan, 'update_baseline')}",
        )
    elif (verdict := verdict_of(run, report(run, locate.to_read(run.plan.settings)))).fails:
        say(*verdict.lines)
    else:
        remove_verdicts(root)
        left = f"{count(jobs_left, 'job')} did not end, so the tables hold earlier records"
        say(f"Failed: {left}. Type the same command again.")


def run_stage(rule: str, root: Path, accept_lost: bool = False, cores: int = 1) -> bool:
    """The job of a rule. Returns whether it ends well."""
    run = Run.open(root, DRAFT if rule in ("plan", "report") else "plan.json")
    if rule == "plan":
        # The stored plan still describes any results.
        run.write_plan_table() if (root / "results.csv").exists() else store_plan(run)
        say(*terminal.plan_lines(root), file=sys.stdout)
    elif rule == "aggregate_records":
        state = state_of_records(root)
        stage_files.write_aggregate(root, aggregate(run, cores))
        write_atomically(root / AGGREGATED, state)
    elif rule == "diff_baseline":
        diff = diff_baseline(run, locate.to_read(run.plan.settings), stage_files.read_aggregate(run))
        stage_files.write_judged(root, diff)
        verdict_of(run, diff).save(run)
    elif rule == "plot_results":
        plot(run)
    elif rule == "write_page":
        write_page(run, stage_files.read_judged(run))
    else:
        found = stage_files.read_aggregate(run) if rule == "update_baseline" else None
        if found:
            say("", *accept_run(run, found.results, accept_lost, "accept_lost=true")[0], file=sys.stdout)
        if not found or run.plan.settings.follows_history:  # its baseline is now the point that was accepted
            store_plan(run)
        verdict_of(run, report(run, locate.to_read(run.plan.settings), found)).save(run)
        return pass_gate(root)
    return True
