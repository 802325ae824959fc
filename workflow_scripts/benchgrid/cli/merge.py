"""`benchgrid merge`: one run and its report, from the folders or archives of its shards."""

import argparse
import tempfile
from pathlib import Path

from benchgrid.analysis.merge import gather, merge
from benchgrid.cli.options import add_baseline, add_gate, add_history, apply_options
from benchgrid.cli.report import report_on

SUMMARY = "join shards into one run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_gate(parser)
    parser.add_argument("--to", type=Path, required=True, metavar="DIR")
    parser.add_argument("runs", nargs="+", type=Path, metavar="DIR_OR_ZIP")
    add_baseline(parser)
    add_history(parser)


def execute(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        run = merge(gather(options.runs, Path(scratch), but=options.to), options.to)
    apply_options(run, options)
    run.save()
    return report_on(run)
