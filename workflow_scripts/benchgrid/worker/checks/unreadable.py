"""Withholds the proofs and figures that rest on a private API which this version of torch lacks."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from benchgrid.core.record_parts import Proof

COMPILE_TIMES, BREAKS = ("compile_s", "recompile_s"), ("graph_breaks", "variant")
WORK = ("kernels_per_step", "flops_per_step")
# By the function of worker/internals that failed: the proofs and metrics that would be wrong without it.
# The other functions' callers see that there was no answer.
RESTS_ON = {
    "dynamo.compile_count": ("steady_state", "variant", *COMPILE_TIMES),
    "dynamo.counters": ("variant",),
    "dynamo.clear": ("backend", "graphs", "calls_captured", "recompiles"),
    "dynamo.abandoned": ("backend",),
    "dynamo.listen": BREAKS,
    "dynamo.note": BREAKS,
    "dynamo.on_captured_graph": ("timed_code", "variant", "graph_hash"),
    "inductor.on_lowered_graph": ("variant", "precision", "dtype_seen", "graph_hash", *WORK),
    "inductor.generated_files": ("kernels_per_step",),
    "inductor.asks_for_cuda_graphs": ("peak_mem_mb", "kernels_per_step"),
    "inductor.around_recording": ("peak_mem_mb",),
    "work.graph_work": ("precision", "dtype_seen", "flops_per_step"),
    "profiler.events_of": ("backend",),
    "xla.metric": ("steady_state", "backend", *COMPILE_TIMES),
    "xla.counters": ("variant", "fallbacks"),
    "xla.clear": ("xla_compile_s", "recompiles"),
}


def withhold(unavailable: Collection[str], proofs: dict[str, Proof], metrics: dict[str, Any]) -> None:
    """A fault that was seen still counts. A variant's proof fails on what it did not see, and so does not."""
    for reader in sorted(unavailable):
        for name in RESTS_ON.get(reader, ()):
            if name in metrics:
                metrics[name] = None
            if name in proofs and (proofs[name].holds or name == "variant"):
                subject = name.replace("_", " ")
                proofs[name] = Proof(None, f"its {subject}, since this torch lacks what {reader} reads")
