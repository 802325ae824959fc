"""Checks that a cell ran as its name says. One that fails makes the cell `invalid`."""

from __future__ import annotations

from typing import Any

import torch

from benchgrid.core.record_parts import Proof, WarmUpStep
from benchgrid.core.text import count
from benchgrid.worker.cores import cores_in_use
from benchgrid.worker.models.weight_only import converted_weights, weights_of_products
from benchgrid.worker.parallel import group
from benchgrid.worker.trees import tensors_in
from benchgrid.worker.workloads.base import Workload


def precision_proof(shares: dict[str, float] | None, expected: str | None, hidden: bool) -> Proof:
    if hidden:
        return Proof(None, "its precision, since most of the arithmetic ran outside torch's operators")
    if shares is None:
        return Proof(None, "the operators' types could not be read")
    if not shares:
        return Proof(True, "no floating-point work")
    seen = "the work ran in " + ", ".join(f"{dtype} ({share:.0%})" for dtype, share in shares.items())
    if expected in (None, next(iter(shares))):
        return Proof(True, seen)
    return Proof(False, f"{seen}, not mainly in {expected}")


def quantised_proof(module: torch.nn.Module, stored: int | None, bits: int) -> Proof:
    """`stored` is how many weights the backend reads in so many bits, which may count one several times."""
    if stored is None:
        return Proof(None, "how the backend stores the weights")
    weights = sum(weight.numel() for weight in weights_of_products(module))
    share = min(stored, converted_weights(module)) / max(weights, 1)
    seen = f"{share:.0%} of the {weights:,} weights outside embeddings are stored in {bits} bits"
    return Proof(True, seen) if share >= 0.5 else Proof(False, f"only {seen}: that takes linear layers")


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


def same_work_proof(change: str | None) -> Proof:
    if change:
        fix = "keep what a step changes in the module or its inputs, where it can be put back"
        return Proof(False, f"its work differs from step to step: {change}; {fix}")
    return Proof(True, "in eager, the work has no trend once the state is put back")


def cores_proof(cores: list[int], threads_are_ours: bool) -> Proof:
    used = cores_in_use()
    if used and used != set(cores):
        return Proof(False, f"its threads may use cores {sorted(used)}, not {cores}")
    threads = torch.get_num_threads()
    if threads_are_ours and threads != len(cores):
        return Proof(False, f"torch uses {count(threads, 'thread')} on {count(len(cores), 'core')}")
    confined = f"every thread is confined to cores {cores}" if used else "this system cannot confine threads"
    return Proof(True, f"{confined}, and torch uses {count(threads, 'thread')}")


def weights_proof(own: str | None, references: str | None, moved: int) -> Proof:
    if references in (None, own):
        after = (
            f", once {count(moved, 'tensor')} had been moved from a constant initial value" if moved else ""
        )
        return Proof(True, f"weights and inputs have checksum {own}{after}")
    advice = "let the factory draw from torch's, numpy's or random's global generator, which we seed"
    return Proof(False, f"its weights or inputs differ from those of other processes: {advice}")


def is_same_code(own: dict[str, list[str]], checked: dict[str, list[str]]) -> bool:
    """A graph that was traced and not lowered came from the checked process's cache."""
    return own["traced"] == checked["traced"] and set(own["lowered"]) <= set(checked["lowered"])


def of_all_ranks(own: dict[str, Proof]) -> dict[str, Proof]:
    """The first rank's, but where another's is worse."""
    by_rank = group.of_all(own)
    found = dict(by_rank[0])
    for rank, theirs in enumerate(by_rank):
        for name, proof in theirs.items():
            if proof.holds is not True and found[name].holds not in (False, proof.holds):
                found[name] = Proof(proof.holds, f"rank {rank}: {proof.seen}")
    return found
