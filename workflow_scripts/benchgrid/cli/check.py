"""`benchgrid check`: one cell in two envs, with an exit status for `git bisect run`."""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchgrid.analysis.compare import METRICS, Compared, compare_all
from benchgrid.analysis.results import collect
from benchgrid.cli.init import LOCAL_CONFIG
from benchgrid.core.cell import CURRENT_ENV
from benchgrid.core.errors import UsageError
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.revision import is_revision
from benchgrid.core.run import Run
from benchgrid.grid.revisions import repository_of
from benchgrid.report.comparison import reading_lines

SUMMARY = "judge one cell against a good env: exit 0 good, 1 bad, 125 undecided"
AN_ENV = "an env's name, git:REVISION, a Python, a requirements file, a wheel, or a pin such as torch==2.8.0"
GOOD, BAD, UNDECIDED = 0, 1, 125
WORDS = {GOOD: "good", BAD: "bad", UNDECIDED: "undecided"}
# Not status: a commit that cannot run is seldom the one that is sought.
DEFAULT_METRICS = ("step_ms", "accuracy", "answers", "graph_breaks")
OURS = ("compare", "envs", "baseline", "results", "run", "shard", "plots")


def definition_of(word: str, scratch: Path) -> dict[str, str] | None:
    """For an env that is given as a file, a folder or a pin. None leaves it to the config's names."""
    if is_revision(word):
        return None
    if word.endswith(".whl") or "==" in word:
        pins = scratch / f"pins-{len(list(scratch.iterdir()))}.txt"
        if word.endswith(".whl") and "://" not in word and not Path(word).is_file():
            raise UsageError(f"there is no wheel {word}. Correct the path.")
        pin = Path(word).absolute().as_uri() if Path(word).is_file() else word
        pins.write_text("\n".join([*pin.split(), "numpy", "setuptools"]))
        return {"requirements": str(pins)}
    if word.endswith(".txt"):
        return {"requirements": os.path.abspath(word)}
    return {"python": os.path.abspath(word)} if os.sep in word else None


def exit_status(pair: Compared, asked: list[str]) -> int:
    readings = [pair.readings.get(metric) for metric in asked or DEFAULT_METRICS]
    if any(reading and reading.verdict == "regressed" for reading in readings):
        return BAD
    if pair.has_other_answers and "answers" in (asked or DEFAULT_METRICS):
        return UNDECIDED
    if pair.a.row.status != "ok" or pair.b.row.status != "ok":
        return UNDECIDED
    for reading in readings:
        if reading is None or reading.b is None:
            if asked:
                return UNDECIDED  # this cell or this level of measure has no such figure
        # For a search it is enough that the build is not slower, whether or not it is faster.
        elif (
            reading.verdict not in ("same", "improved")
            and (reading.ratio_high or math.inf) > 1 + pair.threshold
        ):
            return UNDECIDED
    return GOOD if pair.b.sound or pair.a.outcome == pair.b.outcome else UNDECIDED


class Search:
    def __init__(self, options: argparse.Namespace) -> None:
        for name in options.configfile:
            if not (options.directory / name).is_file():
                raise UsageError(f"--configfile: there is no {options.directory / name}. Correct the path.")
        if not options.configfile and (options.directory / LOCAL_CONFIG).is_file():
            options.configfile = [LOCAL_CONFIG]
        self.options = options
        self.metrics: list[str] = options.metric or []

    def _snakemake(self, scratch: Path, target: str, envs: list[str]) -> Run:
        given = [word for word in self.options.config if word.partition("=")[0] not in OURS]
        ours = [f"compare={','.join(envs)}", "baseline=none", f"results={scratch}", "run=check", "shard=1/1"]
        ours.append("plots=false")
        done = subprocess.run(
            [
                *(sys.executable, "-m", "snakemake", target, "--snakefile", str(WORKFLOW / "Snakefile")),
                *("--cores", "1", "--configfile", *self.options.configfile, str(scratch / "envs.json")),
                *("--config", *given, *ours, f"envs={','.join(envs)}"),
            ],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=self.options.directory,
        )
        if not (scratch / "check" / "plan.json").exists():
            raise UsageError(done.stdout.rpartition("benchgrid: ")[2].strip())
        if target == "all":
            print(
                *re.findall(r"^benchgrid: .* could not be installed.*\n", done.stdout, re.M), sep="", end=""
            )
        return Run.open(scratch / "check")

    def repository(self, revision: str) -> Path:
        """That of the suite which the config names."""
        with tempfile.TemporaryDirectory(prefix="benchgrid-check-") as folder:
            Path(folder, "envs.json").write_text("{}")
            plan = self._snakemake(Path(folder), "plan", [revision, CURRENT_ENV]).plan
        specs = (each.spec for each in plan.cells if each.spec and each.cell.env == CURRENT_ENV)
        return repository_of(next((Path(spec.model["folder"]) for spec in specs), self.options.directory))

    def check(self, good: str, candidate: str) -> int:
        # Nothing is reused: what a build is made of may change in ways that no fingerprint sees.
        with tempfile.TemporaryDirectory(prefix="benchgrid-check-") as folder:
            scratch, names, defined = Path(folder), [], {}
            for role, word in (("good", good), ("candidate", candidate)):
                if definition := definition_of(word, scratch):
                    defined[role] = definition
                names.append(role if definition else word)
            (scratch / "envs.json").write_text(json.dumps({"define": {"envs": defined}}))
            pairs = self._snakemake(scratch, "plan", names).plan.pairs
            if len(pairs) != 1:
                fix = "Narrow it with models=, backends= and precisions=."
                raise UsageError(f"check judges one cell, and the config selects {len(pairs)}. {fix}")
            run = self._snakemake(scratch, "all", names)
            (pair,) = compare_all(run, collect(run))
        status = exit_status(pair, self.metrics)
        print(
            f"{WORDS[status]}: {candidate} against {good}",
            *reading_lines(pair, self.metrics or DEFAULT_METRICS),
            sep="\n",
            flush=True,
        )
        return status


def add_search_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that select the cell and its metrics."""
    default = ", ".join(DEFAULT_METRICS)
    parser.add_argument(
        "--metric",
        action="append",
        choices=METRICS,
        help=f"a metric whose regression counts as bad; by default {default}",
    )
    parser.add_argument(
        "--directory", type=Path, default=Path(), help="the folder in which the config's paths start"
    )
    parser.add_argument(
        "--configfile",
        nargs="+",
        default=[],
        metavar="FILE",
        help="config files; by default benchgrid.yaml, if it exists",
    )
    parser.add_argument(
        "--config", nargs="+", default=[], metavar="KEY=VALUE", help="config keys, which must select one cell"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--good", required=True, metavar="ENV", help=f"the env that is known to be good: {AN_ENV}"
    )
    parser.add_argument("--env", default="current", help="the env to judge; by default current")
    add_search_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    return Search(options).check(options.good, options.env)
