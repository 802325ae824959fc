"""`benchgrid report`: a run's tables, plots and page, with nothing measured."""

import argparse
from pathlib import Path

from benchgrid.analysis.previous import names_previous, settle_previous
from benchgrid.analysis.results import identities_in
from benchgrid.baselines import locate
from benchgrid.cli.options import add_overrides, apply_options
from benchgrid.core.errors import UsageError
from benchgrid.core.output import say
from benchgrid.core.run import Run
from benchgrid.pipeline import stages
from benchgrid.pipeline.outputs import refuse_own_baseline, refuse_the_users_files
from benchgrid.pipeline.run_folder import lock_run

SUMMARY = "rebuild a run's tables and plots from its records"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the run's folder")
    add_overrides(parser)


def absent_lines(run: Run) -> list[str]:
    return [f"Shard {shard} is absent, so its cells are missing." for shard in run.plan.absent_shards]


def refuse_what_would_be_lost(run: Run, fix: str) -> None:
    refuse_own_baseline(run)
    refuse_the_users_files(run, fix)


def settle_baseline(run: Run) -> None:
    if names_previous(run.plan.settings.baseline):
        say(*(f"Note: {notice}" for notice in settle_previous(run, identities_in(run), on_this_host=False)))


def report_on(run: Run) -> int:
    given = run.plan.settings.baseline
    absent = given and given.casefold() != "none" and not Path(given).expanduser().exists()
    diff = stages.report(run, None if absent else locate.to_read(run.plan.settings))
    if absent:
        raise UsageError(
            f"the baseline {given} is not here. Name one with --baseline FILE, or --baseline none."
        )
    print(*absent_lines(run), *stages.closing_lines(run, diff), sep="\n")
    return int(diff.fails)


def execute(options: argparse.Namespace) -> int:
    run = Run.open(options.run)
    apply_options(run, options)
    refuse_what_would_be_lost(run, "report on a copy of the run")
    with lock_run(run.root, "Wait for it."):
        settle_baseline(run)
        return report_on(run)
