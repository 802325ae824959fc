"""`benchgrid doctor`: whether this host, or a cluster, can give numbers worth believing, and what to fix."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from benchgrid.cli.doctor_host import FIX, Finding, examine
from benchgrid.cli.doctor_job import examine_cluster
from benchgrid.cli.doctor_prove import prove
from benchgrid.cli.run import find_profile
from benchgrid.core.devices import DEVICES
from benchgrid.core.errors import UsageError
from benchgrid.core.text import visible

SUMMARY = "check the compiler, devices, versions and noise of this host, or of a cluster's node"
PROOF = Path("benchgrid-proof.txt")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ways = parser.add_mutually_exclusive_group()
    ways.add_argument(
        "--profile", help="submit one tiny job with this cluster profile, and report on its node"
    )
    ways.add_argument(
        "--prove", action="store_true", help="also measure small models, some with planted faults"
    )
    parser.add_argument(
        "--device", choices=[*DEVICES], help="the device that --prove tests; by default the one that is found"
    )
    parser.add_argument("--output", type=Path, help=f"the file that --prove writes; by default {PROOF}")


def findings_for(options: argparse.Namespace) -> Iterable[Finding]:
    if options.prove:
        return prove(options.device, options.output or PROOF)
    if options.device or options.output:
        raise UsageError("--device and --output are for the self-test. Add --prove.")
    return examine_cluster(find_profile(options.profile)) if options.profile else examine()


def execute(options: argparse.Namespace) -> int:
    levels = set()
    for finding in findings_for(options):
        print(visible(str(finding)), flush=True)
        levels.add(finding.level)
    return int(FIX in levels)
