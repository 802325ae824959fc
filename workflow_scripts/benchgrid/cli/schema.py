"""`benchgrid schema`: the schema of a config, a suite or a record."""

import argparse

from benchgrid.formats.schemas import schema_text

SUMMARY = "print the JSON Schema of a config, a suite or a record"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=["config", "suite", "record"], help="the kind of file")


def execute(options: argparse.Namespace) -> int:
    print(schema_text(options.kind), end="")
    return 0
