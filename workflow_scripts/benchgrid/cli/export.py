"""`benchgrid export`: a run's results as files that other tools read."""

import argparse
import os
from pathlib import Path

from benchgrid.analysis.results import collect
from benchgrid.core.checksums import altered, checksum_of, not_ours, note_written
from benchgrid.core.files import write_atomically
from benchgrid.core.run import Run
from benchgrid.formats.exporting import export
from benchgrid.launch.scratch import scratch_folder

SUMMARY = "write a run in other tools' formats"
FORMATS = ("xla", "pytorch", "database")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the run's folder")
    parser.add_argument(
        "--format", action="append", choices=FORMATS, help="a format to write; by default all"
    )
    parser.add_argument(
        "--hardware", metavar="NAME", help="write this name for the device, for a tool that knows only some"
    )
    parser.add_argument("--to", type=Path, required=True, metavar="DIR", help="the folder for the files")


def deliver(files: list[Path], folder: Path) -> None:
    """The other tools write files of the same names and form, so only our list tells which are ours."""
    unknown = altered(folder, [file.name for file in files])
    for file in (file for file in files if file.name in unknown):
        if os.path.lexists(target := folder / file.name) and checksum_of(target) != checksum_of(file):
            raise not_ours(target, "Move it away, or export --to another folder")
    for file in files:
        write_atomically(folder / file.name, file.read_bytes())
        note_written(folder, [file.name])


def execute(options: argparse.Namespace) -> int:
    results = collect(Run.open(options.run))
    with scratch_folder() as draft:
        lines = export(results, options.format or FORMATS, draft, options.hardware)
        deliver([Path(line) for line in lines if line.startswith(str(draft))], options.to)
    print(*(line.replace(str(draft), str(options.to), 1) for line in lines), sep="\n")
    return 0
