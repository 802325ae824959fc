"""`benchgrid schema`: the schema of a config, a suite or a record."""

import argparse

from benchgrid.formats.schemas import schema_text

SUMMARY = "print a JSON Schema"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=["config", "suite", "record"])


def execute(options: argparse.Namespace) -> int:
    print(schema_text(options.kind), end="")
    return 0
