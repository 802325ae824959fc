"""`benchgrid doctor`: whether this host, or a cluster, can give numbers worth believing, and what to fix."""

import argparse

from benchgrid.cli.doctor_host import FIX, examine
from benchgrid.cli.doctor_job import examine_cluster
from benchgrid.cli.run import find_profile
from benchgrid.core.text import visible

SUMMARY = "check the compiler, devices, versions and noise of this host, or of a cluster's node"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--profile", help="submit one tiny job with it, and report what a sweep would meet")


def execute(options: argparse.Namespace) -> int:
    levels = set()
    for level, text in examine_cluster(find_profile(options.profile)) if options.profile else examine():
        print(visible(f"{level:<5}{text}"), flush=True)
        levels.add(level)
    return int(FIX in levels)
