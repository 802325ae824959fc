"""Times a grid through benchgrid, a peer and the floor, each from cold caches. See docs/validation.md.

    ./run python benchmarks/speed.py small --checkout ../benchmark --peer-folder .. \\
        --peer "python xla/benchmarks/experiment_runner.py"

The peer takes the flags of pytorch/xla's runner. It starts in --peer-folder, where that runner must find
TorchBench as benchmark/ and PyTorch's benchmarks/dynamo/torchbench.yaml. Stop all other work first.
"""

import argparse
import itertools
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import benchgrid
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.record import Record
from benchgrid.core.record_file import read_record

BACKENDS = ("eager", "inductor", "lazy", "openxla")
# The peer offers no choice of precision on a CPU.
PRECISIONS = {"eval": "bf16", "train": "fp32"}
PEER_STEPS = 10
# Some steps take seconds, where our default budget would give fewer samples than the peer takes.
THE_PEERS_STEPS = {"steps": PEER_STEPS, "budget": 600}
OF_TIMED_PROCESSES = ("being timed", "starting again")
# A compiler's wrong answer fails our run, which has then done all of its work.
WRONG_ANSWER = re.compile(r"^Failed: .*\d inaccurate", re.MULTILINE)
Key = tuple[str, str, str]


class Grid(NamedTuple):
    models: list[str]
    modes: list[str]
    batch_size: int

    @property
    def cells(self) -> list[Key]:
        return list(itertools.product(self.models, self.modes, BACKENDS))


GRIDS = {
    "small": Grid(["lennard_jones", "phlippe_resnet"], ["eval"], 4),
    "large": Grid(["dcgan", "functorch_dp_cifar10", "nvidia_deeprecommender"], ["eval", "train"], 4),
}


def optimizer_of(model: str) -> str:
    """The peer's choice."""
    return "SGD" if model == "dcgan" else "Adam"


def suite_with_the_peers_step(grid: Grid, checkout: Path) -> dict[str, Any]:
    source = Path(__file__).resolve().with_name("torchbench_modules.py")
    models = {
        name: {
            "factory": f"{source}:module_of",
            "args": {"name": name, "checkout": str(checkout)},
            "loss": f"{source}:mean",
            "optimizer": {"name": optimizer_of(name), "lr": 0.01},
        }
        for name in grid.models
    }
    return {"name": "peer", "models": models}


def busy_seconds() -> float:
    """Of all cores. The children's usage would miss compile workers that nobody waits for.

    The launcher's function of this name also counts what a hypervisor took, which is not the floor's work.
    """
    times = psutil.cpu_times()
    return times.user + times.system


