"""Finding the change that did it: `benchgrid check` for git bisect, `benchgrid bisect` for a list of envs."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchgrid.analysis.compare import Compared, compare_all
from benchgrid.analysis.results import collect
from benchgrid.core.errors import UsageError
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.run import Run
from benchgrid.report.comparison import reading_lines

GOOD, BAD, UNDECIDED = 0, 1, 125
WORDS = {GOOD: "good", BAD: "bad", UNDECIDED: "undecided"}
# Not status: a commit that cannot run is seldom the one that is sought.
DEFAULT_METRICS = ("step_ms", "accuracy", "graph_breaks")
OURS = ("compare", "envs", "baseline", "results", "run", "shard")


def definition_of(word: str, scratch: Path) -> dict[str, str] | None:
    """For an env that is given as a file, a folder or a pin. None leaves it to the config's names."""
    if word.endswith(".whl") or "==" in word:
        pins = scratch / f"pins-{len(list(scratch.iterdir()))}.txt"
        pin = Path(word).absolute().as_uri() if Path(word).is_file() else word
        pins.write_text("\n".join([*pin.split(), "numpy", "setuptools"]))
        return {"requirements": str(pins)}
    if word.endswith(".txt"):
        return {"requirements": word}
    return {"python": word} if os.sep in word else None


def exit_status(pair: Compared, metrics: list[str]) -> int:
    verdicts = {pair.readings[metric].verdict for metric in metrics if metric in pair.readings}
    if "regressed" in verdicts:
        return BAD
    step = pair.readings.get("step_ms") if "step_ms" in metrics else None
    if step and step.verdict not in ("same", "improved"):
        # For a search it is enough that the build is not slower, whether or not it is faster.
        return GOOD if step.ratio_high and step.ratio_high <= 1 + pair.threshold else UNDECIDED
    asked = {pair.readings[metric].verdict for metric in metrics if metric not in DEFAULT_METRICS}
    both_ran = pair.a.sound and pair.b.row["status"] == "ok"
    return GOOD if both_ran and "inconclusive" not in asked else UNDECIDED


@dataclass
class Search:
    config: list[str]
    """KEY=VALUE words that select one cell."""
    configfiles: list[str]
    metrics: list[str]

    def _snakemake(self, scratch: Path, target: str, envs: list[str]) -> Run:
        given = [word for word in self.config if word.partition("=")[0] not in OURS]
        ours = [f"compare={','.join(envs)}", "baseline=none", f"results={scratch}", "run=check", "shard=1/1"]
        done = subprocess.run(
            [
                *(sys.executable, "-m", "snakemake", target, "--snakefile", str(WORKFLOW / "Snakefile")),
                *("--cores", "1", "--configfile", *self.configfiles, str(scratch / "envs.json")),
                *("--config", *given, *ours, f"envs={','.join(envs)}"),
            ],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if not (scratch / "check" / "plan.json").exists():
            raise UsageError(done.stdout.rpartition("benchgrid: ")[2].strip())
        return Run.open(scratch / "check")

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
            *reading_lines(pair, self.metrics),
            sep="\n",
            flush=True,
        )
        return status


def first_bad(count: int, check: Callable[[int], int]) -> list[int]:
    """The positions that may be the first bad one, given that 0 is good and the last is bad."""
    good, bad, skipped = 0, count - 1, set()
    while untried := [position for position in range(good + 1, bad) if position not in skipped]:
        middle = min(untried, key=lambda position: abs(2 * position - good - bad))
        status = check(middle)
        if status == UNDECIDED:
            skipped.add(middle)
        good, bad = (middle if status == GOOD else good), (middle if status == BAD else bad)
    return list(range(good + 1, bad + 1))


def bisect(search: Search, envs: list[str]) -> int:
    if len(envs) < 2:
        raise UsageError("bisect needs a good env, and then one or more later ones.")
    if (status := search.check(envs[0], envs[-1])) != BAD:
        print(f"Nothing to find: the last env is {WORDS[status]}.")
        return UNDECIDED
    suspects = [
        envs[position] for position in first_bad(len(envs), lambda at: search.check(envs[0], envs[at]))
    ]
    if len(suspects) > 1:
        print(f"The first bad env is one of: {', '.join(suspects)}")
        return UNDECIDED
    print(f"The first bad env is {suspects[0]}")
    return 0
