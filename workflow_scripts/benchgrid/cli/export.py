"""`benchgrid export`: a run's results as files that other tools read."""

import argparse
from pathlib import Path

from benchgrid.analysis.results import collect
from benchgrid.core.run import Run

SUMMARY = "write a run in other tools' formats"
FORMATS = ("xla", "pytorch", "database")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("--format", action="append", choices=FORMATS, help="default: all")
    parser.add_argument("--hardware", metavar="NAME", help="for a reader that knows only some accelerators")
    parser.add_argument("--to", type=Path, required=True, metavar="DIR")


def execute(options: argparse.Namespace) -> int:
    from benchgrid.formats.exporting import export

    run = Run.open(options.run)
    print(*export(collect(run), options.format or FORMATS, options.to, options.hardware), sep="\n")
    return 0