class Contender:
    """Has a temporary folder of its own, where all caches and host-wide facts lie: so it starts cold."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.seconds = folder, 0.0
        (folder / "tmp").mkdir(parents=True)

    def run(
        self,
        command: list[Any],
        cwd: Path | None = None,
        excused: re.Pattern[str] | None = None,
        **variables: str,
    ) -> str:
        env = {**os.environ, "TMPDIR": str(self.folder / "tmp"), **variables}
        start = time.perf_counter()
        done = subprocess.run(
            list(map(str, command)), cwd=cwd or self.folder, env=env, capture_output=True, text=True
        )
        self.seconds += time.perf_counter() - start
        if done.returncode and not (excused and excused.search(done.stdout + done.stderr)):
            sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout[-1000:]}{done.stderr[-3000:]}")
        return done.stdout


class Floor(Contender):
    def measure(self, grid: Grid, checkout: Path) -> None:
        script, self.cells = Path(__file__).resolve().with_name("floor.py"), {}
        busy_before = busy_seconds()
        for model, mode, backend in grid.cells:
            cell = [model, mode, backend, PRECISIONS[mode], grid.batch_size, PEER_STEPS, optimizer_of(model)]
            before = self.seconds
            said = self.run([sys.executable, script, checkout, *cell], PJRT_DEVICE="CPU").splitlines()
            self.cells[model, mode, backend] = {**json.loads(said[-1]), "seconds": self.seconds - before}
        self.busy_cores = (busy_seconds() - busy_before) / self.seconds
        (self.folder / "cells.json").write_text(json.dumps(list(self.cells.items())))

    def step_ms(self, key: Key) -> float:
        return self.cells[key]["step_ms"]


class Peer(Contender):
    def measure(self, grid: Grid, command: str, folder: Path) -> None:
        flags = ["--suite-name=torchbench", "--accelerator=cpu", "--xla=None", "--xla=PJRT"]
        flags += ["--dynamo=None", "--dynamo=inductor", "--dynamo=openxla", f"--batch-size={grid.batch_size}"]
        flags += [f"--repeat={PEER_STEPS}", "--iterations-per-run=1", "--no-skip"]
        flags += [
            *(f"--filter=^{model}$" for model in grid.models),
            *(f"--test={mode}" for mode in grid.modes),
        ]
        self.passes = {}
        for name, more in (("timing", []), ("verify", ["--verify"])):
            before, output = self.seconds, self.folder / name
            self.run([*shlex.split(command), *flags, *more, f"--output-dirname={output}"], folder)
            rows = list(map(json.loads, (output / "results.jsonl").read_text().splitlines()))
            sound = sum("error" not in row["metrics"] for row in rows)
            self.passes[name] = (
                f"{self.seconds - before:.0f} s, {sound} of {len(grid.cells)} cells without error"
            )


class Ours(Contender):
    def call(self, grid: Grid, checkout: Path, cores: int, **config: Any) -> None:
        others = [
            {"mode": mode, "precision": p}
            for mode, own in PRECISIONS.items()
            for p in {"fp32", "bf16"} - {own}
        ]
        source = {"torchbench_dir": str(checkout)}
        if "train" in grid.modes:
            source = {"suite": "suite.yaml"}
            (self.folder / "suite.yaml").write_text(json.dumps(suite_with_the_peers_step(grid, checkout)))
        settings = {
            **{**source, "models": grid.models, "modes": grid.modes, "device": "cpu"},
            **{"batch_sizes": grid.batch_size, "precisions": [PRECISIONS[mode] for mode in grid.modes]},
            **{"skip": [{**rule, "reason": "not in the grid"} for rule in others], "baseline": "none"},
        }
        (self.folder / "grid.yaml").write_text(json.dumps({**settings, "run": "grid", **config}))
        snakemake = [sys.executable, "-m", "snakemake", "--snakefile", WORKFLOW / "Snakefile"]
        self.run([*snakemake, "--cores", cores, "--configfile", "grid.yaml"], excused=WRONG_ANSWER)

    def measure(self, grid: Grid, checkout: Path, cores: int, config: dict[str, Any]) -> None:
        self.call(grid, checkout, cores, **config)
        whole, root = self.seconds, self.folder / "results" / "grid"
        self.records, self.rows = records_in(root), rows_in(root)
        if unfinished := [
            key for key in grid.cells if self.records.get(key, Record("missing")).status != "ok"
        ]:
            sys.exit(f"{unfinished} did not finish; with --folder, their logs stay in {root}")
        self.references_s = seconds_in(root.glob("references/*/*/reference.log"))
        # With nothing to measure and the plots to draw, a call costs what every call does.
        (root / "results.csv").unlink()
        self.call(grid, checkout, cores, **config)
        self.seconds, self.fixed_s = whole, self.seconds - whole

    def step_ms(self, key: Key) -> float:
        return statistics.median(self.records[key].samples_ms)

    def where_the_seconds_go(self) -> Iterator[str]:
        """With one job. Only timed processes overlap, while they start and check their answers."""
        phases: Counter[str] = Counter()
        for record in self.records.values():
            phases.update(record.launch.phases_s)
        rounds_s, restarts_s = map(phases.pop, OF_TIMED_PROCESSES)
        parts = {f"checked processes, {phase}": seconds for phase, seconds in phases.items()}
        parts |= {"references": self.references_s, "rounds": rounds_s}
        parts["once a call: planning, tables, plots"] = self.fixed_s
        rest = f"Snakemake's jobs, and timed processes outside their rounds ({restarts_s:.0f} s side by side)"
        parts[rest] = self.seconds - sum(parts.values())
        return (f"  {part}: {seconds:.1f} s" for part, seconds in parts.items())


def seconds_in(logs: Iterator[Path]) -> float:
    text = "".join(path.read_text() for path in logs)
    return sum(map(float, re.findall(r"^benchgrid: took ([\d.]+) s", text, re.MULTILINE)))


def key_of(cell: dict[str, Any]) -> Key:
    return cell["model"], cell["mode"], cell["backend"]


def records_in(root: Path) -> dict[Key, Record]:
    records = filter(None, map(read_record, root.glob("cells/*/*/*.r1.json")))
    return {key_of(record.origin.cell._asdict()): record for record in records if record.origin.cell}


def rows_in(root: Path) -> dict[Key, dict[str, Any]]:
    rows = benchgrid.load(root).query("status != 'skipped'").fillna({"compile_s": 0, "notes": ""})
    return {key_of(row): row for row in rows.to_dict("records")}


def span(ratios: list[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def cold_and_warm(ours: Ours, grid: Grid, checkout: Path) -> Iterator[str]:
    """Each compiler's first cell of the cold run, against the same cell on the host that is warm by now."""
    first = {"models": grid.models[:1], "modes": grid.modes[:1], "backends": BACKENDS[1:]}
    ours.call(grid, checkout, 1, run="warm", **first, **THE_PEERS_STEPS)
    for key, row in rows_in(ours.folder / "results" / "warm").items():
        cold, warm = (each["compile_s"] for each in (ours.rows[key], row))
        yield f"{key[2]} {cold:.2f} s and {warm:.2f} s"


