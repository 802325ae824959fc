"""What all exported runtimes share: a call is exported when it is first made, and then runs the file."""

from __future__ import annotations

import functools
import shutil
import time
import traceback
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchgrid.core.record import Record
from benchgrid.core.record_parts import Proof
from benchgrid.core.spec import Spec
from benchgrid.core.text import count, digest
from benchgrid.worker.backends.base import Backend
from benchgrid.worker.backends.jit import toy
from benchgrid.worker.checks.step_counts import StepCounts
from benchgrid.worker.devices import MB, Device
from benchgrid.worker.gc_pause import gc_paused
from benchgrid.worker.internals.profiler import Event
from benchgrid.worker.models.workload import Workload
from benchgrid.worker.runtimes.export import ANY_SIZE, Flat, Shapes, Traced, trace

Run = Callable[[list[torch.Tensor]], Sequence[torch.Tensor]]


class Artifact(NamedTuple):
    traced: Traced
    path: Path
    """Of its main file. Others may lie beside it."""
    run: Run
    load_s: float


def in_words(sizes: range) -> str:
    return "any size" + f" from {sizes[0]}" * (sizes[0] > 1) + f" up to {sizes[-1]}" * (sizes.stop < ANY_SIZE)


class Runtime(Backend):
    profiles_checked_step = runs_torch_operators = keeps_eagers_layouts = False

    def __init__(self, spec: Spec, scratch: Path) -> None:
        super().__init__(spec, scratch)
        self.folder = spec.model.get("folder") or spec.directory
        self.artifacts: list[Artifact] = []
        self._exports = 0
        self._expected: list[Flat] = []
        self._batch_tensors: set[int] = set()

    @abstractmethod
    def save(self, traced: Traced, folder: Path) -> Path:
        """Returns the main file."""

    @abstractmethod
    def load(self, traced: Traced, path: Path) -> Run: ...

    @abstractmethod
    def loader(self, file: str) -> list[str]:
        """Imports, and then lines that run `file` on the dict `inputs`, and give `outputs`."""

    def start_toolchain(self, device: Device) -> None:
        with gc_paused():
            try:
                self.compiled(toy)(torch.ones(3, 40).to(device.handle), torch.ones(40, 24).to(device.handle))
            except Exception:
                traceback.print_exc()  # if it matters, the model fails the same way
        self.forget_graphs()

    def attach(self, workload: Workload) -> None:
        self._expected = [Flat.of((batch.args, batch.kwargs)) for batch in workload.batches]
        self._batch_tensors = {id(tensor) for each in self._expected for tensor in each.tensors.values()}
        workload.compile(self.compiled)

    def _export(self, function: Callable[..., Any], call: tuple[Any, Any], seen: list[Shapes]) -> Artifact:
        self._exports += 1
        (folder := self.scratch / f"artifact_{self._exports}").mkdir()
        path = self.save(traced := trace(function, call, seen, self.folder), folder)
        start = time.perf_counter()
        run = self.load(traced, path)
        self.artifacts.append(Artifact(traced, path, run, time.perf_counter() - start))
        return self.artifacts[-1]

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        known: dict[Any, dict[Shapes, Artifact]] = {}
        # Walking a call's arguments would be timed, and a bare script does not do that.
        of_batches: dict[Any, tuple[Artifact, list[torch.Tensor]]] = {}

        def artifact_for(call: tuple[Any, Any], flat: Flat) -> Artifact:
            by_shapes, shapes = known.setdefault(flat.constants, {}), flat.shapes
            if shapes not in by_shapes:
                fitting = next((each for each in by_shapes.values() if each.traced.takes(shapes)), None)
                seen = [
                    *by_shapes,
                    *(each.shapes for each in self._expected if each.constants == flat.constants),
                ]
                by_shapes[shapes] = fitting or self._export(function, call, seen)
            return by_shapes[shapes]

        # With the same signature, which a model's callers may look at.
        @functools.wraps(function, assigned=(), updated=())
        def exported(*args: Any, **kwargs: Any) -> Any:
            given = (*map(id, args), *map(id, kwargs.values()))
            if not (found := of_batches.get((given, *kwargs))):
                flat = Flat.of((args, kwargs))
                found = artifact_for((args, kwargs), flat), list(flat.tensors.values())
                if self._batch_tensors.issuperset(given):
                    of_batches[(given, *kwargs)] = found
            artifact, tensors = found
            return artifact.traced.fill_output(artifact.run(tensors))

        return exported

    def forget_graphs(self) -> None:
        for artifact in self.artifacts:
            shutil.rmtree(artifact.path.parent)
        self.artifacts.clear()

    def compile_count(self) -> int:
        return self._exports

    def graphs(self) -> list[str]:
        return [str(each.traced.program.graph) for each in self.artifacts]

    def describe(self, record: Record, per_step: dict[str, float]) -> None:
        files = [path for each in self.artifacts for path in each.path.parent.iterdir()]
        record.metrics.update(
            peak_mem_mb=None,  # most of this process's is torch, and its copy of the weights
            graphs=len(self.artifacts),
            graph_breaks=0,
            recompiles=max(len(self.artifacts) - 1, 0),
            graph_hash=digest(self.graphs()),
            artifact_mb=sum(path.stat().st_size for path in files) / MB,
            load_s=sum(each.load_s for each in self.artifacts),
        )

    def proof(self, metrics: dict[str, Any], events: list[Event] | None) -> Proof:
        if not self.artifacts:
            return Proof(False, "nothing was exported: the step never calls the module")
        return Proof(True, f"{self.spec.backend.runtime} ran {count(len(self.artifacts), 'exported graph')}")

    def step_counts(self, events: list[Event] | None, metrics: dict[str, Any]) -> StepCounts:
        return StepCounts()

    def dumps(self, kind: str) -> dict[str, list[str]]:
        return {"fx_exported_{}.txt": self.graphs()} if kind == "fx" else {}

    def keep_artifacts(self, folder: Path) -> None:
        for number, artifact in enumerate(self.artifacts):
            target = folder / f"other_shapes_{number}" if number else folder
            shutil.copytree(artifact.path.parent, target, dirs_exist_ok=True)
            (target / "load.py").write_text(self._script(artifact))

    def _script(self, artifact: Artifact) -> str:
        traced, inputs = artifact.traced, []
        for (name, example), sizes in zip(traced.inputs.items(), traced.sizes):
            free = [f"{in_words(each)} along axis {axis}" for axis, each in enumerate(sizes) if each[1:]]
            remark = ", ".join(free) or "only this shape"
            inputs.append(f"    {name!r}: {self.array_of_ones(example)},  # {remark}")
        imports, *rest = self.loader(f"str(Path(__file__).with_name({artifact.path.name!r}))")
        shown = f"for name, output in zip({traced.outputs!r}, outputs):\n    print(name, output.shape)"
        return "\n".join(
            ["from pathlib import Path", "", imports, "", "inputs = {", *inputs, "}", *rest, shown, ""]
        )

    def array_of_ones(self, like: torch.Tensor) -> str:
        return f"numpy.ones({list(like.shape)}, {str(like.dtype).removeprefix('torch.')!r})"
