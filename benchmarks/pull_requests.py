"""How often the check of a pull request is right, and how long it takes. See docs/validation.md.

    ./run python benchmarks/pull_requests.py --trials 20

Each trial is a commit on a new branch of a real repository, checked by the real command from nothing.
Trials are logged, so a stopped benchmark goes on.
"""

import argparse
import csv
import json
import shutil
import statistics
import subprocess
import time
from pathlib import Path

CONFIG = {"suite": "suite.yaml", "backends": "eager", "precisions": "fp32", "plots": False}
MODELS = """import torch
from layers import Stack


def stack(batch_size):
    return Stack(), torch.randn(batch_size, 256)
"""
LAYERS = """import torch
import torch.nn.functional as F


class Stack(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(256, 256) for _ in range(10))

    def forward(self, x):
        # EDIT
        for layer in self.layers:
            x = x + F.gelu(layer(x))
        return x
"""
# An eleventh layer's work, whose result is dropped.
SLOWER = "x + F.gelu(self.layers[5](x))"
OTHER_ANSWERS = [
    ("F.gelu(layer(x))", "F.silu(layer(x))"),
    ("F.gelu(layer(x))", "F.gelu(layer(x), approximate='tanh')"),
    ("return x", "return x * 1.0001"),
    ("# EDIT", "x = x.clamp(-20, 20)"),
    ("in self.layers:", "in [*self.layers[1:], self.layers[0]]:"),
]
# For each kind of pull request, the metric that must fail it.
GATED = {"comments": None, "slower": "step_ms", "answers": "answers"}


def git(folder: Path, *words: str) -> None:
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def make_repository(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    files = {"models.py": MODELS, "layers.py": LAYERS, "benchgrid.yaml": json.dumps(CONFIG)}
    files["suite.yaml"] = "{name: mine, models: {stack: {factory: 'models.py:stack', batch_size: 64}}}"
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message=first")


def edit_for(kind: str, number: int) -> tuple[str, str]:
    if kind == "answers":
        return OTHER_ANSWERS[number % len(OTHER_ANSWERS)]
    return "# EDIT", f"{SLOWER if kind == 'slower' else ''}# pull request {number}"


def checked(folder: Path, kind: str, number: int) -> dict[str, object]:
    git(folder, "switch", "--force-create", "change", "main")
    (folder / "layers.py").write_text(LAYERS.replace(*edit_for(kind, number)))
    git(folder, "commit", "--all", "--message=change")
    shutil.rmtree(folder / "results", ignore_errors=True)
    start, command = time.monotonic(), ["benchgrid", "run", "--config", "compare=git:main,current"]
    fails = bool(subprocess.run(command, cwd=folder, capture_output=True).returncode)
    seconds = round(time.monotonic() - start, 1)
    with open(folder / "results/mine/compare.csv", newline="") as file:
        rows = {row["metric"]: row for row in csv.DictReader(file)}
    found = {metric: row["verdict"] for metric, row in rows.items() if metric in ("step_ms", "answers")}
    interval = [rows["step_ms"][name] for name in ("ratio", "ratio_low", "ratio_high")]
    return {"kind": kind, "number": number, "fails": fails, "seconds": seconds, "ratio": interval, **found}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=20, help="of comments, and as many of slower code")
    parser.add_argument("--kinds", nargs="+", choices=GATED, default=list(GATED))
    parser.add_argument("--folder", type=Path, default=Path("results/pull-requests"))
    options = parser.parse_args()
    make_repository(repository := options.folder.absolute() / "repository")
    (log := options.folder / "trials.jsonl").touch()
    trials = list(map(json.loads, log.read_text().splitlines()))
    wanted = [(kind, n) for n in range(options.trials) for kind in options.kinds]
    for kind, number in wanted:
        is_done = any((each["kind"], each["number"]) == (kind, number) for each in trials)
        if not is_done and (kind != "answers" or number < len(OTHER_ANSWERS)):
            trials.append(checked(repository, kind, number))
            print(trials[-1], flush=True)
            log.write_text("".join(json.dumps(each) + "\n" for each in trials))
    print("| pull request | judged rightly | median time | longest |\n|---|---|---|---|")
    for kind in dict.fromkeys(each["kind"] for each in trials):
        own, metric = [each for each in trials if each["kind"] == kind], GATED[kind]
        right = sum(
            each["fails"] and each[metric] == "regressed" if metric else not each["fails"] for each in own
        )
        seconds = [each["seconds"] for each in own]
        print(
            f"| {kind} | {right} of {len(own)} | {statistics.median(seconds):.0f} s | {max(seconds):.0f} s |"
        )
