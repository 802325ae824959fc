"""Evidence that a variant took effect."""

from __future__ import annotations

import copy
import inspect
from dataclasses import replace
from typing import Any, NamedTuple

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


class Evidence(NamedTuple):
    """A variant's `evidence` names one of its methods."""

    workload: Workload
    backend: Backend
    metrics: Metrics

    def _fired(self, counter: str) -> int:
        return self.backend.counters().get(counter, 0)

    def no_special_scalars(self) -> Proof:
        tensor = torch.full((2,), 3.0).to(self.workload.device.handle)
        text = xla.hlo_of([torch.addcdiv(tensor, tensor, tensor, value=1)])
        if text is None:
            return UNREADABLE
        as_data = text.partition("ENTRY")[2].count(" parameter(") > 1
        return Proof(as_data, f"the scalar 1 reaches the HLO as {'a parameter' if as_data else 'a constant'}")

    def no_functionalization(self) -> Proof:
        wrapped = xla.is_functionalized(torch.ones(1, device=self.workload.device.handle))
        if wrapped is None:
            return UNREADABLE
        return Proof(not wrapped, f"XLA tensors are {'' if wrapped else 'not '}functionalized")

    def dynamic(self) -> Proof:
        spec = self.backend.spec
        other = spec.cell.batch_size + 1
        built = build_model(replace(spec, cell=spec.cell._replace(batch_size=other)))
        resized = copy.copy(self.workload)
        resized.batches = self.workload.place(built.inputs, built.labels)
        if [tensor.shape for tensor in resized.inputs] == [tensor.shape for tensor in self.workload.inputs]:
            return Proof(False, "the factory ignores batch_size, so no second size can be tried")
        dynamo.mark_batch_dynamic(resized.inputs, other)
        before = self.backend.compile_count()
        resized.step()
        reused = self.backend.compile_count() == before
        return Proof(reused, f"batch size {other} caused {'no' if reused else 'a'} recompile")

    def fullgraph(self) -> Proof:
        breaks = self.metrics["graph_breaks"]
        return UNREADABLE if breaks is None else Proof(breaks == 0, count(breaks, "graph break"))

    def cudagraphs(self) -> Proof:
        recorded = inductor.recorded_cuda_graphs()
        skipped = self._fired("inductor.cudagraph_skips")
        if recorded is None:
            return UNREADABLE
        seen = f"{count(recorded, 'CUDA graph')} recorded, {skipped} skipped"
        return Proof(recorded > 0 and not skipped, seen)

    def max_autotune(self) -> Proof:
        tuned = self._fired("inductor.select_algorithm_autotune")
        autotuned = isinstance(self.backend, Inductor) and self.backend.lowered.autotuned
        state = "on" if autotuned else "off"
        seen = f"Inductor lowered with autotuning {state}, and tuned {count(tuned, 'kernel')}"
        return Proof(autotuned, seen)

    def freezing(self) -> Proof:
        graphs = self.backend.lowered.texts if isinstance(self.backend, Inductor) else []
        frozen = any("_frozen_param" in graph for graph in graphs)
        return Proof(frozen, f"Inductor's graph holds {'the' if frozen else 'no'} weights as constants")

    def warm_cache(self) -> Proof:
        hits, misses = self._fired("inductor.fxgraph_cache_hit"), self._fired("inductor.fxgraph_cache_miss")
        misses += self._fired("inductor.fxgraph_cache_bypass")
        seen = f"the first process's cache had {count(hits, 'graph')}, and {misses} had to be compiled"
        return Proof(hits > 0 and not misses, seen)

    def channels_last(self) -> Proof:
        tensors = [*self.workload.module.parameters(), *self.workload.inputs]
        images = [tensor for tensor in tensors if tensor.dim() == 4]
        laid_out = sum(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in images)
        seen = f"{laid_out} of {len(images)} four-dimensional weights and inputs are channels-last"
        return Proof(0 < laid_out == len(images), seen)

    def mended_dropout(self) -> Proof:
        calls = self.backend.mended_calls if isinstance(self.backend, OpenXla) else 0
        return Proof(calls > 0, f"our dropout took the place of torch_xla's {count(calls, 'time')}")

    def whole_step(self) -> Proof:
        traced = self.backend.traced_files if isinstance(self.backend, TorchCompile) else set()
        assert self.workload.optimizer is not None
        if inspect.getfile(inspect.unwrap(type(self.workload.optimizer).step)) not in traced:
            return Proof(False, "no graph holds the optimizer's step")
        if inspect.getfile(as_loss) not in traced:  # as when the model returns it
            seen = "the optimizer's step is in a graph, and no graph has operators of a separate loss"
            return Proof(True, seen)
        return Proof(True, "the loss and the optimizer's step are in the graphs")

    def compiled_autograd(self) -> Proof:
        captured = self._fired("compiled_autograd.captures")
        return Proof(captured > 0, f"compiled autograd captured {count(captured, 'backward graph')}")


def variant_proof(workload: Workload, backend: Backend, metrics: Metrics, counters: Metrics) -> Proof | None:
    variant = backend.spec.variant
    if variant.evidence:
        return getattr(Evidence(workload, backend, metrics), variant.evidence)()
    if variant.counter:
        fired = counters.get(variant.counter, 0)
        return Proof(fired > 0, f"the counter {variant.counter} fired {count(fired, 'time')}")
    return None
