"""Whether speed-ups repeat, and equal code reads as equal. See docs/validation.md.

    ./run python benchmarks/speedups.py repeat --against ../older-checkout
    ./run python benchmarks/speedups.py equal
    ./run python benchmarks/speedups.py fixed

Finished runs stay in the folder, so a stopped benchmark goes on where it was.
"""

import argparse
import csv
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from trials import BATCH_SIZES, MODELS, Setting, Trial, logged_trials, neighbour, timed_anew

from benchgrid.core.packaged import WORKFLOW
from benchgrid.launch.environment import KEEP_HEAP

Row = dict[str, str]
BACKENDS = ["eager", "inductor", "lazy", "openxla"]
# As a user would time a model by hand, for so many seconds.
PLAIN_LOOP = """
import os, runpy, statistics, sys, time, torch
models, name, batch_size, threads = sys.argv[1:]
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-int(threads):])
module, batch = runpy.run_path(models)[name](int(batch_size))
torch.set_grad_enabled(False), module.eval()
times, end = [], time.perf_counter() + 4
while (start := time.perf_counter()) < end:
    module(batch)
    times.append(time.perf_counter() - start)
print(1000 * statistics.median(times))
"""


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
    figures = [f"{n} of {len(cells)}" for n in within] + [f"{statistics.median(spreads):.1%}"]
    figures += [
        f"{max(spreads):.1%}",
        f"{sum(covered)} of {len(covered)}",
        f"±{statistics.median(widths):.1%}",
    ]
    return f"| {name} | {' | '.join(figures)} |"


def disagreement(rows: list[Row]) -> float:
    """The most by which a speed-up differs from the ratio of the two times beside it."""
    step_ms = {label(row): float(row["step_ms"]) for row in rows}
    return max(
        abs(step_ms[row["model"], "eager", precision] / step_ms[label(row)] / float(row[column]) - 1)
        for row in rows
        for column, precision in (("speedup", row["precision"]), ("speedup_fp32", "fp32"))
        if row[column]
    )


def repeat(folder: Path, runs: int, against: Path | None) -> None:
    speedups, steps, seconds, apart, theirs = defaultdict(list), defaultdict(list), [], [], None
    for number in range(runs):
        took, rows = main_job(WORKFLOW, folder / f"main-{number}")
        seconds.append(took)
        apart.append(disagreement(rows))
        if against and number == (runs - 1) // 2:
            theirs, _ = main_job(against.absolute(), folder / "against")
        for row in rows:
            for column, found in (("speedup", speedups), ("step_ms", steps)):
                if row[f"{column}_low"] != row[f"{column}_high"]:
                    found[label(row)].append([float(row[f"{column}{end}"]) for end in ("", "_low", "_high")])
    for cell, estimates in speedups.items():
        print(*cell, *("{:.3f} ({:.2f} to {:.2f})".format(*each) for each in estimates), file=sys.stderr)
    print("| figure | within 5% | within 10% | median spread | largest | covered | median width |")
    print("|---|---|---|---|---|---|---|")
    print(agreement("speed-ups", speedups))
    for backends in (["inductor"], ["lazy", "openxla"]):
        print(
            agreement(f"… {' and '.join(backends)}", {k: v for k, v in speedups.items() if k[1] in backends})
        )
    print(agreement("`step_ms`", steps))
    print(f"A speed-up and the ratio of its two times differ by {max(apart):.2%} at most.")
    print(f"The runs took {', '.join(f'{each:.0f}' for each in seconds)} s.")
    if theirs:
        print(f"{against} took {theirs:.0f} s: ours is {statistics.fmean(seconds) / theirs:.2f} times that.")


def plain_loop_ms(setting: Setting) -> float:
    words = [MODELS, setting.model, BATCH_SIZES[setting.model], setting.threads]
    variables = {**os.environ, **KEEP_HEAP, "OMP_NUM_THREADS": str(setting.threads)}
    return float(subprocess.check_output([sys.executable, "-c", PLAIN_LOOP, *map(str, words)], env=variables))


