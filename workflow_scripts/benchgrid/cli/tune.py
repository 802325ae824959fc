"""`benchgrid tune`: searches for the deployment that serves the most requests within the limits."""

import argparse
import math
import signal
from pathlib import Path

from benchgrid.cli.init import LOCAL_CONFIG
from benchgrid.core.devices import usable_cores
from benchgrid.core.errors import UsageError
from benchgrid.pipeline.tune import Tuning

SUMMARY = "search for the deployment that serves the most requests within the limits, and write its folder"
USUAL_BUDGET_S, USUAL_CORES = 720, 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget",
        type=float,
        default=USUAL_BUDGET_S,
        metavar="SECONDS",
        help=f"about how long this call may take; by default {USUAL_BUDGET_S}",
    )
    parser.add_argument(
        "--config", "-C", nargs="+", default=[], metavar="KEY=VALUE", help="keys of the config, as for run"
    )
    parser.add_argument(
        "--configfile", type=Path, nargs="+", metavar="FILE", help=f"by default {LOCAL_CONFIG}, if it is here"
    )
    parser.add_argument(
        "--cores",
        "-c",
        type=int,
        metavar="N",
        help=f"how many cells are checked at once; by default one for each core, up to {USUAL_CORES}",
    )


def execute(options: argparse.Namespace) -> int:
    if not 0 < options.budget < math.inf:
        raise UsageError("--budget: give a number of seconds above 0.")
    if options.cores is not None and options.cores < 1:
        raise UsageError("--cores: give a number above 0.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # leave through the clean-up, as for Ctrl-C
    paths = options.configfile or list(filter(Path.is_file, [Path(LOCAL_CONFIG)]))
    return Tuning(
        paths, options.config, options.budget, options.cores or min(len(usable_cores()), USUAL_CORES)
    )()
