"""Whether a signal at any moment loses a row or measures a cell twice.

./run python benchmarks/interruptions.py
"""

import argparse
import csv
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

MODELS = (
    "import torch\n\ndef linear(batch_size):\n    return torch.nn.Linear(8, 8), torch.ones(batch_size, 8)\n"
)
CONFIG = {
    "suite": "suite.yaml",
    "backends": "eager",
    "precisions": "fp32",
    "device": "cpu",
    "measure": "counts",
}
SWEEP = ["benchgrid", "run"]
COMMANDS = {
    "sweep": (SWEEP, "results/mine/results.csv"),
    "update": ([*SWEEP, "update_baseline", "--config", "baseline=expected.csv"], "expected.csv"),
    "merge": (["benchgrid", "merge", "shards", "--to", "merged"], "merged/results.csv"),
}
STEADY = (
    "model",
    "backend",
    "precision",
    "status",
    "accuracy",
    "graph_breaks",
    "dtype_seen",
    "flops_per_step",
)


def prepare(folder: Path) -> None:
    models = {name: {"factory": "models.py:linear"} for name in "abc"}
    (folder / "models.py").write_text(MODELS)
    (folder / "suite.yaml").write_text(json.dumps({"name": "mine", "models": models}))
    (folder / "benchgrid.yaml").write_text(json.dumps({**CONFIG, "plots": False}))
    for shard in (1, 2):
        words = ["--config", "results=shards", f"run=s{shard}", f"shard={shard}/2"]
        subprocess.run([*SWEEP, *words], cwd=folder, check=True, capture_output=True)


def rows_of(table: Path) -> list[list[str | None]]:
    with open(table, newline="") as file:
        return [list(map(row.get, STEADY)) for row in csv.DictReader(file)]


def records_in(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.glob("results/mine/cells/*/*/*.r1.json")}


def faults_after(folder: Path, kind: str, number: int, seconds: float, right: object) -> list[str]:
    command, table = COMMANDS[kind]
    with (
        tempfile.TemporaryFile() as said,
        subprocess.Popen(command, cwd=folder, stdout=said, stderr=said, start_new_session=True) as first,
    ):
        time.sleep(seconds)
        with suppress(ProcessLookupError):
            os.killpg(first.pid, number)
        first.wait()
        said.seek(0)
        printed = said.read().decode(errors="replace")
        faults = [f"a traceback:\n{printed}"] * ("Traceback" in printed)
    finished = records_in(folder)
    if subprocess.run(command, cwd=folder, capture_output=True).returncode:
        return [*faults, "the next call failed"]
    faults += ["other rows"] * (rows_of(folder / table) != right)
    return faults + ["a cell was measured twice"] * (not finished.items() <= records_in(folder).items())


def main(moments: int, seed: int) -> None:
    draw, undisturbed = random.Random(seed), {}
    with tempfile.TemporaryDirectory() as scratch:
        (start := Path(scratch, "start")).mkdir()
        prepare(start)
        for kind, (command, table) in COMMANDS.items():
            folder, began = shutil.copytree(start, Path(scratch, kind)), time.monotonic()
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            undisturbed[kind] = time.monotonic() - began, rows_of(folder / table)
        trials = itertools.cycle(itertools.product((signal.SIGKILL, signal.SIGTERM, signal.SIGINT), COMMANDS))
        clean = 0
        for index, (number, kind) in enumerate(itertools.islice(trials, moments)):
            (duration, right), folder = undisturbed[kind], shutil.copytree(start, Path(scratch, str(index)))
            faults = faults_after(folder, kind, number, seconds := draw.uniform(0, duration), right)
            print(
                f"{kind}, {number.name} at {seconds:.1f} s: {', '.join(faults) or 'nothing lost'}", flush=True
            )
            clean += not faults
    print(f"{clean} of {moments} ended as an undisturbed run does.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--moments", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    main(options.moments, options.seed)
