"""`benchgrid run`: Snakemake on the packaged workflow."""

import argparse
import os
import sys
from itertools import pairwise, takewhile
from pathlib import Path

from benchgrid.cli.init import LOCAL_CONFIG
from benchgrid.core.packaged import WORKFLOW
from benchgrid.grid.yamlfile import load_mapping

SUMMARY = "measure the cells that the config selects, and write the report"
USAGE = f"""usage: benchgrid run [plan | report | update_baseline] [--cores N] [--config KEY=VALUE ...]

Measures what is missing, then writes tables, plots and report.html.

  plan               only list the cells, in plan.csv; this needs no device
  report             only rebuild the tables and plots from the records
  update_baseline    measure, and then write the results to the baseline

  --cores N          how many cells are prepared at once (default: 1)
  --config KEY=VALUE such as suite=timm models=all backends=eager,inductor
  --configfile FILE  default: {LOCAL_CONFIG}, if it is here
  --profile NAME     slurm-gpu, slurm-tpu, slurm-cpu, or your own

Every key is in {WORKFLOW / "config.yaml"}.
Any other argument of `snakemake --help` is passed on."""


def find_profile(given: str) -> str:
    """Ours only where Snakemake would find no other of that name."""
    from snakemake.cli import get_profile_dir

    name = given.removeprefix("profiles/").rstrip("/")
    if "/" in name or get_profile_dir(given):
        return given
    folders = (Path("profiles", name), WORKFLOW / "profiles" / name)
    return next((str(folder) for folder in folders if folder.is_dir()), given)


def with_defaults(words: list[str]) -> list[str]:
    """Snakemake's arguments, with --cores 1 and this folder's config unless they say otherwise."""

    def given(*flags: str) -> bool:
        return any(word.startswith(flags) for word in words)

    words = [
        part for word in words for part in (word.split("=", 1) if word.startswith("--profile=") else [word])
    ]
    words = [find_profile(word) if before == "--profile" else word for before, word in pairwise(["", *words])]
    if not given("-c", "--cores", "-j", "--jobs", "--profile", "--executor"):
        words += ["--cores", "1"]
    if Path(LOCAL_CONFIG).is_file() and not given("--configfile"):
        words += ["--configfile", LOCAL_CONFIG]
    return words


def check_config_files(words: list[str]) -> None:
    """Snakemake reads them before the workflow does, with no limits and no line numbers."""
    for index, word in enumerate(words):
        flag, _, first = word.partition("=")
        if flag in ("--configfile", "--configfiles"):
            names = [first] if first else takewhile(lambda each: each[:1] != "-", words[index + 1 :])
            for path in filter(Path.is_file, map(Path, names)):
                load_mapping(path)


def run_snakemake(words: list[str]) -> int:
    if words in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    words = with_defaults(words)
    check_config_files(words)
    os.environ["BENCHGRID_PACKAGED"] = "1"
    sys.argv = ["snakemake", "--snakefile", str(WORKFLOW / "Snakefile"), *words]
    from snakemake.cli import main

    return int(main())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """They are Snakemake's, and pass by our parser."""


def execute(options: argparse.Namespace) -> int:
    return run_snakemake([])
