"""Forward passes on a sample of real requests, which a variant may pad to a few fixed lengths."""

from __future__ import annotations

import bisect
import copy
import itertools
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchgrid.core.buckets import bucket_edges, padded_length
from benchgrid.core.precisions import Precision
from benchgrid.core.spec import Spec
from benchgrid.core.traffic import with_both_ends
from benchgrid.worker.backends.export import filler_of
from benchgrid.worker.devices import Device
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.traffic import Tensors, Traffic, flat
from benchgrid.worker.workloads.base import Batch, batch_of
from benchgrid.worker.workloads.inference import Inference

MOST_EXACT_LENGTHS, PROBED_LENGTHS, PROBES = 16, 8, 3


def length_axes_of(outputs: list[Tensors], lengths: list[int]) -> list[list[int]]:
    """For each output, those that are as long as the request in all of these calls."""
    return [
        [axis for axis in range(own[0].dim()) if [each.shape[axis] for each in own] == lengths]
        for own in zip(*outputs)
    ]


def cut(outputs: Tensors, length_axes: list[list[int]], length: int) -> Tensors:
    def one(tensor: torch.Tensor, axes: list[int]) -> torch.Tensor:
        for axis in axes:
            tensor = tensor.narrow(axis, 0, length)
        return tensor

    return list(map(one, outputs, length_axes))


class PlainModel:
    """A copy in eager, as its source gave it. It shows what a length costs, and which outputs follow it."""

    def __init__(self, built: Built, traffic: Traffic, spec: Spec) -> None:
        self.device = "cuda" if spec.reference_device == "cuda" else "cpu"
        self.module, self.traffic = copy.deepcopy(built.module).to(self.device), traffic
        self.batch_size = spec.cell.batch_size

    def call(self, length: int) -> tuple[float, Tensors]:
        """With its seconds."""
        shortest = flat(self.traffic.batch([0] * self.batch_size))
        tensors = [each.to(self.device) for each in self.traffic.padded(shortest, length)]
        batch, start = batch_of(self.traffic.fill(tensors), None), time.perf_counter()
        with torch.no_grad():
            outputs = [each.cpu() for each in flat(self.module(*batch.args, **batch.kwargs))]
        return time.perf_counter() - start, outputs

    def cost(self) -> Callable[[int], float]:
        """By length, from a few that are timed. The quickest of each counts, as other cells may be busy."""
        lengths = with_both_ends(sorted(set(self.traffic.lengths)), PROBED_LENGTHS)
        seconds = np.min([[self.call(length)[0] for length in lengths] for _ in range(PROBES)], axis=0)
        rising = list(itertools.accumulate(reversed(seconds), min))[::-1]
        return lambda length: float(np.interp(length, lengths, rising))

    def length_axes(self) -> list[list[int]]:
        lengths = [self.traffic.lengths[0], self.traffic.longest]
        return length_axes_of([self.call(length)[1] for length in lengths], lengths)


def edges_for(shapes: str, plain: PlainModel) -> list[int]:
    traffic, batch_size = plain.traffic, plain.batch_size
    lengths = traffic.batch_lengths(batch_size)
    if shapes == "buckets":
        return bucket_edges(lengths, plain.cost())
    if shapes == "longest":
        return lengths[-1:]
    if len(set(lengths)) <= MOST_EXACT_LENGTHS:
        return sorted(set(lengths))
    return sorted({lengths[-1], *(traffic.lengths[max(each)] for each in traffic.timed_groups(batch_size))})


class Serving(Inference):
    """Padding is added and cut off within the step, so its answers are checked against unpadded ones."""

    def __init__(self, spec: Spec, built: Built, precision: Precision, device: Device) -> None:
        assert built.traffic
        self.traffic = traffic = built.traffic
        self.edges: list[int] | None = None
        """The lengths that the model is called with. None if it takes any."""
        if spec.variant.has_fixed_shapes and traffic.lengths[0] != traffic.longest:
            if not traffic.can_pad:
                raise ValueError(f"{spec.cell.variant} needs requests that differ in nothing but one length")
            plain = PlainModel(built, traffic, spec)
            edges = built.edges or edges_for(str(spec.variant.shapes), plain)
            self.edges = sorted({*edges, traffic.longest})
            self._length_axes = plain.length_axes()
        super().__init__(spec, built, precision, device)

    def _output(self, batch: Batch) -> Any:
        if not self.edges:
            return super()._output(batch)
        tensors = flat(batch.inputs)
        length = self.traffic.length_of(tensors)
        if (padded := padded_length(length, self.edges)) == length:
            return super()._output(batch)
        output = super()._output(batch_of(self.traffic.fill(self.traffic.padded(tensors, padded)), None))
        return filler_of(output)(cut(flat(output), self._length_axes, length))

    def free_axes(self) -> list[list[int]] | None:
        if self.spec.variant.has_fixed_shapes:
            return [[] for _ in self.traffic.free_axes]
        return [sorted({0, *axes}) if self.traffic.can_batch else axes for axes in self.traffic.free_axes]

    def batches_for_other_shapes(self) -> list[Batch]:
        """With these, all that the traffic needs has been compiled."""
        traffic, lengths = self.traffic, self.traffic.lengths
        has_other_shapes = self.edges or lengths[0] != lengths[-1]
        if not (has_other_shapes and traffic.can_batch and traffic.can_pad):
            return []

        def at_length(length: int) -> Any:
            request = bisect.bisect_right(lengths, length) - 1
            return traffic.fill(
                traffic.padded(flat(traffic.batch([request] * self.spec.cell.batch_size)), length)
            )

        return self.place(list(map(at_length, self.edges or (lengths[0], lengths[-1]))), None)

    def padding_share(self) -> float:
        """Of the elements along the length, over the whole traffic."""
        lengths, batch_size = self.traffic.lengths, self.spec.cell.batch_size
        groups = self.traffic.groups(batch_size)
        computed = sum(batch_size * padded_length(lengths[max(group)], self.edges) for group in groups)
        return 1 - sum(lengths[at] for group in groups for at in group) / computed

    def notes(self) -> list[str]:
        most, lengths = self.traffic.most_tokens, self.traffic.lengths
        share = math.ceil(100 * lengths.count(most) / len(lengths))
        cut = f"{share}% of its requests are cut to {most} tokens: to keep more, set `sequence_length`"
        return [*self._notes_on_padding(), *([cut] if share and self.traffic.texts else [])]

    def _notes_on_padding(self) -> list[str]:
        different = len(set(self.traffic.batch_lengths(self.spec.cell.batch_size)))
        if not self.edges:
            return []
        edges = ", ".join(map(str, self.edges))
        if self.spec.variant.shapes != "exact":
            return [f"it pads requests to the lengths {edges}"]
        if different <= MOST_EXACT_LENGTHS:
            return []
        return [
            f"its traffic has {different} lengths, and each would need a compile. Only {edges} were compiled "
            "and counted, and its folder pads to those"
        ]
