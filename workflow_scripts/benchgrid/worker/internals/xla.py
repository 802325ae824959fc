"""torch_xla's counters and switches."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchgrid.worker.internals import optional


def load() -> Any:
    # The extension links to libpython, which uv's and conda's Pythons keep off the loader's path.
    library = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    for folder in (sysconfig.get_config_var("LIBDIR") or "", os.path.join(sys.base_prefix, "lib")):
        with contextlib.suppress(OSError):
            ctypes.CDLL(os.path.join(folder, library))
            break
    import torch_xla
    import torch_xla.core.xla_model
    import torch_xla.debug.metrics

    return torch_xla


def metrics() -> Any:
    return sys.modules["torch_xla.debug.metrics"]


def native() -> Any:
    return sys.modules["torch_xla"]._XLAC


def real_devices() -> list[str]:
    """Under SPMD, torch_xla's function of this name gives one virtual device."""
    return list(native()._xla_get_runtime_devices())


def sharding_of_first_dimension(devices: int) -> Callable[[torch.Tensor], Any]:
    import torch_xla.distributed.spmd as spmd

    if (found := len(real_devices())) != devices:
        raise RuntimeError(
            f"XLA spreads a step over all {found} devices of this host: set devices to {found}"
        )
    mesh = spmd.Mesh(list(range(devices)), (devices,), ("data",))
    return lambda tensor: spmd.mark_sharding(tensor, mesh, ("data", *[None] * (tensor.dim() - 1)))


@optional
def shards_of(tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """What each device really holds."""
    return {device: shard for shard, device in native()._get_local_shards([tensor])[0]}


@optional
def metric(name: str) -> tuple[int, float]:
    """How often it happened, and the seconds that took."""
    data = metrics().metric_data(name)
    return (data[0], data[1] / 1e9) if data else (0, 0.0)


def how_often(name: str) -> int:
    return (metric(name) or (0,))[0]


@optional
def counters() -> dict[str, int]:
    return {name: metrics().counter_value(name) or 0 for name in metrics().counter_names()}


@optional
def clear() -> None:
    metrics().clear_all()


@optional
def is_computed(tensors: list[torch.Tensor]) -> bool:
    return not any(native()._check_tensor_need_materialization(tensors))


@optional
def set_matmul_precision(level: str | None) -> None:
    if level:
        import torch_xla.backends

        torch_xla.backends.set_mat_mul_precision(level)


@optional
def peak_memory_mb() -> float:
    return sys.modules["torch_xla.core.xla_model"].get_memory_info()["peak_bytes_used"] / 2**20


@optional
def hlo_of(tensors: list[torch.Tensor]) -> str:
    return native()._get_xla_tensors_hlo(tensors)


@optional
def is_functionalized(tensor: torch.Tensor) -> bool:
    return torch._is_functional_tensor(tensor)


@optional
def patch_dropout(on_use: Callable[[], None]) -> Any:
    """torch_xla 2.9 scales native_dropout by 1/p. This scales by 1/(1 - p), while the result is kept."""

    def native_dropout(
        input: torch.Tensor, p: float, train: bool | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        on_use()
        keep = 1.0 if train is False else 1 - p
        mask = torch.bernoulli(torch.full_like(input, keep))
        return input * mask / keep, mask.bool()

    library = torch.library.Library("aten", "IMPL")
    library.impl("native_dropout", native_dropout, "AutogradXLA")
    return library


@optional
def on_stablehlo(keep: Callable[[str], None], through_dynamo: bool) -> None:
    """`keep` gets each graph that Dynamo's bridge compiles, or else the first step's lazy graph."""
    name = "_xla_warm_up_cache" if through_dynamo else "_xla_step_marker"
    original, model = getattr(native(), name), sys.modules["torch_xla.core.xla_model"]

    def convert_first(*args: Any, **kwargs: Any) -> Any:
        keep(optional(model.get_stablehlo)(args[0] if through_dynamo else None) or "")
        if not through_dynamo:
            setattr(native(), name, original)
        return original(*args, **kwargs)

    setattr(native(), name, convert_first)


@optional
def trace(step: Callable[[], Any], steps: int, folder: Path) -> None:
    import torch_xla.debug.profiler as profiler

    profiler.start_trace(str(folder))
    try:
        for _ in range(steps):
            step()
    finally:
        profiler.stop_trace()
