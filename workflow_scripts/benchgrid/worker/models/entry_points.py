"""Finds the methods through which a step enters its model. They are what a user would compile."""

from __future__ import annotations

import functools
import inspect
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from benchgrid.worker.models.placement import EntryPoint
from benchgrid.worker.models.state import undone
from benchgrid.worker.parallel import group
from benchgrid.worker.trees import tensors_in
from benchgrid.worker.workloads.base import Workload


@dataclass
class Call:
    method: EntryPoint
    inner: list[Call] = field(default_factory=list)
    maps_tensors: bool = False
    """Whether it took and gave tensors, unlike one that clears a cache or splits a text."""

    @property
    def is_forward(self) -> bool:
        return self.method.name == "forward"

    @property
    def drives_a_model(self) -> bool:
        """As generate() does, whose loop over forward nobody would unroll."""
        own_forward = EntryPoint(self.method.layer, "forward")
        return any(each.method == own_forward or each.drives_a_model for each in self.inner)

    @property
    def runs_a_layer(self) -> bool:
        return any(each.is_forward or each.runs_a_layer for each in self.inner)


def worth_compiling(calls: list[Call], in_a_driver: bool = False) -> Iterator[EntryPoint]:
    for call in calls:
        is_bookkeeping = in_a_driver and (call.method.name.startswith("_") or not call.runs_a_layer)
        if call.is_forward or (call.maps_tensors and not call.drives_a_model and not is_bookkeeping):
            yield call.method
        else:
            yield from worth_compiling(call.inner, in_a_driver or call.drives_a_model)


def methods_of(layer: torch.nn.Module) -> list[str]:
    """Without those that every module has."""
    names = {"forward", *dir(type(layer))} - (set(dir(torch.nn.Module)) - {"forward"})
    return [
        name
        for name in names
        if not name.startswith("__") and inspect.isfunction(inspect.getattr_static(type(layer), name, None))
    ]


class CallTree:
    def __init__(self) -> None:
        self.outermost: list[Call] = []
        self._running: list[Call] = []

    def _watched(self, method: EntryPoint) -> Callable[..., Any]:
        original = getattr(method.layer, method.name)

        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._running and self._running[-1].is_forward:  # which is compiled whole
                return original(*args, **kwargs)
            (self._running[-1].inner if self._running else self.outermost).append(call := Call(method))
            self._running.append(call)
            try:
                result = original(*args, **kwargs)
            finally:
                self._running.pop()
            call.maps_tensors = bool(tensors_in((args, kwargs)) and tensors_in(result))
            return result

        return watched

    def watch(self, module: torch.nn.Module) -> None:
        for layer in module.modules():
            vars(layer).update({name: self._watched(EntryPoint(layer, name)) for name in methods_of(layer)})


def rehearsed(workload: Workload, scratch: Path) -> list[EntryPoint]:
    tree = CallTree()
    with undone(workload, scratch):  # which also ends the watch
        tree.watch(workload.module)
        try:
            workload.run_without_training()
        except Exception:
            traceback.print_exc()  # if it matters, the step fails the same way
    return list(dict.fromkeys(worth_compiling(tree.outermost)))


def find_entry_points(workload: Workload, scratch: Path) -> None:
    """A step that we do not know is run once in eager. Ranks exchange gradients only by way of forward."""
    if (known := workload.known_entry_points()) is not None:
        workload.entry_points = known
    elif workload.own_step and group.size() == 1:
        workload.entry_points = rehearsed(workload, scratch)
