"""Runs a step in eager, and keeps a sketch of what each module took and gave, and of what that came from."""

from __future__ import annotations

import contextlib
import functools
import itertools
import linecache
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from benchgrid.core.findings import STEP
from benchgrid.core.reference import UNSEEN
from benchgrid.worker.checks.answers import CARRIED, OWN, Answers
from benchgrid.worker.checks.dropout_rates import NEGLIGIBLE_RATE, dropout_at
from benchgrid.worker.checks.sketch import sketch_leaves
from benchgrid.worker.checks.trials import Trials
from benchgrid.worker.explain.capture import ModuleNames, calling_frames
from benchgrid.worker.explain.module_pairs import Layout
from benchgrid.worker.failures import describe_failure
from benchgrid.worker.internals import dynamo
from benchgrid.worker.internals.views import base_of, version_of
from benchgrid.worker.models.state import State, digest_of
from benchgrid.worker.source_lines import NOT_THE_MODELS, line_that_raised, source_line
from benchgrid.worker.trees import named_leaves, tensors_in
from benchgrid.worker.workloads.base import Workload
from benchgrid.worker.workloads.training import Training

# A key-value cache hands all layers' tensors to each layer, and generating text calls each many times.
MOST_OF_A_CALL, MOST_VALUES = 12, 30_000


class Point(NamedTuple):
    """Where a tensor enters or leaves a module."""

    module: str
    call: int
    is_input: bool
    path: str
    """Within the arguments or the result, such as `.logits`."""


class Value(NamedTuple):
    sketches: Answers
    sources: frozenset[Point]
    """The last points that its data passed."""
    callers: tuple[str, ...]
    """The modules around the call, innermost first."""


class Event(NamedTuple):
    what: str
    module: str
    source: str