def cost_inside_a_step_us() -> float:
    """Our timed step around a module that does nothing, less a bare loop's around the same module."""
    import torch

    from benchgrid.core.precisions import PRECISIONS as ROWS
    from benchgrid.core.spec import Spec
    from benchgrid.worker.devices import Device
    from benchgrid.worker.models.built import Built
    from benchgrid.worker.timing.steps import Preparing, time_steps
    from benchgrid.worker.workloads.choice import workload_for

    record = next(record for record in Path().glob("*/*/results/grid/cells/*/eval-*/*.r1.json"))
    spec, module, batch = (
        Spec.from_json(json.loads(record.read_bytes())["spec"]),
        torch.nn.Identity(),
        torch.ones(1),
    )
    ours, bare = workload_for(spec, Built(module, batch), ROWS["fp32"], Device()).step, []
    for _ in range(100_000):
        start = time.perf_counter_ns()
        module(batch)
        bare.append((time.perf_counter_ns() - start) / 1e6)
    return 1000 * (statistics.median(time_steps(ours, len(bare), 10, Preparing())) - statistics.median(bare))


def one_round(grid: Grid, options: argparse.Namespace, index: int) -> dict[str, Any]:
    """Every other round runs backwards, so that the host's drift does not fall on one contender."""
    entries = [
        *[("floor", Floor, [options.checkout])] * (index < options.floor_rounds),
        ("cores-1", Ours, [options.checkout, 1, THE_PEERS_STEPS]),
        *[("peer", Peer, [options.peer, options.peer_folder])] * bool(options.peer),
        ("cores-2", Ours, [options.checkout, 2, THE_PEERS_STEPS]),
        *[("defaults", Ours, [options.checkout, 1, {}])] * (options.defaults and index == 0),
    ]
    contenders, folder = {}, Path.cwd() / f"{options.grid}-{index + 1}"
    shutil.rmtree(folder, ignore_errors=True)  # a round that was interrupted has left warm caches
    for name, kind, arguments in entries[:: (-1) ** index]:
        contenders[name] = kind(folder / name)
        contenders[name].measure(grid, *arguments)
        print(f"{name}: {contenders[name].seconds:.1f} s", flush=True)
    return contenders


