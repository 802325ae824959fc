"""What the worker asks of a backend."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchgrid.core.record import Record
from benchgrid.core.record_parts import Proof
from benchgrid.core.spec import Spec
from benchgrid.core.typed_json import Json
from benchgrid.worker.checks.dtype_shares import DtypeShares, shares_of_operators
from benchgrid.worker.checks.step_counts import StepCounts, counts_of_events
from benchgrid.worker.devices import Device
from benchgrid.worker.internals.profiler import IN_A_GRAPH, Event
from benchgrid.worker.loading import import_source, own_class
from benchgrid.worker.models.weight_only import integer_bytes, weights_of_products
from benchgrid.worker.workloads.base import Workload


def marked(graph: Callable[..., Any]) -> Callable[..., Any]:
    def run(*inputs: Any) -> Any:
        with torch.profiler.record_function(IN_A_GRAPH):
            return graph(*inputs)

    return run


class Shipment(NamedTuple):
    """What load.py must know of the files that hold one function. Its settings.json has these fields."""

    runtime: str
    inputs: dict[str, torch.Tensor]
    outputs: list[str]
    files: list[Json]
    options: Json
    remarks: Sequence[str] = ()


class Backend(ABC):
    """A family overrides what it does or can report. The defaults compile nothing."""

    profiles_checked_step = True
    """Whether the checked step runs under torch's profiler, whose events the proofs then get."""
    runs_torch_operators = True
    """Whether the operators in those events do the work, and do not just build a graph."""
    counts_per_step = False
    """Whether it has running totals, for which even a cell that is not timed runs a steady step."""
    takes_over_calls = False
    """Whether it is given single functions of the model, so that a part of the work may stay in eager."""
    keeps_eagers_layouts = True
    """Whether the same random numbers then fall on the same elements."""
    script: Sequence[str] = ()
    """Of a runtime, for the script of `explain`: lines that run an exported `program` on `inputs`."""

    def __init__(self, spec: Spec, scratch: Path) -> None:
        self.spec, self.scratch = spec, scratch
        self.notes: set[str] = set()
        if spec.backend.module:
            import_source(spec.backend.module, spec.directory)

    def set_up(self, device: Device) -> None:
        """What must be done before anything is compiled."""
        return None

    def start_toolchain(self, device: Device) -> None:
        """Sets up, and pays what every process pays once, so that it is not charged to the model."""
        self.set_up(device)

    def attach(self, workload: Workload) -> None:
        """Makes the workload's steps run on this backend."""
        return None

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Any function, as the model is run."""
        return function

    def marking_graphs(self) -> contextlib.AbstractContextManager[Any]:
        """Within it, each graph that has been compiled runs `marked`."""
        return contextlib.nullcontext()

    def in_eager(self) -> contextlib.AbstractContextManager[Any]:
        """Within it, what `compiled` gave runs the function as it was."""
        return contextlib.nullcontext()

    def forget_graphs(self) -> None:
        """The next step then compiles as the first did."""
        return None

    def cause_of_error(self, tensor: str) -> str:
        """A known fault that was found here, and that would make this tensor wrong. It ends a reason."""
        return ""

    def compile_count(self) -> int:
        """A number that grows whenever anything is compiled."""
        return 0

    def counters(self) -> dict[str, int]:
        """By the names that a variant's `counter` uses."""
        return {}

    def compile_phases(self) -> dict[str, float]:
        """The seconds so far in each phase or pass of compiling."""
        return {}

    def code(self) -> dict[str, list[str]]:
        """The texts of the graphs that were `traced`, and of those that were `lowered` in this process."""
        return {"traced": [], "lowered": []}

    def graphs(self) -> list[str]:
        """The model's graphs as text, at the lowest level that this backend shows."""
        code = self.code()
        return code["lowered"] or code["traced"]

    def running_totals(self) -> dict[str, float]:
        """Their difference across some steps is what those steps did."""
        return {}

    def describe(self, record: Record, per_step: dict[str, float]) -> None:
        """Adds what was compiled to the record. Call it before anything but the model has run."""
        return None

    @abstractmethod
    def proof(self, metrics: dict[str, Any], events: list[Event] | None) -> Proof:
        """Whether the step really ran on this backend."""

    def dtype_shares(self, device: Device, events: list[Event] | None) -> DtypeShares:
        """Which precisions did the checked step's work."""
        return shares_of_operators(device, events)

    def hides_its_work(self, shares: DtypeShares, flops: int | None, eager_flops: int) -> bool:
        """Whether the step's arithmetic ran where we cannot see it, as in another runtime."""
        return False

    def step_counts(self, events: list[Event] | None, metrics: dict[str, Any]) -> StepCounts:
        """Of the checked step."""
        return counts_of_events(events) if events else StepCounts()

    def collectives(self, events: list[Event] | None) -> list[str] | None:
        """The names of the checked step's exchanges between devices."""
        return None if events is None else [each.name for each in events if each.name.startswith("c10d::")]

    def quantised_weights(self, module: torch.nn.Module, bits: int) -> int | None:
        """How many weights the step reads in so many bits. None if that cannot be seen."""
        return sum(map(integer_bytes, weights_of_products(module))) * 8 // bits

    def keep_artifacts(self, folder: Path) -> dict[str, Shipment]:
        """Copies its exported files. Each function's are under a folder's name, from "." on."""
        return {}

    def dumps(self, kind: str) -> dict[str, list[str]]:
        """The texts of one kind of `dump`, under a file name in which `{}` stands for their number."""
        return {}

    def write_profile(self, workload: Workload, steps: int, folder: Path) -> None:
        """Adds what the backend's own profiler shows to the files of torch's."""
        return None


def backend_class(spec: Spec) -> type[Backend]:
    return own_class(f"backends.{spec.backend.family.code}")
