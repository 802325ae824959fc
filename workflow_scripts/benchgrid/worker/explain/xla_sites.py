"""The source lines at which a step of lazy tensors falls back to the host, transfers data or recompiles."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from benchgrid.core.typed_json import Json
from benchgrid.worker.explain.capture import ModuleNames, calling_frames
from benchgrid.worker.internals import xla
from benchgrid.worker.source_lines import source_line
from benchgrid.worker.trees import tensors_in
from benchgrid.worker.workloads.base import Workload

TRANSFERS = {"to the device": "TransferToDeviceTime", "to the host": "TransferFromDeviceTime"}
SETTLING_STEPS = 2


class Traced(NamedTuple):
    function: str
    module: str
    source: str
    shapes: list[torch.Size]
    numbers: list[float]


def events_so_far() -> Counter[tuple[str, str]]:
    counters = (xla.counters() or {}).items()
    events = Counter({("fallback", name): n for name, n in counters if name.startswith("aten::")})
    events.update({("transfer", way): xla.how_often(name) for way, name in TRANSFERS.items()})
    return events


class CountedCalls(TorchFunctionMode):
    """Reads torch_xla's counters around each call of torch."""

    def __init__(self, workload: Workload, folder: str | None) -> None:
        super().__init__()
        self.names, self.folder = ModuleNames(workload.module), folder
        self.events: Counter[tuple[str, ...]] = Counter()
        self.calls: list[Traced] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, before = getattr(function, "__name__", ""), events_so_far()
        result = function(*args, **kwargs or {})
        frames = list(calling_frames())
        source = source_line(((each.f_code.co_filename, each.f_lineno) for each in frames), self.folder)
        place = self.names.running(frames), "the backward pass" if name == "backward" else source
        events = events_so_far() - before
        falls_back = any(kind == "fallback" and "scalar_dense" not in what for kind, what in events)
        for (kind, what), n in events.items():
            if kind == "fallback" or not falls_back:  # a fallback's own transfers go without saying
                self.events[(kind, what, *place)] += n
        if name != "__get__":
            numbers = [each for each in (*args, *(kwargs or {}).values()) if isinstance(each, (int, float))]
            self.calls.append(
                Traced(name, *place, [each.shape for each in tensors_in([args, result])], numbers)
            )
        return result


def first_change(before: list[Traced], now: list[Traced]) -> Json:
    """Another shape always needs another program, and another number only at times."""
    for what, fields in (
        ("another operator or shape", ("function", "shapes")),
        ("another number", ("numbers",)),
    ):
        for earlier, call in zip(before, now):
            if any(getattr(earlier, field) != getattr(call, field) for field in fields):
                where = {"module": call.module, "source": call.source}
                return {"what": f"{call.function} has {what} than in the step before", **where}
    return {"what": "no call differs from the step before", "module": "", "source": ""}


def xla_sites(workload: Workload, folder: str | None) -> list[Json]:
    """`workload` is on XLA's device, and not under torch.compile, which would trace the counting too."""
    for _ in range(SETTLING_STEPS):
        workload.step()
    with CountedCalls(workload, folder) as earlier:
        workload.step()
    compiles = xla.how_often("CompileTime")
    with CountedCalls(workload, folder) as counted:
        workload.step()
    sites = [
        {"kind": kind, "what": what, "module": module, "source": source, "per_step": n}
        for (kind, what, module, source), n in counted.events.most_common()
    ]
    if recompiles := xla.how_often("CompileTime") - compiles:
        sites.insert(
            0, {"kind": "recompile", **first_change(earlier.calls, counted.calls), "per_step": recompiles}
        )
    return sites
