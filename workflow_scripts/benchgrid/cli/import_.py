"""`benchgrid import`: other tools' results as runs, with their trends."""

import argparse
from pathlib import Path

from benchgrid.core.text import count
from benchgrid.formats.importing import read_files, write_run
from benchgrid.pipeline import stages
from benchgrid.report.ownership import refuse_the_users
from benchgrid.report.trend_files import TREND_FILES, write_trends

SUMMARY = "turn the results of pytorch/xla's or PyTorch's runner into runs"
IMPORT_OPTIONS = ("suite", "backend", "precision", "mode", "device", "time")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="the other tool's result files")
    for key in IMPORT_OPTIONS:
        parser.add_argument(f"--{key}", help=f"the {key} to assume where a file does not give it")
    parser.add_argument(
        "--to", type=Path, required=True, metavar="DIR", help="the history to add the runs to"
    )


def execute(options: argparse.Namespace) -> int:
    given = {key: value for key in IMPORT_OPTIONS if (value := getattr(options, key))}
    runs, notices = read_files(options.files, given)
    refuse_the_users(options.to, TREND_FILES, "import --to another folder")
    written = [write_run(imported, options.to) for imported in runs]
    write_trends(options.to, written[-1].plan.settings)
    for run in written:
        stages.report(run, None)
        print(f"{run.root}: {count(len(run.plan.cells), 'cell')}")
    print(*(f"Note: {notice}" for notice in notices), f"Trends are in {options.to}/trends.csv.", sep="\n")
    return 0
