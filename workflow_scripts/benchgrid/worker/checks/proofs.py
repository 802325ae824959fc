"""Checks that a cell ran as its name says. One that fails makes the cell `invalid`."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from benchgrid.core.text import count
from benchgrid.worker.backends.compiler import Compiler
from benchgrid.worker.cores import cores_in_use
from benchgrid.worker.internals import dynamo, xla
from benchgrid.worker.internals.profiler import Event
from benchgrid.worker.models.workload import Workload
from benchgrid.worker.timing.warm_up import WarmUpStep
from benchgrid.worker.trees import tensors_in

IN_COMPILED_CODE = "Torch-Compiled Region"


class Proof(NamedTuple):
    holds: bool | None
    """None where this torch does not show it."""
    seen: str


def precision_proof(shares: dict[str, float] | None, expected: str | None) -> Proof:
    if shares is None:
        return Proof(None, "the operators' types could not be read")
    if not shares:
        return Proof(True, "no floating-point work")
    seen = "the work ran in " + ", ".join(f"{dtype} ({share:.0%})" for dtype, share in shares.items())
    if expected in (None, next(iter(shares))):
        return Proof(True, seen)
    return Proof(False, f"{seen}, not mainly in {expected}")


def backend_proof(compiler: Compiler, metrics: dict[str, Any], events: list[Event] | None) -> Proof:
    if compiler.uses_dynamo:
        if causes := dynamo.abandoned():
            return Proof(False, causes[0])
        entered = events is None or any(event.name.startswith(IN_COMPILED_CODE) for event in events)
        if metrics["graphs"] == 0:
            return Proof(False, "no graph was compiled: the compiler is disabled, or it skipped the model")
        if not entered:
            return Proof(False, "graphs were compiled, but the step did not run them")
    if compiler.uses_xla:
        if (xla.metric("EagerOpExecuteTime") or (0,))[0]:
            return Proof(False, "XLA ran each operator alone, in its eager mode")
        if metrics.get("executions_per_step") == 0:
            return Proof(False, "XLA executed nothing in a step")
    if compiler.uses_dynamo or compiler.uses_xla:
        if metrics.get("graphs") is None:
            return Proof(None, "the compiler's counters could not be read")
        return Proof(True, f"{count(metrics['graphs'], 'compiled graph')} ran")
    if any(event.name.startswith(IN_COMPILED_CODE) for event in events or []):
        return Proof(False, "the model compiles itself, so this is not eager")
    return Proof(True, "no compiled code ran")


def device_proof(workload: Workload, named: str, result: Any) -> Proof:
    device = workload.device
    if device.kind() != named:
        return Proof(False, f"it ran on {device.kind()}, not on {named}")
    weights = {weight.device.type for weight in workload.module.parameters()}
    if weights and device.handle.type not in weights:
        return Proof(False, f"the weights are on {', '.join(sorted(weights))}, not on {device.handle.type}")
    outputs = {tensor.device.type for tensor in tensors_in(result)}
    return Proof(True, f"on {device.name()}, with results on {', '.join(sorted(outputs)) or 'no device'}")


def steady_proof(warm_up: list[WarmUpStep], compiles_while_timed: int, idle: bool | None) -> Proof:
    if warm_up[-1].compiled:
        return Proof(False, f"it never stops compiling: it still did in step {len(warm_up)}")
    if compiles_while_timed:
        return Proof(False, "it compiled again during the timed steps")
    if idle is None:
        return Proof(None, "whether the device had finished could not be read")
    return Proof(idle, "nothing compiled after warm-up" if idle else "the device had not finished the step")


def cores_proof(cores: list[int], threads_are_ours: bool) -> Proof:
    used = cores_in_use()
    if used and used != set(cores):
        return Proof(False, f"its threads may use cores {sorted(used)}, not {cores}")
    threads = torch.get_num_threads()
    if threads_are_ours and threads != len(cores):
        return Proof(False, f"torch uses {count(threads, 'thread')} on {count(len(cores), 'core')}")
    confined = f"every thread is confined to cores {cores}" if used else "this system cannot confine threads"
    return Proof(True, f"{confined}, and torch uses {count(threads, 'thread')}")


def weights_proof(own: str, references: str | None) -> Proof:
    if references in (None, own):
        return Proof(True, f"weights and inputs have checksum {own}")
    advice = "let the factory draw from torch's, numpy's or random's global generator, which we seed"
    return Proof(False, f"its weights or inputs differ from those of other processes: {advice}")
