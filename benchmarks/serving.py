"""Whether the rates under load hold, and whether `tune` finds the best. See docs/validation.md.

./run python benchmarks/serving.py ship cross-encoder/ms-marco-MiniLM-L6-v2 --pairs
./run python benchmarks/serving.py theory
./run python benchmarks/serving.py search --tries 10
"""

import argparse
import csv
import json
import math
import shutil
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from queueing import highest_load, late_with_exponential_service, late_with_fixed_service
from sample_traffic import write_traffic

HERE = Path(__file__).absolute().parent
MODELS = HERE / "served_models.py"
DEPLOYMENT = ("backend", "precision", "threads", "replicas", "max_batch")
Row = dict[str, str]


def benchgrid(folder: Path, *words: object) -> float:
    """Returns its seconds."""
    start = time.monotonic()
    subprocess.run(["benchgrid", *map(str, words)], cwd=folder, check=True, stdout=sys.stderr)
    return time.monotonic() - start


def rows(folder: Path, name: str) -> list[Row]:
    with open(folder / "results" / "mine" / name, newline="") as file:
        return list(csv.DictReader(file))


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def project(folder: Path, factory: str, lengths: Counter[int], **config: Any) -> Path:
    entry = {"factory": f"{MODELS}:{factory}", "traffic": "lengths.csv"}
    (emptied(folder) / "suite.yaml").write_text(json.dumps({"name": "mine", "models": {factory: entry}}))
    (folder / "lengths.csv").write_text("".join(f"{length},{n}\n" for length, n in lengths.items()))
    (folder / "benchgrid.yaml").write_text(json.dumps({"suite": "suite.yaml", "plots": False, **config}))
    return folder


def ship(folder: Path, model: str, in_pairs: bool, limit_ms: float, seconds: float) -> None:
    """From an empty folder. The client's requests are another sample of the same kind."""
    write_traffic(emptied(folder) / "requests.txt", in_pairs)
    took = benchgrid(folder, "init", model, "--traffic", "requests.txt")
    took += benchgrid(folder, "tune", "--config", f"limits={{latency_ms: {limit_ms}, quality: 0.99}}")
    (advice,) = rows(folder, "deploy.csv")
    print(
        f"{took:.0f} s:", *(f"{name}={advice[name]}" for name in (*DEPLOYMENT, "variant", "requests_per_s"))
    )
    write_traffic(folder / "others.txt", in_pairs, seed=1)
    for share in (0.9, 1.3):
        words = [
            *folder.glob("results/mine/ship/*"),
            folder / "others.txt",
            share * float(advice["requests_per_s"]),
        ]
        printed = subprocess.check_output(
            [sys.executable, HERE / "load_client.py", *map(str, [*words, seconds])]
        )
        median_ms, p99_ms = map(float, printed.split())
        print(
            f"At {share:.0%}: median {median_ms:.0f} ms, p99 {p99_ms:.0f} ms, against {limit_ms:g}.",
            flush=True,
        )


def theory(folder: Path) -> None:
    """Real processes, whose model takes 50 ms, or as long on average.

    A request's service also holds the hand-over between processes, which requests that are sent singly show.
    """
    exponential = Counter(math.ceil(-500 * math.log(1 - (part + 0.5) / 2000)) for part in range(2000))
    queues = {
        "M/D/1": (Counter({500: 1}), 1, 250, late_with_fixed_service),
        "M/M/2": (exponential, 2, 500, partial(late_with_exponential_service, replicas=2)),
    }
    print("| queue | found | over theory | hand-over | over theory with it |\n|---|---|---|---|---|")
    for name, (lengths, replicas, limit_ms, late) in queues.items():
        config = {"serving": {"threads": 1, "replicas": replicas}, "limits": {"latency_ms": limit_ms}}
        own = project(
            folder, "waits", lengths, backends="eager", precisions="fp32", budget=1, threads=1, **config
        )
        benchgrid(own, "run")
        (served,), shortest = rows(own, "serving.csv"), rows(own, "latency_by_length.csv")[0]
        added_ms = float(shortest["median_ms"]) - (int(shortest["shortest"]) + int(shortest["longest"])) / 20
        rate, low, high = (float(served[f"requests_per_s{end}"]) for end in ("", "_low", "_high"))
        bare, whole = (
            rate / (1000 / ms * replicas * highest_load(partial(late, limit=limit_ms / ms)))
            for ms in (50, 50 + added_ms)
        )
        found = f"{rate:.1f} ({low:.1f} to {high:.1f})"
        print(f"| {name} | {found} | {bare:.3f} | {added_ms:.1f} ms | {whole:.3f} |", flush=True)


def search(folder: Path, tries: int) -> None:
    """Each try starts from an empty folder. Its winner is rated by the run that measured the whole space."""
    lengths = Counter({8: 20, 16: 30, 32: 25, 64: 15, 128: 8, 256: 2})
    space = {"backends": "eager,onnxruntime,openvino", "precisions": "fp32,int8", "variants": "base"}
    skip = [{"backend": "openvino", "precision": "int8", "reason": "it runs in fp32"}]
    layouts = {"threads": [1, 2], "max_batch": [1, 4], "wait_ms": 0}
    config = {**space, "skip": skip, "serving": layouts, "limits": {"latency_ms": 60}}
    if not (seconds := folder / "whole" / "seconds.txt").exists():
        whole = project(folder / "whole", "encoder", lengths, **config, load_budget=15)
        seconds.write_text(str(benchgrid(whole, "run", "--cores", 2)))
    whole_s = float(seconds.read_text())
    rates = {
        tuple(map(row.get, DEPLOYMENT)): float(row["requests_per_s"] or 0)
        for row in rows(folder / "whole", "serving.csv")
    }
    print(f"All {len(rates)} deployments took {whole_s:.0f} s.\n| try | winner | of the best | of the time |")
    for number in range(tries):
        own = project(folder / f"try-{number}", "encoder", lengths, **config)
        took = benchgrid(own, "tune", "--budget", round(whole_s / 3))
        winner = tuple(map(rows(own, "deploy.csv")[0].get, DEPLOYMENT))
        share = rates.get(winner, math.nan) / max(rates.values())
        print(
            f"| {number + 1} | {' '.join(map(str, winner))} | {share:.0%} | {took / whole_s:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["ship", "theory", "search"])
    parser.add_argument("model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--pairs", action="store_true", help="the model reads pairs of texts")
    parser.add_argument("--limit", type=float, default=150, help="of the p99, in milliseconds")
    parser.add_argument("--seconds", type=float, default=60, help="of the client's load at each rate")
    parser.add_argument("--tries", type=int, default=10)
    parser.add_argument("--folder", type=Path, default=Path("results/serving"))
    options = parser.parse_args()
    own_folder = options.folder.absolute() / options.kind
    if options.kind == "ship":
        ship(own_folder, options.model, options.pairs, options.limit, options.seconds)
    elif options.kind == "theory":
        theory(own_folder)
    else:
        search(own_folder, options.tries)
