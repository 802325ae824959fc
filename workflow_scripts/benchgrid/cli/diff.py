"""`benchgrid diff`: what changed in a run, against a baseline or another run."""

import argparse
from pathlib import Path

from benchgrid.baselines import locate
from benchgrid.cli.options import add_gate, apply_options
from benchgrid.cli.report import absent_lines
from benchgrid.core.run import Run
from benchgrid.core.text import visible
from benchgrid.pipeline import stages
from benchgrid.pipeline.outputs import diff_files_of, refuse_own_baseline
from benchgrid.pipeline.run_folder import lock_run
from benchgrid.report import terminal
from benchgrid.report.ownership import refuse_the_users
from benchgrid.report.wording import next_steps

SUMMARY = "judge a run by a baseline file or by another run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_gate(parser)
    parser.add_argument("--to", type=Path, metavar="DIR", help="where the diff's files go (default: RUN)")
    parser.add_argument("baseline", metavar="BASELINE", help="a baseline file, or another run's folder")
    parser.add_argument("run", type=Path, metavar="RUN", help="the run's folder")


def execute(options: argparse.Namespace) -> int:
    run = Run.open(options.run)
    apply_options(run, options)
    refuse_own_baseline(run)
    refuse_the_users(options.to or run.root, diff_files_of(run.plan), "name another folder with --to")
    location = locate.to_read(run.plan.settings)
    with lock_run(options.to or run.root, "Wait for it."):
        diff = stages.judge_run(run, location)
        stages.write_diff(run, diff, options.to)
    steps = terminal.step_lines(next_steps(diff, run.plan, str(run.root)))
    print(
        *absent_lines(run),
        *terminal.comparison_lines(diff.compared, run.plan),
        *map(visible, terminal.diff_lines(diff, run.root)),
        *steps,
        sep="\n",
    )
    return int(diff.fails)
