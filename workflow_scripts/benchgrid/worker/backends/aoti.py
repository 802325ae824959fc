"""AOTInductor: Inductor's kernels and a C++ wrapper, compiled ahead of time into a package."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.host import read_system_file
from benchgrid.core.leftovers import remove_afterwards
from benchgrid.core.record_parts import Proof
from benchgrid.core.secrets import real_arguments
from benchgrid.core.spec import Spec
from benchgrid.worker.backends.export import Traced, not_exported
from benchgrid.worker.backends.exported import Artifact, Run, Runtime
from benchgrid.worker.backends.lowered import LoweredGraphs
from benchgrid.worker.backends.package_state import PackageState
from benchgrid.worker.checks.dtype_shares import DtypeShares, shares_of_torchs_work
from benchgrid.worker.devices import Device
from benchgrid.worker.internals import inductor
from benchgrid.worker.internals.inductor import PACKAGE
from benchgrid.worker.internals.profiler import Event
from benchgrid.worker.workloads.base import Workload

# The folder that the loader makes for a package's files, in some versions whatever TMPDIR says.
UNPACKED = re.compile(r" (/\S*/\w{6})/model/data/aotinductor/")
INLINED_STATE = (
    ": AOTInductor made a constant of a buffer that the model writes, as it does with small ones unless "
    "its option always_keep_tensor_constants is set"
)


class Aoti(Runtime):
    script = [
        f"return {PACKAGE}.aoti_load_package({PACKAGE}.aoti_compile_and_package(program))(list(inputs))"
    ]

    file_name = "model.pt2"

    def __init__(self, spec: Spec, scratch: Path) -> None:
        super().__init__(spec, scratch)
        self.lowered = LoweredGraphs()
        self.state = PackageState()

    def set_up(self, device: Device) -> None:
        inductor.remember_instruction_sets()

    def attach(self, workload: Workload) -> None:
        inductor.on_lowered_graph(self.lowered.add)
        super().attach(workload)

    def save(self, traced: Traced, path: Path) -> None:
        # A package that is served may get another number of threads than this process has.
        options = {"cpp.dynamic_threads": True} if self.spec.model.get("traffic") else {}
        try:
            inductor.compile_package(
                traced.program, path, options | real_arguments(self.spec.backend.options)
            )
        except Exception as error:
            raise not_exported(error, self.folder) from error

    def load(self, traced: Traced, path: Path) -> Run:
        before = set(UNPACKED.findall(read_system_file("/proc/self/maps")))
        model = inductor.load_package(path)
        strides = [None if each.is_contiguous() else each.stride() for each in traced.inputs.values()]
        # On a GPU a kernel's file is read at its first launch, and a cell's process runs no destructor.
        for folder in set(UNPACKED.findall(read_system_file("/proc/self/maps"))) - before:
            remove_afterwards(self.scratch, folder)
        self.state.share_with(model, traced)

        def run(tensors: list[torch.Tensor]) -> Sequence[torch.Tensor]:
            # It does not look at its inputs' strides, and reads them as those of the examples.
            return model(list(map(laid_out, tensors, strides)))

        return run

    def forget_graphs(self) -> None:
        super().forget_graphs()
        self.state = PackageState()

    def cause_of_error(self, tensor: str) -> str:
        return INLINED_STATE if self.state.is_inlined else ""

    def proof(self, metrics: dict[str, Any], events: list[Event] | None) -> Proof:
        if self.state.starts_elsewhere:
            return Proof(
                False, "the package gives other answers from its own first state than from the model's"
            )
        return super().proof(metrics, events)

    def remarks_on(self, artifact: Artifact) -> list[str]:
        if not (names := self.state.names_in(artifact.traced)):
            return []
        remarks = [f"The loaded package keeps state from call to call, in {', '.join(names)}."]
        if len(self.artifacts) > 1:
            remarks.append("The packages shared it, through load_constants(..., user_managed=True).")
        return remarks

    def code(self) -> dict[str, list[str]]:
        return {**super().code(), "lowered": self.lowered.texts}

    def dtype_shares(self, device: Device, events: list[Event] | None) -> DtypeShares:
        return shares_of_torchs_work(device, self.lowered.work) if self.lowered.texts else DtypeShares(None)

    def quantised_weights(self, module: torch.nn.Module, bits: int) -> int | None:
        return self.lowered.integer_bytes * 8 // bits if self.lowered.texts else None


def laid_out(tensor: torch.Tensor, strides: tuple[int, ...] | None) -> torch.Tensor:
    if strides is None:
        return tensor.contiguous()
    if tensor.stride() == strides:
        return tensor
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
