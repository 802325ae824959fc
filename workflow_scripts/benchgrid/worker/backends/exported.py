"""What all exported runtimes share: a call is exported when it is first made, and then runs the file."""

from __future__ import annotations

import contextlib
import functools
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
from benchgrid.core.typed_json import Json
from benchgrid.worker.backends.base import Backend, Shipment, marked
from benchgrid.worker.backends.export import ExportError, Flat, Traced, differing_axes, trace
from benchgrid.worker.backends.jit import toy
from benchgrid.worker.checks.step_counts import StepCounts
from benchgrid.worker.devices import MB, Device
from benchgrid.worker.gc_pause import gc_paused
from benchgrid.worker.internals.guards import ANY_SIZE, Guards, Shapes
from benchgrid.worker.internals.profiler import Event
from benchgrid.worker.models.inputs import map_inputs
from benchgrid.worker.workloads.base import CallToTrace, Workload

Run = Callable[[list[torch.Tensor]], Sequence[torch.Tensor]]


class Artifact(NamedTuple):
    function: str
    traced: Traced
    guards: Guards
    path: Path
    """Of its main file. Others may lie beside it."""
    run: Run
    load_s: float


def allowed_sizes(guards: Guards, names: list[str]) -> Json:
    """For load.py: the least and the most along each axis of each input, and what else must hold."""
    twins = [
        f"{names[one]}.shape[{axis}] == {names[other]}.shape[{its}]"
        for (one, axis), (other, its) in guards.twins.items()
    ]
    sizes = [[[each[0], each[-1] if each.stop < ANY_SIZE else None] for each in own] for own in guards.sizes]
    return {"sizes": sizes, "conditions": [*twins, *guards.as_python(names)]}


def with_single_rows(guards: Guards) -> Guards:
    """Tracing takes a free batch size to be at least 2. That 1 is right too is left to the checks."""
    sizes = [
        [range(1, own[0].stop), *own[1:]] if own and own[0][:2] == range(2, 4) else own
        for own in guards.sizes
    ]
    return guards._replace(sizes=sizes)


def down_to_nothing(guards: Guards) -> Guards:
    """As `with_single_rows`, for every free size. A decoder gets one token, or a past of none."""
    sizes = [[range(each.stop) if each[:2] == range(2, 4) else each for each in own] for own in guards.sizes]
    return guards._replace(sizes=sizes)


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
        self._free_axes: list[list[int]] | None = None
        self._call_to_trace: CallToTrace | None = None

    @abstractmethod
    def save(self, traced: Traced, path: Path) -> None: ...

    @abstractmethod
    def load(self, traced: Traced, path: Path) -> Run: ...

    def load_options(self) -> Json:
        """With which load.py opens its files."""
        return {}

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
        self._free_axes = workload.free_axes()
        self._call_to_trace = workload.call_to_trace()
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
        return self._loaded(function, traced, path)

    def _loaded(self, function: Callable[..., Any], traced: Traced, path: Path) -> Artifact:
        start = time.perf_counter()
        run = self.load(traced, path)
        load_s, name = time.perf_counter() - start, getattr(function, "__name__", "forward")
        self.artifacts.append(Artifact(name, traced, traced.sizes.guards(), path, run, load_s))
        return self.artifacts[-1]

    def _export_for_traffic(
        self, function: Callable[..., Any], call: tuple[Any, Any], flat: Flat
    ) -> Artifact:
        """One file then serves all batch sizes, where the model allows that."""
        axes = self._free_axes or []
        if axes and all(0 in own for own in axes):
            doubled = map_inputs(lambda each: torch.cat([each, each]) if len(each) == 1 else each, call)
            made = self._export(function, doubled, axes)
            self.artifacts[-1] = made = made._replace(guards=with_single_rows(made.guards))
            if made.guards.allow(flat.shapes):
                return made
            axes = [own[1:] for own in axes]
        return self._export(function, call, axes)

    def _export_for_all_lengths(
        self, function: Callable[..., Any], call: tuple[Any, Any], free_axes: list[list[int]], flat: Flat
    ) -> Artifact:
        """With its sizes baked in, a decoder would need a file for each token."""
        made = self._loaded(function, *self._saved(function, call, free_axes))
        self.artifacts[-1] = made = made._replace(guards=down_to_nothing(made.guards))
        if not made.guards.allow(flat.shapes):
            raise ExportError("the model's code depends on the number of tokens, so no one file can decode")
        return made

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        known: dict[Any, dict[Shapes, Artifact]] = {}
        # Walking a call's arguments would be timed, and a bare script does not do that.
        of_batches: dict[Any, tuple[Artifact, list[torch.Tensor]]] = {}

        def artifact_for(call: tuple[Any, Any], flat: Flat) -> Artifact:
            by_shapes, shapes = known.setdefault(flat.constants, {}), flat.shapes
            if shapes not in by_shapes:
                fitting = next((each for each in by_shapes.values() if each.guards.allow(shapes)), None)
                if self._call_to_trace and not fitting:
                    fitting = self._export_for_all_lengths(function, *self._call_to_trace(call), flat)
                if self._free_axes is not None:
                    fitting = fitting or self._export_for_traffic(function, call, flat)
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

    def keep_artifacts(self, folder: Path) -> dict[str, Shipment]:
        by_function: dict[Any, list[Artifact]] = {}
        for artifact in self.artifacts:
            by_function.setdefault((artifact.function, *artifact.traced.inputs), []).append(artifact)
        homes = [
            f"{own[0].function}_{[each.path for each in self.artifacts].index(own[0].path)}"
            for own in by_function.values()
        ]
        return {
            home: self._shipment(own, folder / home)
            for home, own in zip([".", *homes[1:]], by_function.values())
        }

    def _shipment(self, artifacts: list[Artifact], folder: Path) -> Shipment:
        first, files = artifacts[0].traced, []
        for number, artifact in enumerate(artifacts):
            path = Path(f"other_shapes_{number}" if number else "", artifact.path.name)
            shutil.copytree(artifact.path.parent, folder / path.parent, dirs_exist_ok=True)
            files.append({"path": str(path), **allowed_sizes(artifact.guards, list(first.inputs))})
        runtime, remarks = str(self.spec.backend.runtime), self.remarks_on(artifacts[0])
        return Shipment(runtime, first.inputs, first.outputs, files, self.load_options(), remarks)

    def remarks_on(self, artifact: Artifact) -> list[str]:
        """For whoever loads it."""
        return []
