"""What all exported runtimes share: a call is exported when it is first made, and then runs the file."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import time
import traceback
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchgrid.core.record import Record
from benchgrid.core.record_parts import Proof
from benchgrid.core.spec import Spec
from benchgrid.core.text import count, digest
from benchgrid.worker.backends.base import Backend, marked
from benchgrid.worker.backends.export import ExportError, Flat, Traced, differing_axes, trace
from benchgrid.worker.backends.jit import toy
from benchgrid.worker.checks.step_counts import StepCounts
from benchgrid.worker.devices import MB, Device
from benchgrid.worker.gc_pause import gc_paused
from benchgrid.worker.internals.guards import ANY_SIZE, Guards, Shapes
from benchgrid.worker.internals.profiler import Event
from benchgrid.worker.workloads.base import Workload

Run = Callable[[list[torch.Tensor]], Sequence[torch.Tensor]]


class Artifact(NamedTuple):
    function: str
    traced: Traced
    guards: Guards
    path: Path
    """Of its main file. Others may lie beside it."""
    run: Run
    load_s: float


def sizes_in_words(guards: Guards, names: list[str], place: int) -> str:
    """Of the input at this place among `names`."""
    free = []
    for axis, sizes in enumerate(guards.sizes[place]):
        if twin := guards.twins.get((place, axis)):
            free.append(f"along axis {axis}, the size of {names[twin[0]]} along axis {twin[1]}")
        elif len(sizes) > 1:
            end = f"to {sizes[-1]}" if sizes.stop < ANY_SIZE else "on"
            span = f"along axis {axis}, from {sizes[0]} {end}"
            free.append(
                f"a size {span}, under the conditions below"
                if guards.are_on(place, axis)
                else f"any size {span}"
            )
    return "; ".join(free) or "only this shape"


class Runtime(Backend):
    runs_torch_operators = keeps_eagers_layouts = False
    takes_over_calls = True
    file_name: str
    """Of an artifact's main file."""

    def __init__(self, spec: Spec, scratch: Path) -> None:
        super().__init__(spec, scratch)
        self.folder = spec.model.get("folder") or spec.directory
        self.artifacts: list[Artifact] = []
        self._exports = 0
        self._is_in_eager = self._is_marking = False
        self._expected: list[Flat] = []
        self._batch_tensors: set[int] = set()

    @abstractmethod
    def save(self, traced: Traced, path: Path) -> None: ...

    @abstractmethod
    def load(self, traced: Traced, path: Path) -> Run: ...

    @abstractmethod
    def loader(self, file: str) -> list[str]:
        """Imports, and then lines that run `file` on the dict `inputs`, and give `outputs`."""

    def start_toolchain(self, device: Device) -> None:
        with gc_paused():
            self.set_up(device)
            try:
                self.compiled(toy)(torch.ones(3, 40).to(device.handle), torch.ones(40, 24).to(device.handle))
            except Exception:
                traceback.print_exc()  # if it matters, the model fails the same way
        self.forget_graphs()

    def attach(self, workload: Workload) -> None:
        self._expected = [Flat.of((batch.args, batch.kwargs)) for batch in workload.batches]
        self._batch_tensors = {id(tensor) for each in self._expected for tensor in each.tensors.values()}
        workload.compile(self.compiled)

    def _saved(
        self, function: Callable[..., Any], call: tuple[Any, Any], free_axes: list[list[int]]
    ) -> tuple[Traced, Path]:
        self._exports += 1
        with self.in_eager():  # it may call another function that is exported
            traced = trace(function, call, free_axes, self.folder)
        # A timed process finds here what the checked one saved.
        folder = self.scratch / "artifacts" / f"{len(self.artifacts)}-{digest(str(traced.program.graph))}"
        if not (folder / self.file_name).exists():
            folder.mkdir(parents=True, exist_ok=True)
            self.save(traced, folder / self.file_name)
        return traced, folder / self.file_name

    def _export(
        self, function: Callable[..., Any], call: tuple[Any, Any], free_axes: list[list[int]]
    ) -> Artifact:
        try:
            traced, path = self._saved(function, call, free_axes)
        except ExportError:
            if not any(free_axes):
                raise
            traceback.print_exc()  # with its sizes baked in, it may yet be exported
            traced, path = self._saved(function, call, [])
        start = time.perf_counter()
        run = self.load(traced, path)
        load_s, name = time.perf_counter() - start, getattr(function, "__name__", "forward")
        self.artifacts.append(Artifact(name, traced, traced.sizes.guards(), path, run, load_s))
        return self.artifacts[-1]

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        known: dict[Any, dict[Shapes, Artifact]] = {}
        # Walking a call's arguments would be timed, and a bare script does not do that.
        of_batches: dict[Any, tuple[Artifact, list[torch.Tensor]]] = {}

        def artifact_for(call: tuple[Any, Any], flat: Flat) -> Artifact:
            by_shapes, shapes = known.setdefault(flat.constants, {}), flat.shapes
            if shapes not in by_shapes:
                fitting = next((each for each in by_shapes.values() if each.guards.allow(shapes)), None)
                seen = [
                    *by_shapes,
                    *(each.shapes for each in self._expected if each.constants == flat.constants),
                ]
                by_shapes[shapes] = fitting or self._export(function, call, differing_axes(shapes, seen))
            return by_shapes[shapes]

        # With the same signature, which a model's callers may look at.
        @functools.wraps(function, assigned=(), updated=())
        def exported(*args: Any, **kwargs: Any) -> Any:
            if self._is_in_eager:
                return function(*args, **kwargs)
            given = (*map(id, args), *map(id, kwargs.values()))
            if not (found := of_batches.get((given, *kwargs))):
                flat = Flat.of((args, kwargs))
                found = artifact_for((args, kwargs), flat), list(flat.tensors.values())
                if self._batch_tensors.issuperset(given):
                    of_batches[(given, *kwargs)] = found
            artifact, tensors = found
            run = marked(artifact.run) if self._is_marking else artifact.run
            return artifact.traced.fill_output(run(tensors))

        return exported

    @contextlib.contextmanager
    def marking_graphs(self) -> Iterator[None]:
        self._is_marking = True
        try:
            yield
        finally:
            self._is_marking = False

    @contextlib.contextmanager
    def in_eager(self) -> Iterator[None]:
        self._is_in_eager = True
        try:
            yield
        finally:
            self._is_in_eager = False

    def forget_graphs(self) -> None:
        for artifact in self.artifacts:
            shutil.rmtree(artifact.path.parent)
        self.artifacts.clear()

    def compile_count(self) -> int:
        return self._exports

    def code(self) -> dict[str, list[str]]:
        return {**super().code(), "traced": [str(each.traced.program.graph) for each in self.artifacts]}

    def describe(self, record: Record, per_step: dict[str, float]) -> None:
        files = [path for each in self.artifacts for path in each.path.parent.iterdir()]
        record.metrics.update(
            peak_mem_mb=None,  # most of this process's is torch, and its copy of the weights
            graphs=len(self.artifacts),
            graph_breaks=0,
            recompiles=len(self.artifacts) - len({each.function for each in self.artifacts}),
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
        return {"fx_exported_{}.txt": self.code()["traced"]} if kind == "fx" else {}

    def keep_artifacts(self, folder: Path) -> None:
        folders = self._folders()
        for artifact, name in zip(self.artifacts, folders):
            shutil.copytree(artifact.path.parent, folder / name, dirs_exist_ok=True)
            remarks = self.remarks_on(artifact)
            if len(folders) > 1:
                others = ", ".join(
                    os.path.relpath(folder / each, folder / name) for each in folders if each != name
                )
                remarks.append(f"This file holds {artifact.function}, for the inputs below.")
                remarks.append(f"The step also ran the files in {others}")
            (folder / name / "load.py").write_text(self._script(artifact, remarks))

    def _folders(self) -> list[str]:
        first = self.artifacts[0].function if self.artifacts else ""
        return [
            f"{'other_shapes' if each.function == first else each.function}_{number}" if number else "."
            for number, each in enumerate(self.artifacts)
        ]

    def remarks_on(self, artifact: Artifact) -> list[str]:
        """For the head of its script."""
        return []

    def _script(self, artifact: Artifact, remarks: list[str]) -> str:
        traced, guards, names = artifact.traced, artifact.guards, list(artifact.traced.inputs)
        inputs = [
            f"    {name!r}: {self.array_of_ones(example)},  # {sizes_in_words(guards, names, place)}"
            for place, (name, example) in enumerate(traced.inputs.items())
        ]
        conditions = [f"# It is right only if {each}" for each in guards.as_python(names)]
        imports, *rest = self.loader(f"str(Path(__file__).with_name({artifact.path.name!r}))")
        shown = f"for name, output in zip({traced.outputs!r}, outputs):\n    print(name, output.shape)"
        head = [*(f"# {remark}" for remark in remarks), "from pathlib import Path", "", imports, ""]
        return "\n".join([*head, "inputs = {", *inputs, "}", *conditions, *rest, shown, ""])

    def array_of_ones(self, like: torch.Tensor) -> str:
        return f"numpy.ones({list(like.shape)}, {str(like.dtype).removeprefix('torch.')!r})"
