"""`benchgrid explain`: the operator or module behind a wrong, failing or slow cell."""

import argparse
import json
from contextlib import suppress
from dataclasses import asdict

from benchgrid.baselines import locate
from benchgrid.cli.options import add_cell
from benchgrid.core.checksums import note_written
from benchgrid.core.errors import UsageError
from benchgrid.core.files import write_json
from benchgrid.core.output import say
from benchgrid.core.run import Run
from benchgrid.explain.explanation import Explanation
from benchgrid.explain.other_side import other_side
from benchgrid.grid.stored_secrets import recall_secrets
from benchgrid.launch.repro import spec_of
from benchgrid.pipeline import stages
from benchgrid.pipeline.run_folder import lock_run
from benchgrid.report.findings import findings_text
from benchgrid.report.ownership import is_ours, is_the_users
from benchgrid.report.trend_files import follow_history

SUMMARY = "name the operator or module that makes a cell wrong, failing or slow"
BUDGET_S = 900


def seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_cell(parser)
    parser.add_argument(
        "--against",
        metavar="SIDE",
        help="a backend, variant, env or stored run (default: the cell's control, or a rewrite's original)",
    )
    parser.add_argument(
        "--budget",
        type=seconds,
        default=BUDGET_S,
        metavar="SECONDS",
        help=f"how long to search; by default {BUDGET_S}",
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def show_on_the_page(run: Run) -> None:
    """A sweep that holds the run, or that has a baseline which is not here, writes the page itself."""
    if is_ours(run.root / "report.html") and not is_the_users(run.root / "deploy.csv"):
        with suppress(UsageError), lock_run(run.root):
            diff = stages.judge_run(run, locate.to_read(run.plan.settings))
            diff.step_changes = follow_history(run, diff.results, diff.fails)
            stages.write_page(run, diff)


def execute(options: argparse.Namespace) -> int:
    def progress(line: str) -> None:
        say(f"[{explanation.budget.spent_s:4.0f} s] {line}")

    run = Run.open(options.run)
    recall_secrets(run.plan.settings.secrets_from)
    spec = spec_of(run, " ".join(options.cell))
    other = other_side(run, spec, options.against)
    with Explanation(run, spec, options.budget, progress) as explanation:
        findings = explanation.explain(other, options.against is not None)
    stored = {**asdict(findings), "text": findings_text(findings)}
    write_json(path := run.slots(spec)[0].findings, stored)
    note_written(path.parent, [path.name])
    show_on_the_page(run)
    print(json.dumps(stored, indent=1) if options.json else f"\n{stored['text']}")
    return 0