def details(grid: Grid, contenders: dict[str, Any]) -> Iterator[str]:
    serial, parallel, cells = contenders["cores-1"], contenders["cores-2"], len(grid.cells)
    if floor := contenders.get("floor"):
        yield f"the floor keeps {floor.busy_cores:.2f} cores busy, which bounds what --cores 2 can gain"
        peaks = [serial.records[key].process_peak_mb / floor.cells[key]["peak_mb"] for key in grid.cells]
        yield f"peak memory over the floor's: {span(peaks)}"
    if "peer" in contenders:
        yield f"the peer's passes: {contenders['peer'].passes}"
    wrong = [key for key, row in serial.rows.items() if row["accuracy"] != "pass"]
    timed = [key for key in grid.cells if all(ours.records[key].samples_ms for ours in (serial, parallel))]
    yield f"{cells - len(wrong)} of {cells} cells pass the accuracy check; those that do not: {wrong}"
    yield from serial.where_the_seconds_go()
    for name, other in (("--cores 2", parallel), *[("the floor", floor)] * bool(floor)):
        ratios = [other.step_ms(key) / serial.step_ms(key) for key in timed]
        yield f"step times of {name} over those of --cores 1, in {len(timed)} cells: {span(ratios)}"
    for cores, ours in enumerate((serial, parallel), 1):
        notes = [row["notes"] for row in ours.rows.values() if row["compile_s"]]
        marked = sum("compile_s was taken beside" in each for each in notes)
        yield f"--cores {cores}: {marked} of {len(notes)} compile times are marked as taken under load"


def ratios_over(rounds: list[dict[str, float]]) -> Iterator[str]:
    for ours in filter(rounds[0].__contains__, ("cores-1", "cores-2", "defaults")):
        own = [each for each in rounds if ours in each]
        if over_floor := [each[ours] / each["floor"] for each in own if "floor" in each]:
            yield f"{ours}: {span(over_floor)} times the floor's seconds"
        if "peer" in rounds[0]:
            yield f"{ours}: {span([each['peer'] / each[ours] for each in own])} times the peer's speed"


def report(grid: Grid, options: argparse.Namespace) -> Iterator[str]:
    finished, contenders = Path(f"{options.grid}.json"), {}
    seconds = json.loads(finished.read_text()) if finished.exists() else []
    yield from (f"round {number}, from an earlier call: {each}" for number, each in enumerate(seconds, 1))
    for index in range(len(seconds), options.rounds):
        yield f"round {index + 1}"
        contenders = one_round(grid, options, index)
        seconds.append({name: contender.seconds for name, contender in contenders.items()})
        finished.write_text(json.dumps(seconds))
        yield from details(grid, contenders)
    yield "over all rounds, the geometric mean and the range"
    yield from ratios_over(seconds)
    if not contenders:
        return
    compiles = cold_and_warm(contenders["cores-1"], grid, options.checkout)
    yield f"compile_s on a cold host and a warm one: {'; '.join(compiles)}"
    yield f"inside a timed step: {cost_inside_a_step_us():.2f} µs"


def absolute(text: str) -> Path:
    return Path(text).resolve()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("grid", choices=GRIDS)
    parser.add_argument("--checkout", type=absolute, required=True, help="of pytorch/benchmark")
    parser.add_argument("--peer", metavar="COMMAND", help="without it, only the floor is compared")
    parser.add_argument("--peer-folder", type=absolute, default=".")
    parser.add_argument("--rounds", type=int, default=1, help="a shared host needs several")
    parser.add_argument("--floor-rounds", type=int, default=sys.maxsize, help="time the floor only so often")
    parser.add_argument("--defaults", action="store_true", help="also time our own choice of steps, once")
    parser.add_argument(
        "--folder", type=absolute, help="keeps the runs; a later call adds the rounds that it lacks"
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(given.folder or scratch)
        for line in report(GRIDS[given.grid], given):
            print(line, flush=True)
