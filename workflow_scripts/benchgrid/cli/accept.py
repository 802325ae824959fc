"""`benchgrid accept`: makes what runs measured the expectation for later ones."""

import argparse
from pathlib import Path

from benchgrid.analysis.merge import gather, merge
from benchgrid.analysis.results import collect
from benchgrid.baselines import locate
from benchgrid.cli.options import add_baseline, add_gate, apply_options
from benchgrid.cli.report import absent_lines
from benchgrid.launch.scratch import scratch_folder
from benchgrid.pipeline import stages
from benchgrid.report import terminal

SUMMARY = "write runs' results to a baseline"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_gate(parser)
    parser.add_argument("--accept-lost", action="store_true", help="also expect time-outs and lost jobs")
    parser.add_argument("runs", nargs="+", type=Path, metavar="DIR_OR_ZIP")
    add_baseline(parser)


def execute(options: argparse.Namespace) -> int:
    with scratch_folder() as sources, scratch_folder() as joined:
        run = merge(gather(options.runs, sources), joined)
        apply_options(run, options)
        path = locate.to_write(run.plan.settings)
        acceptance = stages.update_baseline(run, collect(run), path, options.accept_lost)
    print(*absent_lines(run), *terminal.acceptance_lines(acceptance, path, "--accept-lost"), sep="\n")
    return 0
