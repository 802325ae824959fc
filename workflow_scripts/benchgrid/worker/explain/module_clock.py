"""Divides the time of an eager step among some of its modules."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from benchgrid.core.findings import STEP
from benchgrid.worker.trees import tensors_in
from benchgrid.worker.workloads.base import Workload
from benchgrid.worker.workloads.training import Training

CLAIMED = "benchgrid"


class ModuleClock:
    """A module's own time is that of its call, and of the backward pass of that, less the other `names`'."""

    def __init__(self, workload: Workload, names: Collection[str]) -> None:
        self.workload, self.names = workload, [STEP, *names]
        self.called: set[str] = set()
        self.steps: list[dict[str, int]] = []
        """Nanoseconds."""
        self._spent = dict.fromkeys(self.names, 0)
        self._owner, self._since = STEP, 0
        self._follows_backward = isinstance(workload, Training)
        if isinstance(workload, Training):
            workload.around_backward = self._around_backward
        # Hooks would cost more, and make torch's own transformer layers leave their fast path.
        for name, layer in workload.module.named_modules():
            if name in names:
                vars(layer)["forward"] = self._clocked(name, layer.forward)

    def _clocked(self, name: str, forward: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(forward)
        def clocked(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return forward(*args, **kwargs)
            caller = self._owner
            self.called.add(name)
            self._hand_over(name, (args, kwargs))
            result = forward(*args, **kwargs)
            self._hand_over(caller, result)
            return result

        return clocked

    def _hand_over(self, owner: str, made: Any = None) -> None:
        """`made` is what the last owner has computed. The clock stands still in here."""
        self.workload.device.finish_step()
        self._spent[self._owner] += time.perf_counter_ns() - self._since
        if made is not None and self._follows_backward:
            self._claim(made, self._owner)
        self._owner, self._since = owner, time.perf_counter_ns()

    def _claim(self, made: Any, owner: str) -> None:
        """Each node of the backward pass that leads there, and has no owner yet."""

        def before_node(_: Any) -> None:
            self._hand_over(owner)

        nodes: list[Any] = [tensor.grad_fn for tensor in tensors_in(made)]
        while nodes:
            if (node := nodes.pop()) is not None and CLAIMED not in node.metadata:
                node.metadata[CLAIMED] = True
                node.register_prehook(before_node)
                nodes += [following for following, _ in node.next_functions]

    @contextlib.contextmanager
    def _around_backward(self) -> Iterator[None]:
        yield
        self._hand_over(STEP)

    def step(self) -> Any:
        self._spent = dict.fromkeys(self.names, 0)
        self._owner, self._since = STEP, time.perf_counter_ns()
        result = self.workload.step()
        self._hand_over(STEP)
        self.steps.append(self._spent)
        return result

    def take_last(self, steps: int) -> dict[str, list[float]]:
        """Each module's milliseconds in each of them."""
        taken, self.steps = self.steps[-steps:], []
        return {name: [each[name] / 1e6 for each in taken] for name in self.names}
