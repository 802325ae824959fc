"""The options by which several commands override a run's own settings."""

import argparse
from pathlib import Path

from benchgrid.analysis.previous import names_previous
from benchgrid.core.errors import UsageError, choose
from benchgrid.core.metrics import ALL_GATES, COSTS, WORK
from benchgrid.core.run import Run


def add_cell(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the run's folder")
    parser.add_argument(
        "cell",
        nargs="+",
        metavar="CELL",
        help="enough words of the cell's name to single it out, or the path of its log",
    )


def add_gate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gate",
        metavar="METRICS",
        help="the metrics that can fail the run, as a,b; by default the run's own",
    )


def add_overrides(parser: argparse.ArgumentParser) -> None:
    add_gate(parser)
    parser.add_argument("--baseline", metavar="FILE", help="the baseline to use; by default the run's own")
    parser.add_argument("--history", metavar="DIR", help="add the run to the history in this folder")


def apply_options(run: Run, options: argparse.Namespace, keeps_history: bool = False) -> None:
    settings = run.plan.settings
    if options.baseline not in (None, settings.baseline):
        settings.baseline = options.baseline
        settings.follows_history = names_previous(options.baseline)
        run.plan.command = []  # it would accept into another file
    # Only a run that is accepted into its history keeps that without being told.
    if "history" in options and (options.history or not keeps_history):
        settings.history = options.history
    if options.gate:
        try:
            settings.gate = [choose(word, ALL_GATES, "metric") for word in options.gate.split(",")]
        except ValueError as problem:
            raise UsageError(f"--gate: {problem}") from None
        if set(settings.gate) & {*COSTS, *WORK} and not Path(settings.baseline or "none").is_dir():
            print("Note: time and memory are gated only against a run's folder.")
