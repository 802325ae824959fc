"""Which class runs a row of the table of backends."""

from __future__ import annotations

from pathlib import Path

from benchgrid.core.spec import Spec
from benchgrid.worker.backends.base import Backend
from benchgrid.worker.backends.eager import Eager
from benchgrid.worker.backends.torch_compile import Inductor, TorchCompile
from benchgrid.worker.backends.xla import OpenXla, Xla


def backend_of(spec: Spec, scratch: Path) -> Backend:
    row = spec.backend
    if row.xla:
        return (OpenXla if row.compiler else Xla)(spec, scratch)
    if row.compiler:
        return (Inductor if row.compiler == "inductor" else TorchCompile)(spec, scratch)
    return Eager(spec, scratch)