@dataclass
class Trace:
    """Of one step."""

    layout: Layout
    values: dict[Point, Value] = field(default_factory=dict)
    """In the order in which they were seen."""
    calls: Counter[str] = field(default_factory=Counter)
    lines: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each module, the text and the place of each line that its own code ran."""
    weights_read: dict[str, None] = field(default_factory=dict)
    """In the order of their first use."""
    gradients: dict[str, Answers] = field(default_factory=dict)
    """By the name of the weight or input. One that got none is left out."""
    buffers: dict[str, Answers] = field(default_factory=dict)
    """After the step."""
    written_buffers: list[str] = field(default_factory=list)
    writes: dict[str, Event] = field(default_factory=dict)
    """The first to each input."""
    failure: Event | None = None


def sketched(leaf: Any, name: str = "output") -> Answers:
    return {key: each._replace(elements=None) for key, each in sketch_leaves([(name, leaf)]).items()}


def named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    return ((path, leaf) for path, leaf in named_leaves(value, name) if isinstance(leaf, torch.Tensor))


def inputs_of(workload: Workload) -> dict[str, torch.Tensor]:
    inputs, labels = workload.placed
    return dict([*named_tensors(inputs, "input"), *named_tensors(labels, "labels")])


class Recorder(TorchFunctionMode):
    """Hooks see the modules, and the mode follows the data between them."""

    def __init__(self, trace: Trace, workload: Workload, folder: str | None) -> None:
        super().__init__()
        self.trace, self.folder, self.module = trace, folder, workload.module
        self._sources = WeakIdKeyDictionary()
        self._weights = {id(weight): name for name, weight in workload.module.named_parameters()}
        self._unwritten = {name: (each, version_of(each)) for name, each in inputs_of(workload).items()}
        self._running: list[tuple[str, int, frozenset[Point]]] = []
        self._is_paused = False

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for name, layer in self.module.named_modules():
                if not isinstance(layer, torch.jit.ScriptModule):  # which takes none
                    enter, leave = (functools.partial(each, name) for each in (self._enter, self._leave))
                    hooks.enter_context(layer.register_forward_pre_hook(enter, with_kwargs=True))
                    hooks.enter_context(layer.register_forward_hook(leave, always_call=True))
            yield

    def _sources_of(self, tensors: Iterable[Any]) -> frozenset[Point]:
        return frozenset().union(*(self._sources.get(each, ()) for each in tensors if torch.is_tensor(each)))

    def keep(self, point: Point, leaf: Any, otherwise: frozenset[Point] = frozenset()) -> None:
        """`otherwise` are its sources if it came from a kernel that torch does not see."""
        callers = tuple(name for name, _, _ in reversed(self._running))
        self.trace.values[point] = Value(sketched(leaf), self._sources_of([leaf]) or otherwise, callers)
        if torch.is_tensor(leaf):
            self._sources[leaf] = frozenset([point])

    def _keep_all(self, value: Any, at: Point, otherwise: frozenset[Point] = frozenset()) -> None:
        if len(self.trace.values) < MOST_VALUES or not at.module:
            for path, tensor in itertools.islice(named_tensors(value), MOST_OF_A_CALL):
                if id(tensor) not in self._weights and not tensor.is_meta:
                    self.keep(at._replace(path=path), tensor, otherwise)

    def _enter(self, name: str, layer: Any, args: Any, kwargs: Any) -> None:
        if not self._is_paused:
            with self._paused():
                call = self.trace.calls[name]
                self.trace.calls[name] += 1
                self._keep_all((args, kwargs), Point(name, call, True, ""))
                self._running.append((name, call, self._sources_of(tensors_in((args, kwargs)))))

    def _leave(self, name: str, layer: Any, args: Any, result: Any) -> None:
        if not self._is_paused and self._running and self._running[-1][0] == name:
            with self._paused():
                _, call, inputs = self._running.pop()
                self._keep_all(result, Point(name, call, False, ""), inputs)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return function(*args, **kwargs)
        with self._paused():  # a backward pass may run modules again
            result = function(*args, **kwargs)
            if made := tensors_in(args[0] if getattr(function, "__name__", "") == "__setitem__" else result):
                self._follow(tensors_in((args, kwargs)), made)
        return result

    def _follow(self, given: list[torch.Tensor], made: list[torch.Tensor]) -> None:
        sources, module = self._sources_of(given), self._running[-1][0] if self._running else STEP
        for tensor in made:
            self._sources[tensor] = sources
            if any(tensor is each for each in given) and (base := base_of(tensor)) is not None:
                self._sources[base] = sources | self._sources_of([base])
        for tensor in given:
            if id(tensor) in self._weights:
                self.trace.weights_read.setdefault(self._weights[id(tensor)])
        place = self._note_the_line(module)
        for name, (tensor, version) in list(self._unwritten.items()):
            if version_of(tensor) != version:
                self.trace.writes[name] = Event(name, module, place)
                del self._unwritten[name]

    def _note_the_line(self, module: str) -> str:
        for frame in calling_frames():
            if not (file := frame.f_code.co_filename).startswith(NOT_THE_MODELS):
                place = source_line([(file, frame.f_lineno)], self.folder)
                text = linecache.getline(file, frame.f_lineno).strip()
                self.trace.lines.setdefault(module, {}).setdefault(text, place)
                return place
        return ""


class Tracer:
    """Takes the trials of the accuracy check, but with no dropout, clipping or update."""

    def __init__(self, workload: Workload, scratch: Path, folder: str | None) -> None:
        self.workload, self.folder, self.layout = workload, folder, Layout.of(workload.module)
        if isinstance(workload, Training):
            workload.update = lambda: None  # type: ignore[method-assign]
        self.trials = Trials(State(workload, scratch / "traced"), workload.spec.seed)
        self._first: Trace | None = None

    def _warm_up(self) -> Trace:
        """As before the check, so that code which remembers something has had its chance."""
        state = self.trials.state
        self._first = self._traced_step()
        while not (self._first.failure or state.observe()):
            state.rewind()
            self.workload.step()
        state.keep_as_settled()
        return self._first

    def _start(self, trial: str, change: str | None) -> None:
        trials = self.trials
        trials.change = change
        starts = {OWN: trials.start_own, UNSEEN: trials.start_unseen, CARRIED: trials.start_carried}
        starts.get(trial, lambda: trials.start_changed(change, trial))()

    def trace(self, trial: str = OWN, change: str | None = None, nudged: bool = False) -> Trace:
        """`change` makes the trial's inputs. `nudged` moves the weights by about a rounding."""
        # A rewrite may call a compiler itself, which would compile the hooks too.
        stance = (
            torch.compiler.set_stance("force_eager") if dynamo.is_imported() else contextlib.nullcontext()
        )
        with stance, dropout_at(NEGLIGIBLE_RATE, self.workload.module):
            try:
                if (first := self._first or self._warm_up()).failure:
                    return first
                self._start(trial, change)
                if nudged:
                    self.trials.nudge_weights()
                trace = self._traced_step()
            except Exception as error:
                trace = Trace(self.layout, failure=self._failure(error))
            finally:
                self.trials.return_to_own_inputs()
        # A write in the first step may be why a later one raises.
        return replace(self._first or trace, failure=trace.failure) if trace.failure else trace

    def _failure(self, error: Exception) -> Event:
        traceback.print_exc()
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        module = ModuleNames(self.workload.module).running(reversed(frames))
        return Event(describe_failure(error).reason, module, line_that_raised(error, self.folder))

    def _traced_step(self) -> Trace:
        workload, trace = self.workload, Trace(self.layout)
        inputs, recorder = inputs_of(workload), Recorder(trace, workload, self.folder)
        before = {name: digest_of(each) for name, each in (*inputs.items(), *workload.module.named_buffers())}
        try:
            with recorder.hooked(), recorder:
                result = workload.step()
        except Exception as error:
            trace.failure = self._failure(error)
            return trace
        for path, leaf in named_leaves(result, ""):
            recorder.keep(Point(STEP, 0, False, path), leaf)
        # The recorder misses a kernel's write, and sees one that was undone.
        written = [name for name, each in inputs.items() if digest_of(each) != before[name]]
        trace.writes = {name: trace.writes.get(name, Event(name, "", "")) for name in written}
        for name, buffer in workload.module.named_buffers():
            trace.buffers[name] = sketched(buffer, "state")
            if digest_of(buffer) != before.get(name):
                trace.written_buffers.append(name)
        for name, tensor in (*workload.module.named_parameters(), *inputs.items()):
            if (
                workload.training
                and tensor.is_leaf
                and (gradient := workload.gradient_of(tensor)) is not None
            ):
                trace.gradients[name] = sketched(gradient, f"gradient.{name}")
        return trace
