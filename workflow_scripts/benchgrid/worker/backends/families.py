"""Which class runs a row of the table of backends."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from benchgrid.core.spec import Spec
from benchgrid.worker.backends.base import Backend
from benchgrid.worker.backends.eager import Eager
from benchgrid.worker.backends.torch_compile import Inductor, TorchCompile
from benchgrid.worker.backends.xla import OpenXla, Xla
from benchgrid.worker.runtimes.aoti import Aoti
from benchgrid.worker.runtimes.onnx_runtime import OnnxRuntime
from benchgrid.worker.runtimes.open_vino import OpenVino

RUNTIMES: dict[str, Callable[[Spec, Path], Backend]] = {
    "aoti": Aoti,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}


def backend_of(spec: Spec, scratch: Path) -> Backend:
    row = spec.backend
    if row.runtime:
        return RUNTIMES[row.runtime](spec, scratch)
    if row.xla:
        return (OpenXla if row.compiler else Xla)(spec, scratch)
    if row.compiler:
        return (Inductor if row.compiler == "inductor" else TorchCompile)(spec, scratch)
    return Eager(spec, scratch)
