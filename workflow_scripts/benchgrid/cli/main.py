"""The `benchgrid` command: runs one of its commands, and turns a user's mistake into a message."""

import argparse
import importlib
import sys
from collections.abc import Iterable
from types import ModuleType

from benchgrid.core.errors import USERS_ERRORS, describe
from benchgrid.core.output import say

# In the order of --help. Each has a file here, with SUMMARY, add_arguments and execute.
COMMANDS = (
    *("run", "tune", "init", "doctor", "import", "export", "schema", "report"),
    *("diff", "explain", "repro", "merge", "accept", "check", "bisect"),
)


def module_of(command: str) -> ModuleType:
    return importlib.import_module(f"benchgrid.cli.{'import_' if command == 'import' else command}")


def make_parser(names: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="benchgrid", description="Proven benchmarks of PyTorch models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in names:
        module = module_of(name)
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser


def main() -> int:
    name, refused = sys.argv[1] if sys.argv[1:] else None, 2
    try:
        if name == "run":  # its arguments are Snakemake's, so our parser must not see them
            refused = 1
            return module_of(name).run_snakemake(sys.argv[2:])
        # To git bisect, any other status would mean that the commit is bad.
        refused = module_of(name).UNDECIDED if name == "check" else refused
        # A command does not pay for the others' imports.
        options = make_parser([name] if name in COMMANDS else COMMANDS).parse_args()
        return options.execute(options)
    except USERS_ERRORS as error:
        say(f"benchgrid: {describe(error)}")
        return refused
    except KeyboardInterrupt:
        return 130
    except SystemExit as stop:
        if name == "run":
            raise
        return refused if stop.code else 0
