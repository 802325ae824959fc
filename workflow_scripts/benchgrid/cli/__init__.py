"""The `benchgrid` command, with a file for each of its commands."""

from benchgrid.cli.main import main

__all__ = ["main"]
