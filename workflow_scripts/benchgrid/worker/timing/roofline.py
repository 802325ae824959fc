"""The least time in which this device could do a step's arithmetic, and read its weights and inputs."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchgrid.core.files import write_json
from benchgrid.core.host import cache_folder
from benchgrid.core.text import digest
from benchgrid.worker.cores import cores_in_use
from benchgrid.worker.devices import Device
from benchgrid.worker.timing.usage import Usage, return_free_memory
from benchgrid.worker.workloads.base import Workload

DTYPES = {"fp64": torch.float64, "fp32": torch.float32, "tf32": torch.float32}
DTYPES |= {"bf16": torch.bfloat16, "fp16": torch.float16}
# Each probe is repeated for so long. Its size is doubled until one call takes a tenth of that.
PROBE_S, LARGEST_SIDE = 0.1, 8192
# The share of a probe's time for which its threads may have had no core.
MOST_LOST = 0.1
# Bytes that fit in a cache are read faster, so the rate is measured at each of these sizes.
SIZES = tuple(2**power for power in range(18, 29, 2))


def least_seconds(device: Device, call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < PROBE_S:
        start = time.perf_counter()
        result = call()
        device.finish_step()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def flops_per_s(device: Device, dtype: torch.dtype) -> float:
    """The best of products and convolutions, whose libraries differ by a factor of two on some CPUs."""

    def drawn(*shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=torch.Generator()).to(dtype).to(device.handle)

    def product(side: int) -> tuple[Callable[[], Any], int]:
        matrix = drawn(side, side)
        return lambda: matrix @ matrix, 2 * side**3

    def convolution(side: int) -> tuple[Callable[[], Any], int]:
        images, kernel = drawn(side // 64, 128, 34, 34), drawn(128, 128, 3, 3)
        if device.handle.type != "xla":
            images, kernel = (each.to(memory_format=torch.channels_last) for each in (images, kernel))
        return lambda: torch.conv2d(images, kernel), 2 * len(images) * 32**2 * kernel.numel()

    best = 0.0
    for probe in (product, convolution):
        side, seconds = 256, 0.0
        while side <= LARGEST_SIDE and seconds < PROBE_S / 10:
            call, flops = probe(side)
            seconds = least_seconds(device, call)
            best, side = max(best, flops / seconds), 2 * side
    return best


def bytes_per_s(device: Device, size: int) -> float:
    values = torch.ones(size // 4).to(device.handle)
    return size / min(least_seconds(device, call) for call in (values.sum, lambda: values.dot(values)))


def once_for_this_host(device: Device, what: list[Any], measure: Callable[[], float]) -> float:
    """A rate that was too low would be kept for good, so a disturbed probe raises."""
    key = [os.uname().nodename, device.name(), torch.get_num_threads(), torch.__version__, *what]
    if device.kind() == "cuda":
        key += [torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32]
    path = cache_folder() / "peaks" / f"{digest(key)}.json"
    with contextlib.suppress(OSError, ValueError, KeyError):
        return float(json.loads(path.read_bytes())["per_s"])
    cores = sorted(cores_in_use())
    before, per_s = Usage.now(cores), measure()
    used = Usage.now(cores).since(before)
    return_free_memory()
    if used.waited_ms + used.stolen_ms > MOST_LOST * used.wall_ms:
        raise RuntimeError("other work disturbed the probe")
    with contextlib.suppress(OSError):
        write_json(path, {"of": key, "per_s": per_s})
    return per_s


def bytes_of_a_call(workload: Workload, weight_bits: int | None) -> int:
    """Only rows of an embedding are read. In train a weight is also written, and so is its gradient."""
    tables = (torch.nn.Embedding, torch.nn.EmbeddingBag)
    layers = (layer for layer in workload.module.modules() if not isinstance(layer, tables))
    weights = {id(each): each for layer in layers for each in layer.parameters(recurse=False)}.values()
    held = sum(
        each.numel()
        * (weight_bits / 8 if weight_bits else each.element_size())
        * (3 if workload.training and each.requires_grad else 1)
        for each in weights
    )
    inputs = {id(each): each.numel() * each.element_size() for each in workload.inputs}
    return int(held + sum(inputs.values()) / len(workload.batches))


def least_ms(
    workload: Workload, flops: float, arithmetic: str | None, weight_bits: int | None
) -> float | None:
    """Of one call that has so many FLOPs in eager. None for a type whose peak we cannot measure.

    Call it while nothing else runs.
    """
    if flops and arithmetic not in DTYPES:
        return None
    device = Device() if workload.device.kind() == "cpu" else workload.device
    moved, seconds = bytes_of_a_call(workload, weight_bits), 0.0
    if flops:
        kinds = {str(arithmetic)}
        if arithmetic != "fp64" and device.kind() == "cpu":
            kinds.add("fp32")  # a backend may widen a type that a CPU only emulates
        seconds = flops / max(
            once_for_this_host(device, [kind], partial(flops_per_s, device, DTYPES[kind])) for kind in kinds
        )
    size = max((each for each in SIZES if each <= moved), default=SIZES[0])
    moved *= workload.reads_of_each_weight()
    return 1000 * max(seconds, moved / once_for_this_host(device, [size], lambda: bytes_per_s(device, size)))
