"""`benchgrid repro`: one cell's process, to start by hand or in a debugger."""

import argparse
from pathlib import Path

from benchgrid.core.run import Run

SUMMARY = "print the command that runs one cell by hand"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument(
        "cell", nargs="+", metavar="CELL", help="enough of its fields, or the path of its log"
    )


def execute(options: argparse.Namespace) -> int:
    from benchgrid.launch.repro import repro_script

    print(repro_script(Run.open(options.run), " ".join(options.cell)))
    return 0
