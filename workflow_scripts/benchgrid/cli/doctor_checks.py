"""The small sweeps of `benchgrid doctor --prove`, and what each of their cells must show."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchgrid.cli.doctor_host import FIX, NOTE, OK, Finding
from benchgrid.core.backends import RUNTIMES
from benchgrid.core.devices import DEVICES
from benchgrid.core.gpus import cuda_toolkit

FAULTS = ("wrong", "stale", "in_bf16", "slow")
# A row of results.csv. Its `log` is an absolute path.
Row = dict[str, str]


class Check(NamedTuple):
    name: str
    config: dict[str, Any]
    judge: Callable[[Row], Finding]
    is_optional: bool = False
    """Its packages need not be installed."""


def outcome(row: Row) -> str:
    words = ", ".join(filter(None, [row["status"], row["accuracy"]]))
    return f"{words}: {row['reason']}" if row["reason"] else words


def passes(row: Row) -> Finding:
    if (row["status"], row["accuracy"]) != ("ok", "pass"):
        return Finding(FIX, f"it should pass, and is {outcome(row)}")
    if row["proven"] != "true":
        return Finding(NOTE, f"it passes, but {row['notes']}")
    return Finding(OK, f"it passes in {row['dtype_seen']}")


def is_timed(row: Row) -> Finding:
    if (found := passes(row)).level == FIX:
        return found
    if not (row["step_ms"] and row["speedup"]):
        level = FIX if row["backend"] == "slow" else NOTE  # the planted delay was then never looked for
        return Finding(level, f"its speed-up was withheld: {row['notes']}")
    times = f"{float(row['step_ms']):.3g} ms, {float(row['speedup']):.2f}x"
    if row["backend"] == "slow" and not float(row["speedup_high"] or row["speedup"]) < 1:
        return Finding(FIX, f"a planted delay was not seen: {times}")
    if row["device"] == "cuda":
        if not row["device_step_ms"]:
            return Finding(FIX, f"the GPU's own clock was not read: {times}")
        times += f", {float(row['device_step_ms']):.3g} ms by the GPU's clock, {row['peak_mem_mb']} MB"
    return Finding(found.level, f"{times}; {found.text}")


def is_caught(row: Row) -> Finding:
    """A fault that ends in an error was never put to the checks."""
    if row["status"] == "invalid" or (row["status"], row["accuracy"]) == ("ok", "fail"):
        return Finding(OK, f"the planted fault was caught as {outcome(row)}")
    return Finding(FIX, f"the planted fault was not caught: it is {outcome(row)}")


def ends_as_planted(row: Row) -> Finding:
    wanted = {"killed": "crash", "too_large": "oom"}[row["model"]]
    if row["status"] == wanted:
        return Finding(OK, f"it ends as {wanted}")
    return Finding(FIX, f"it should end as {wanted}, and is {outcome(row)}")


def names_its_graph_break(row: Row) -> Finding:
    if row["status"] != "ok":
        return Finding(FIX, f"it should run, and is {outcome(row)}")
    record = json.loads(Path(row["log"]).with_suffix(".json").read_bytes())
    reasons = [each["reason"] for each in record.get("graph_breaks", [])]
    if len(reasons) == 1 and "data-dependent" in reasons[0].lower():
        return Finding(OK, f"its graph break is found: {reasons[0]}")
    return Finding(FIX, f"it has one data-dependent branch, and its graph breaks are {reasons}")


def checks_for(device: str, units: int) -> Iterator[Check]:
    """The most telling first, since time may run out. `units` counts the host's GPUs or chips."""
    row = DEVICES[device]
    control, compiler = ("lazy", "openxla") if row.xla_only else (row.backends or ("eager", "inductor"))
    faults = {name: {"compiler": f"faults.py:{name}", "xla": row.xla_only} for name in FAULTS}
    usual = {"models": "mlp", "backends": compiler, "precisions": "fp32", "measure": "accuracy"}
    timed: dict[str, Any] = {"measure": "time", "budget": 1}

    def check(name: str, judge: Callable[[Row], Finding] = passes, **config: Any) -> Check:
        return Check(name, {**usual, "define": {"backends": faults}, **config}, judge)

    yield check("planted faults", is_caught, backends=["wrong", "stale", "in_bf16"])
    yield check("timing", is_timed, backends=[control, compiler, "slow"], **timed)
    # XLA allocates nothing for a tensor that is hardly read.
    failing = ["killed"] if row.is_tpu else ["killed", "too_large"]
    yield check("failures", ends_as_planted, models=failing, backends=control, measure="counts")
    yield check("graph breaks", names_its_graph_break, models="branches", measure="counts")
    yield check("training", models="convnet", modes="train")
    if device == "cuda":
        yield check("CUDA graphs", is_timed, models="batches", variants="cudagraphs", **timed)
        yield check("CUDA graphs in decoding", models="decoder", variants="cudagraphs")
    yield check("precisions", precisions=["bf16", "amp", *(["tf32", "fp16"] if device == "cuda" else [])])
    if not row.is_tpu:
        can_build = device != "cuda" or cuda_toolkit()  # `doctor` says so if not
        runtimes = [name for name in RUNTIMES if can_build or name != "aoti"]
        yield check("runtimes", backends=runtimes)._replace(is_optional=True)
    if units > 1 and not row.torch_type:
        devices = units if row.is_tpu else 2  # XLA takes all chips
        variants = {f"{name}_{devices}": {"parallel": name, "devices": devices} for name in ("ddp", "fsdp")}
        spread: dict[str, Any] = {"variants": [*variants], "define": {"variants": variants}}
        yield check("several devices", backends=control, modes="train", batch_sizes=8 * devices, **spread)
