"""Do step times under --cores N agree with a serial run's? See docs/validation.md.

    ./run python benchmarks/side_by_side.py --cores 2
    ./run python benchmarks/side_by_side.py --cores 8 --rounds 1 suite=torchbench cells_per_device=8

Words of the form KEY=VALUE are benchgrid's config. Without any, the grid is an MLP in eager at three sizes.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import benchgrid
from benchgrid.core.stats import Estimate
from benchgrid.timing.intervals import ratio, typical

MLP = {"factory": f"{Path(__file__).resolve().with_name('paced_models.py')}:mlp"}
USUAL = ["suite=mlp.yaml", "backends=eager", "precisions=fp32", "batch_sizes=1,32,512", "replicates=3"]


def sweep(folder: Path, name: str, cores: int, config: list[str]) -> tuple[float, dict[str, list[float]]]:
    """Its seconds, and the step time of each process of each cell."""
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", benchgrid.snakefile()]
    own = [f"run={name}", "baseline=none", "plots=false"]
    start = time.perf_counter()
    done = subprocess.run(
        [*snakemake, f"--cores={cores}", "--config", *config, *own],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    seconds, steps_ms = time.perf_counter() - start, defaultdict(list)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    for path in sorted((folder / "results" / name).glob("cells/*/*/*.json")):
        samples = json.loads(path.read_bytes())["samples_ms"]
        steps_ms[" ".join(path.parts[-3:-1])].append(statistics.median(samples))
    return seconds, steps_ms


def shown(estimate: Estimate) -> str:
    return f"{estimate.value:.3f}" + (f" ({estimate.low:.3f} to {estimate.high:.3f})" if estimate.low else "")


def main(folder: Path, cores: int, rounds: int, config: list[str]) -> None:
    (folder / "mlp.yaml").write_text(json.dumps({"name": "mlp", "models": {"mlp": MLP}}))
    steps_ms: dict[int, dict[str, list[float]]] = {1: defaultdict(list), cores: defaultdict(list)}
    for index in range(rounds):
        for count in (cores, 1)[:: (-1) ** index]:  # in turns, so that the host's drift falls on both
            seconds, taken = sweep(folder, f"round-{index}-cores-{count}", count, config)
            print(f"--cores {count}: {seconds:.1f} s", flush=True)
            for cell, values in taken.items():
                steps_ms[count][cell] += values
    ratios = {cell: ratio(steps_ms[cores][cell], serial) for cell, serial in steps_ms[1].items()}
    for cell, estimate in ratios.items():
        print(f"{cell}: {typical(steps_ms[1][cell]).value:.3g} ms alone, and side by side {shown(estimate)}")
    print(f"all cells: {shown(typical([estimate.value for estimate in ratios.values()]))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("config", nargs="*", default=USUAL)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--folder", type=Path, help="an empty one in which to keep the runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.folder or Path(scratch), given.cores, given.rounds, given.config)
