"""How often timing verdicts are wrong, on real processes. See docs/validation.md.

    ./run python benchmarks/verdicts.py compare --trials 100
    ./run python benchmarks/verdicts.py stored --trials 20

A setting is MODEL-THREADS-BACKEND. Each trial is logged in the folder, so a stopped benchmark goes on.
"""

import argparse
import json
import shutil
import statistics
import time
from collections import Counter
from pathlib import Path

from trials import Setting, Trial, logged_trials, neighbour, timed_anew

from benchgrid.analysis.result import Result
from benchgrid.core.rounds import read_sets
from benchgrid.timing.side import PROCESSES

SETTINGS = {
    "compare": ["mlp-2-eager", "mlp-1-eager", "resnet18-2-eager", "mlp-2-lazy"],
    "stored": ["mlp-2-inductor", "mlp-2-lazy"],
}
PLANTED = {"compare": 5, "stored": 10}


def sets_of(folder: Path, result: Result) -> list[list[float | None]]:
    sets = sorted(read_sets(folder, result.cell).values(), key=lambda each: (each.job, each.number))
    return [[each.usual_ms for each in taken.processes] for taken in sets]


def compared(folder: Path, setting: Setting, percent: int) -> Trial:
    start, define = time.monotonic(), {"variants": {"b": {"env": {"SLOWDOWN_PERCENT": percent}}}}
    (pair,) = timed_anew(folder, setting, f"compare-{percent}", compare="base,b", define=define).compared
    step, seconds = pair.readings["step_ms"], round(time.monotonic() - start)
    found = {"verdict": step.verdict, "fails": pair.fails, "ratio": step.ratio, "high": step.ratio_high}
    return found | {"seconds": seconds, "sets": sets_of(folder / f"{setting.name}-compare-{percent}", pair.b)}


def against_stored(folder: Path, setting: Setting, percent: int) -> Trial:
    """The last run of equal code is the stored run. The very first has one made for it."""
    stored, equal = folder / f"{setting.name}-stored", folder / f"{setting.name}-now-0"
    if not equal.exists():
        timed_anew(folder, setting, "now-0")
    shutil.rmtree(stored, ignore_errors=True)
    shutil.copytree(equal, stored)
    slowed = [{"when": {"backend": setting.backend}, "env": {"SLOWDOWN_PERCENT": percent}}] if percent else []
    # As a run that nobody had doubted: without the sets of a recheck.
    for path in stored.glob("rounds/*/*-*.json"):
        if json.loads(path.read_bytes())["number"] > PROCESSES:
            path.unlink()
    start = time.monotonic()
    diff = timed_anew(folder, setting, f"now-{percent}", variables=slowed, baseline=str(stored))
    (step,) = (each for each in diff.cells[0].differences if each.metric == "step_ms")
    found = {"verdict": step.verdict, "fails": diff.fails, "why": step.why}
    return found | {
        "seconds": round(time.monotonic() - start),
        "sets": sets_of(folder / f"{setting.name}-now-{percent}", diff.cells[0].result),
    }


def table_row(name: str, trials: list[Trial]) -> str:
    equal, slower = (
        [each for each in trials if bool(each["trial"][1]) == planted] for planted in (False, True)
    )
    of_equal, of_slower = (Counter(each["verdict"] for each in some) for some in (equal, slower))
    # Any metric that fails the run is an alarm, and so is an `improved`.
    alarms = sum(each["fails"] or each["verdict"] == "improved" for each in equal)
    counts = [f"{number} of {len(equal)}" for number in (alarms, of_equal["same"])]
    counts += [f"{of_slower[verdict]} of {len(slower)}" for verdict in ("regressed", "improved")]
    return (
        f"| {name} | {' | '.join(counts)} | {statistics.median(each['seconds'] for each in trials):.0f} s |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=list(SETTINGS))
    parser.add_argument("--trials", type=int, default=100, help="of equal code, and as many of slower code")
    parser.add_argument("--settings", nargs="+", help="which take turns in the trials")
    parser.add_argument(
        "--neighbour", action="store_true", help="beside a process that is busy half the time"
    )
    parser.add_argument("--folder", type=Path, default=Path("results/verdicts"))
    options = parser.parse_args()
    settings, planted = (
        list(map(Setting.named, options.settings or SETTINGS[options.kind])),
        PLANTED[options.kind],
    )
    wanted = [
        (settings[n % len(settings)], percent, n) for n in range(options.trials) for percent in (0, planted)
    ]
    log = options.folder.absolute() / f"{options.kind}{'-neighbour' if options.neighbour else ''}.jsonl"
    with neighbour(options.neighbour):
        trials = logged_trials(log, compared if options.kind == "compare" else against_stored, wanted)
    print(
        f"| setting | false verdicts | equals called `same` | {planted}% caught | `improved` | median time |"
    )
    print("|---|---|---|---|---|---|")
    for name in dict.fromkeys(each["trial"][0] for each in trials):
        print(table_row(name, [each for each in trials if each["trial"][0] == name]))
    print(table_row("all", trials))
