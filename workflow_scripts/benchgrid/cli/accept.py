"""`benchgrid accept`: makes what runs measured the expectation for later ones."""

import argparse
from pathlib import Path

from benchgrid.analysis.merge import gather, join, merge
from benchgrid.analysis.results import collect
from benchgrid.cli.options import add_overrides, apply_options
from benchgrid.cli.report import absent_lines
from benchgrid.core.run import Run
from benchgrid.launch.scratch import scratch_folder
from benchgrid.pipeline import stages
from benchgrid.pipeline.outputs import refuse_own_baseline

SUMMARY = "write runs' results to a baseline, or make them the baseline of a history"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--accept-lost", action="store_true", help="also expect time-outs and lost jobs")
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="DIR_OR_ZIP", help="the folders or zip files that hold the runs"
    )
    add_overrides(parser)


def execute(options: argparse.Namespace) -> int:
    with scratch_folder() as sources, scratch_folder() as joined:
        runs = gather(options.runs, sources)
        plan = join(runs)[0] if len(runs) == 1 else None
        # One whole run is read where it lies.
        run = Run(runs[0][1].root, plan) if plan and not plan.absent_shards else merge(runs, joined)
        apply_options(run, options, keeps_history=True)
        if options.history and not options.baseline:
            run.plan.settings.follows_history = True
        for _, source in runs:
            refuse_own_baseline(Run(source.root, run.plan))
        lines, is_accepted = stages.accept_run(
            run, collect(run, condensed=True), options.accept_lost, "--accept-lost"
        )
    print(*absent_lines(run), *lines, sep="\n")
    return 0 if is_accepted else 1
