"""`benchgrid merge`: one run and its report, from the folders or archives of its shards."""

import argparse
from pathlib import Path

from benchgrid.analysis.merge import gather, join, merge
from benchgrid.cli.options import add_overrides, apply_options
from benchgrid.cli.report import refuse_what_would_be_lost, report_on, settle_baseline
from benchgrid.core.run import Run
from benchgrid.launch.scratch import remove_abandoned_folders, scratch_folder
from benchgrid.pipeline.run_folder import lock_run, remove_verdicts

SUMMARY = "join the shards of a sweep into one run, and judge it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--to", type=Path, required=True, metavar="DIR", help="the folder for the joined run")
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="DIR_OR_ZIP", help="the folders or zip files that hold the runs"
    )
    add_overrides(parser)


def execute(options: argparse.Namespace) -> int:
    remove_abandoned_folders()
    with scratch_folder() as scratch:
        runs = gather(options.runs, scratch, but=options.to)
        run = Run(options.to, join(runs)[0])  # what is refused makes no folder
        apply_options(run, options)
        refuse_what_would_be_lost(run, "merge --to another folder")
        with lock_run(options.to, "Wait for it, or merge --to another folder."):
            remove_verdicts(options.to)
            merge(runs, options.to)
            settle_baseline(run)
            run.save()
            return report_on(run)