def equal_code(folder: Path, setting: Setting, percent: int) -> Trial:
    # torch.compile's backend `eager` would not do: its guards and graph really change the time.
    define = {"variants": {"twin": {"env": {"SLOWDOWN_PERCENT": percent}}}}
    base, twin = (
        each.result.row
        for each in timed_anew(folder, setting, "equal", variants="base,twin", define=define).cells
    )
    speedup = [twin[f"speedup_fp32{end}"] for end in ("", "_low", "_high")]
    return {"speedup": speedup, "step_ms": base["step_ms"], "plain_ms": plain_loop_ms(setting)}


def equal(folder: Path, runs: int, busy: bool) -> None:
    """The host may change between a run and its plain loop, so only the median of their ratios tells."""
    settings = [Setting(model, threads) for model in BATCH_SIZES for threads in (1, 2)]
    wanted = [(setting, 0, number) for number in range(runs) for setting in settings]
    with neighbour(busy):
        trials = logged_trials(
            folder / ("equal-neighbour.jsonl" if busy else "equal.jsonl"), equal_code, wanted
        )
    print(
        "| setting | step | within 3% of 1 | furthest | leads claimed | withheld | step over a plain loop's |"
    )
    print("|---|---|---|---|---|---|---|")
    for setting in settings:
        own = [each for each in trials if each["trial"][0] == setting.name]
        speedups = [each["speedup"] for each in own if each["speedup"][0]]
        offsets = [abs(value - 1) for value, _, _ in speedups]
        figures = [
            f"{statistics.median(each['step_ms'] for each in own):.3g} ms",
            f"{sum(each <= 0.03 for each in offsets)} of {len(offsets)}",
            f"{max(offsets, default=0):.1%}",
            sum(not low <= 1 <= high for _, low, high in speedups),
            len(own) - len(speedups),
            f"{statistics.median(each['step_ms'] / each['plain_ms'] for each in own):.2f}",
        ]
        print(f"| {setting.name} | {' | '.join(map(str, figures))} |")


def against_fixed_inputs(folder: Path, models: list[str]) -> None:
    """Each cell takes turns with a twin whose inputs stay as they are, and whose answers are not read."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {"backends": BACKENDS, "variants": "base,fixed", "budget": 10}
    config["define"] = {"variants": {"fixed": {"env": {"FIXED_INPUTS": 1}}}}
    print(f"| model | eager's step | {' | '.join(BACKENDS[1:])} |\n|---|---|---|---|---|")
    for model in models:
        cells = timed_anew(folder, Setting(model, 2), "fixed", **config).cells
        ms = {(each.result.cell.backend, each.result.cell.variant): each.result.row.step_ms for each in cells}
        eager, *others = (ms[backend, "base"] / ms[backend, "fixed"] for backend in BACKENDS)
        moves = [
            f"{eager - 1:+.1%} of {ms['eager', 'fixed']:.3g} ms",
            *(f"{eager / each - 1:+.1%}" for each in others),
        ]
        print(f"| {model} | {' | '.join(moves)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["repeat", "equal", "fixed"])
    parser.add_argument("--folder", type=Path, default=Path("results/speedups"))
    parser.add_argument("--models", nargs="+", default=list(BATCH_SIZES), help="for fixed")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--against", type=Path, help="a checkout whose main job is timed between ours")
    parser.add_argument(
        "--neighbour", action="store_true", help="beside a process that is busy half the time"
    )
    options = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)  # each checkout must run its own code
    if options.kind == "repeat":
        repeat(options.folder.absolute(), options.runs, options.against)
    elif options.kind == "fixed":
        against_fixed_inputs(options.folder.absolute(), options.models)
    else:
        equal(options.folder.absolute(), options.runs, options.neighbour)
