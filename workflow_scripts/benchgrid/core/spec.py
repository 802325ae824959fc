"""The spec: all that a process needs to know to measure one cell."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from benchgrid.core.backends import BackendRow
from benchgrid.core.cell import Cell
from benchgrid.core.devices import DEVICES, DeviceRow, defined_device
from benchgrid.core.precisions import PRECISIONS, WEIGHT_BITS, Precision
from benchgrid.core.reference import ROUNDED_PRODUCTS
from benchgrid.core.revision import Revision
from benchgrid.core.variants import Variant
from benchgrid.core.workloads import WorkloadRow, workload_of

# Each level does the work of those before it.
LEVELS = ("counts", "accuracy", "time")


def includes(level: str, wanted: str) -> bool:
    return LEVELS.index(level) >= LEVELS.index(wanted)


@dataclass
class Spec:
    cell: Cell
    fingerprint: str
    model: dict[str, Any]
    """The suite's entry, with its choices for this device and mode made."""
    precision: str
    """As the cell's, but with `default` resolved."""
    backend: BackendRow
    variant: Variant
    python: str
    variables: dict[str, str]
    """From the config. The launcher adds the automatic ones on the host that runs the cell."""
    reference: str
    """The folder, within the run's, of the answers that the cell is checked against."""
    reference_variables: dict[str, str]
    auto_env: bool
    threads: int | None
    seed: int
    steps: int
    budget_s: float
    measure: str
    extras: list[str] = field(default_factory=list)
    """`profile`, and the kinds of dump."""
    directory: str | None = None
    """Where the config's paths start."""
    own_precision: dict[str, Any] | None = None
    own_device: dict[str, Any] | None = None
    """These two are from `define`."""
    memory_mb: int | None = None
    """Of the host, by the size of the weights, where the suite gives that."""
    uncertainty: float = 0
    """A cell whose speed-up is known to within this share takes fewer turns. 0 never does."""
    replicates: int = 1
    """Whose samples are pooled for the percentiles."""
    check_steps: int = 1
    """Of training, in the accuracy check."""
    measured_because: str = ""
    """What had changed since this cell's earlier record. Only a job's spec has it."""
    before: dict[str, Any] | None = None
    """Its figures then, and its reference. Only a job's spec has them."""
    revision: Revision | None = None
    """Whose code it runs, in place of the working tree's."""
    control: Spec | None = None
    """The cell that this one's speed is judged against. It is no part of the fingerprint."""

    @property
    def precision_row(self) -> Precision:
        return Precision(**self.own_precision) if self.own_precision else PRECISIONS[self.precision]

    @property
    def weight_bits(self) -> int | None:
        """Of a precision that quantises only the weights."""
        return None if self.own_precision else WEIGHT_BITS.get(self.precision)

    @property
    def quality(self) -> str | None:
        """The entry's measure of it, where that is taken."""
        return self.model.get("quality") if includes(self.measure, "accuracy") else None

    @property
    def workload(self) -> WorkloadRow:
        return workload_of(self.model, self.cell.mode)

    @property
    def micro_batches(self) -> int:
        """Whose gradients a train step adds up."""
        return int(self.model.get("accumulate", 1))

    @property
    def ranks(self) -> int:
        """Its processes. XLA drives all its devices from one."""
        return 1 if self.backend.xla else self.variant.devices

    @property
    def may_be_served(self) -> bool:
        """Only a cell whose answers are checked is put under load."""
        return bool(self.model.get("traffic")) and includes(self.measure, "accuracy")

    @property
    def is_plain_eager(self) -> bool:
        """Whether it runs the very code that its reference ran, with no compiler, rewrite or padding."""
        return not (self.backend.compiles or self.variant.rewrite or self.variant.has_fixed_shapes)

    @property
    def tolerance(self) -> float | None:
        """The user's own, from the entry or from `define`. It is no part of the fingerprint."""
        own: float | None = self.model.get("tolerance")
        return self.own_precision["tolerance"] if own is None and self.own_precision else own

    @property
    def compile_arguments(self) -> dict[str, Any]:
        """torch.compile's, beside the backend."""
        options = {**self.backend.options, **self.variant.compile.get("options", {})}
        shapes = {"dynamic": not self.variant.has_fixed_shapes} if self.variant.shapes else {}
        return {**shapes, **self.variant.compile, **({"options": options} if options else {})}

    @property
    def device_row(self) -> DeviceRow:
        return defined_device(**self.own_device) if self.own_device else DEVICES[self.cell.device]

    @property
    def reference_precisions(self) -> list[str]:
        may_round = self.device_row.is_tpu and self.precision in ("fp32", "native")
        return [self.precision, ROUNDED_PRODUCTS] if may_round else [self.precision]

    @property
    def reference_device(self) -> str:
        return "cpu" if self.device_row.reference_on_cpu else self.cell.device

    @property
    def sets_threads(self) -> bool:
        """Whether the thread counts are ours to set, and so to prove."""
        return self.auto_env and not {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & set(self.variables)

    def to_json(self) -> dict[str, Any]:
        parts = {"cell": self.cell._asdict(), "backend": vars(self.backend), "variant": vars(self.variant)}
        data = {**vars(self), **parts}
        if data.pop("control") and self.control:
            # Only what differs, which keeps a large plan small.
            data["control"] = {name: v for name, v in self.control.to_json().items() if v != data.get(name)}
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Spec:
        """For the worker, which needs no control."""
        fields: dict[str, Any] = {**data, "cell": Cell.of(data["cell"]), "control": None}
        fields.update(backend=BackendRow(**data["backend"]), variant=Variant(**data["variant"]))
        return cls(**{**fields, "revision": data["revision"] and Revision(*data["revision"])})


def with_whole_control(stored: dict[str, Any]) -> dict[str, Any]:
    """Of what `Spec.to_json` gave."""
    control = stored.get("control")
    return {**stored, "control": {**stored, **control, "control": None}} if control else stored
