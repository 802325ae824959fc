"""Evidence that a variant took effect."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from benchgrid.core.record_parts import Proof
from benchgrid.core.text import count
from benchgrid.worker.backends.base import Backend
from benchgrid.worker.backends.torch_compile import Inductor, TorchCompile
from benchgrid.worker.backends.xla import OpenXla
from benchgrid.worker.internals import dynamo, inductor, xla
from benchgrid.worker.models.build import build_model
from benchgrid.worker.models.losses import as_loss
from benchgrid.worker.workloads.base import Workload

Metrics = dict[str, Any]
UNREADABLE = Proof(None, "this torch does not show it")


def no_special_scalars(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    tensor = torch.full((2,), 3.0).to(workload.device.handle)
    text = xla.hlo_of([torch.addcdiv(tensor, tensor, tensor, value=1)])
    if text is None:
        return UNREADABLE
    as_data = text.partition("ENTRY")[2].count(" parameter(") > 1
    return Proof(as_data, f"the scalar 1 reaches the HLO as {'a parameter' if as_data else 'a constant'}")


def no_functionalization(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    wrapped = xla.is_functionalized(torch.ones(1, device=workload.device.handle))
    if wrapped is None:
        return UNREADABLE
    return Proof(not wrapped, f"XLA tensors are {'' if wrapped else 'not '}functionalized")


def dynamic(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    spec = backend.spec
    other = spec.cell.batch_size + 1
    built = build_model(replace(spec, cell=spec.cell._replace(batch_size=other)))
    resized = copy.copy(workload)
    resized.batches = workload.place(built.inputs, built.labels)
    if [tensor.shape for tensor in resized.inputs] == [tensor.shape for tensor in workload.inputs]:
        return Proof(False, "the factory ignores batch_size, so no second size can be tried")
    dynamo.mark_batch_dynamic(resized.inputs, other)
    before = backend.compile_count()
    resized.step()
    reused = backend.compile_count() == before
    return Proof(reused, f"batch size {other} caused {'no' if reused else 'a'} recompile")


def fullgraph(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    if metrics["graph_breaks"] is None:
        return UNREADABLE
    return Proof(metrics["graph_breaks"] == 0, count(metrics["graph_breaks"], "graph break"))


def cudagraphs(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    recorded, skipped = (
        inductor.recorded_cuda_graphs(),
        backend.counters().get("inductor.cudagraph_skips", 0),
    )
    if recorded is None:
        return UNREADABLE
    return Proof(recorded > 0 and not skipped, f"{count(recorded, 'CUDA graph')} recorded, {skipped} skipped")


def max_autotune(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    tuned = backend.counters().get("inductor.select_algorithm_autotune", 0)
    autotuned = isinstance(backend, Inductor) and backend.lowered.autotuned
    state = "on" if autotuned else "off"
    return Proof(autotuned, f"Inductor lowered with autotuning {state}, and tuned {count(tuned, 'kernel')}")


def freezing(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    frozen = isinstance(backend, Inductor) and any(
        "_frozen_param" in graph for graph in backend.lowered.texts
    )
    return Proof(frozen, f"Inductor's graph holds {'the' if frozen else 'no'} weights as constants")


def warm_cache(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    hits, misses = (backend.counters().get(f"inductor.fxgraph_cache_{word}", 0) for word in ("hit", "miss"))
    misses += backend.counters().get("inductor.fxgraph_cache_bypass", 0)
    seen = f"the first process's cache had {count(hits, 'graph')}, and {misses} had to be compiled"
    return Proof(hits > 0 and not misses, seen)


def channels_last(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    images = [tensor for tensor in [*workload.module.parameters(), *workload.inputs] if tensor.dim() == 4]
    laid_out = sum(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in images)
    seen = f"{laid_out} of {len(images)} four-dimensional weights and inputs are channels-last"
    return Proof(0 < laid_out == len(images), seen)


def mended_dropout(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    calls = backend.mended_calls if isinstance(backend, OpenXla) else 0
    return Proof(calls > 0, f"our dropout took the place of torch_xla's {count(calls, 'time')}")


def whole_step(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    traced = backend.traced_files if isinstance(backend, TorchCompile) else set()
    assert workload.optimizer is not None
    if inspect.getfile(inspect.unwrap(type(workload.optimizer).step)) not in traced:
        return Proof(False, "no graph holds the optimizer's step")
    if inspect.getfile(as_loss) not in traced:  # as when the model returns it
        return Proof(
            True, "the optimizer's step is in a graph, and no graph has operators of a separate loss"
        )
    return Proof(True, "the loss and the optimizer's step are in the graphs")


def compiled_autograd(workload: Workload, backend: Backend, metrics: Metrics) -> Proof:
    captured = backend.counters().get("compiled_autograd.captures", 0)
    return Proof(captured > 0, f"compiled autograd captured {count(captured, 'backward graph')}")


EVIDENCE: dict[str, Callable[[Workload, Backend, Metrics], Proof]] = {
    check.__name__: check
    for check in (
        no_special_scalars,
        no_functionalization,
        dynamic,
        fullgraph,
        cudagraphs,
        max_autotune,
        freezing,
        warm_cache,
        channels_last,
        mended_dropout,
        whole_step,
        compiled_autograd,
    )
}


def variant_proof(workload: Workload, backend: Backend, metrics: Metrics, counters: Metrics) -> Proof | None:
    variant = backend.spec.variant
    if variant.evidence:
        return EVIDENCE[variant.evidence](workload, backend, metrics)
    if variant.counter:
        fired = counters.get(variant.counter, 0)
        return Proof(fired > 0, f"the counter {variant.counter} fired {count(fired, 'time')}")
    return None
