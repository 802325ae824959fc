"""Whether speed-ups repeat, and hold beside a busy neighbour. docs/speedups.md has the figures.

    ./run python benchmarks/speedups.py repeat --against ../older-checkout
    ./run python benchmarks/speedups.py neighbour

Finished runs stay in the folder, so a stopped benchmark goes on where it was.
"""

import argparse
import csv
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from verdicts import SETTINGS, neighbour, paired_cell, planned_run

from benchgrid.core.packaged import WORKFLOW
from benchgrid.launch import intervals

Row = dict[str, str]


def main_job(workflow: Path, folder: Path) -> tuple[float, list[Row]]:
    """From an empty folder. Returns its seconds and its results."""
    if not (seconds := folder / "seconds.txt").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        command = [
            sys.executable,
            "-m",
            "snakemake",
            "--snakefile",
            str(workflow / "Snakefile"),
            "--cores",
            "1",
        ]
        start = time.monotonic()
        subprocess.run([*command, "--config", "suite=torchbench"], cwd=folder, check=True)
        seconds.write_text(str(time.monotonic() - start))
    with open(folder / "results" / "torchbench" / "results.csv", newline="") as file:
        return float(seconds.read_text()), list(csv.DictReader(file))


def label(row: Row) -> tuple[str, str, str]:
    return row["model"], row["backend"], row["precision"]


def agreement(name: str, cells: dict[tuple[str, str, str], list[list[float]]]) -> str:
    """Each cell has a speed-up and the ends of its interval from each run."""
    spreads, covered, widths = [], [], []
    for estimates in cells.values():
        values = [value for value, _, _ in estimates]
        spreads.append(max(values) / min(values) - 1)
        covered += [low <= statistics.geometric_mean(values) <= high for _, low, high in estimates]
        widths += [math.sqrt(high / low) - 1 for _, low, high in estimates]
    within = [sum(spread <= limit for spread in spreads) for limit in (0.05, 0.10)]
    figures = [f"{n} of {len(cells)}" for n in within] + [f"{statistics.median(spreads):.0%}"]
    figures += [
        f"{max(spreads):.0%}",
        f"{sum(covered)} of {len(covered)}",
        f"±{statistics.median(widths):.0%}",
    ]
    return f"| {name} | {' | '.join(figures)} |"


def repeat(folder: Path, runs: int, against: Path | None) -> None:
    paired, unpaired, seconds, theirs = defaultdict(list), defaultdict(list), [], None
    for number in range(runs):
        took, rows = main_job(WORKFLOW, folder / f"main-{number}")
        seconds.append(took)
        if against and number == (runs - 1) // 2:
            theirs, _ = main_job(against.absolute(), folder / "against")
        step_ms = {label(row): float(row["step_ms"]) for row in rows}
        for row in (row for row in rows if row["backend"] != "eager" and row["speedup"]):
            paired[label(row)].append([float(row[f"speedup{end}"]) for end in ("", "_low", "_high")])
            eager_ms = step_ms[row["model"], "eager", row["precision"]]
            unpaired[label(row)].append(list(intervals.unpaired_ratio([eager_ms], [step_ms[label(row)]])))
    for cell, estimates in paired.items():
        print(*cell, *("{:.3f} ({:.2f} to {:.2f})".format(*each) for each in estimates), file=sys.stderr)
    print("| speed-ups | within 5% | within 10% | median spread | largest | covered | median width |")
    print("|---|---|---|---|---|---|---|")
    print(agreement("in turns", paired))
    for backends in (["inductor"], ["lazy", "openxla"]):
        print(agreement(f"… {' and '.join(backends)}", {k: v for k, v in paired.items() if k[1] in backends}))
    print(agreement("the same runs' `step_ms`, divided", unpaired))
    print(f"The runs took {', '.join(f'{each:.0f}' for each in seconds)} s.")
    if theirs:
        print(f"{against} took {theirs:.0f} s: ours is {statistics.fmean(seconds) / theirs:.2f} times that.")


def beside_a_neighbour(folder: Path, cells: int) -> None:
    print(
        "| setting | withheld | furthest from 1 | leads claimed | turns taken again |\n|---|---|---|---|---|"
    )
    # torch.compile's backend `eager` would not do: its guards and graph really change the time.
    twin = {"variants": "twin,base", "define": {"variants": {"twin": {"env": {"SLOWDOWN_PERCENT": 0}}}}}
    for setting in (each for each in SETTINGS if each.backend == "eager" and not each.busy):
        run = planned_run(folder, setting, **twin)
        with neighbour(True):
            pairings = [paired_cell(run, number).pairing for number in range(cells)]
        with open(folder / "neighbour.jsonl", "a") as log:
            print(json.dumps([setting.name, [each and vars(each) for each in pairings]]), file=log)
        speedups = [each.speedup for each in pairings if each and each.speedup]
        furthest = max((abs(value - 1) for value, _, _ in speedups), default=0)
        leads = sum(not low <= 1 <= high for _, low, high in speedups)
        retaken = statistics.median(each.retaken for each in pairings if each)
        print(
            f"| {setting.name} | {cells - len(speedups)}/{cells} | {furthest:.1%} | {leads} | {retaken:.0f} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["repeat", "neighbour"])
    parser.add_argument("--folder", type=Path, default=Path("results/speedups"))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--against", type=Path, help="a checkout whose main job is timed between ours")
    parser.add_argument("--cells", type=int, default=8, help="for each setting, beside the neighbour")
    options = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)  # each checkout must run its own code
    if options.kind == "repeat":
        repeat(options.folder.absolute(), options.runs, options.against)
    else:
        beside_a_neighbour(options.folder, options.cells)
