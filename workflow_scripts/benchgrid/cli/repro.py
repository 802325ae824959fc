"""`benchgrid repro`: one cell's process, to start by hand or in a debugger."""

import argparse

from benchgrid.cli.options import add_cell
from benchgrid.core.run import Run
from benchgrid.launch.repro import repro_script

SUMMARY = "print the command that runs one cell by hand"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_cell(parser)


def execute(options: argparse.Namespace) -> int:
    print(repro_script(Run.open(options.run), " ".join(options.cell)))
    return 0
