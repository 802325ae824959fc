"""Runs a graph forward and backward, in eager or on a backend."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from benchgrid.worker.devices import Device
from benchgrid.worker.explain.graph import Graph, copy_of, in_the_role_of, snapshot
from benchgrid.worker.trees import tensors_in

Change = Callable[[torch.Tensor], torch.Tensor]
COTANGENT_SEED = 1


def cotangents_for(outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """Random ones: the gradient of a plain sum vanishes behind a softmax or a norm."""
    generator = torch.Generator().manual_seed(COTANGENT_SEED)
    return [torch.randn(each.shape, generator=generator).to(each) for each in outputs]


class Runner:
    def __init__(
        self, graph: Graph, device: Device, compiled: Callable[[Any], Any] = lambda function: function
    ) -> None:
        self.graph, self.device = graph, device
        self.function = compiled(graph.on(device.handle).module)
        self.written = graph.written_inputs
        self.cotangents: list[torch.Tensor] | None = None
        self._weights: dict[int, torch.Tensor] = {}

    def _place(self, tensor: torch.Tensor, change: Change) -> torch.Tensor:
        placed = copy_of(tensor, change if tensor.is_floating_point() else torch.clone)
        placed = placed.to(self.device.handle) if tensor.device.type == self.graph.device.type else placed
        return in_the_role_of(tensor, placed)

    def inputs(self, change: Change = torch.clone) -> list[torch.Tensor]:
        """Without gradients the weights stay as they are, since a backend may fold them in."""
        for place, tensor in enumerate(self.graph.inputs):
            if isinstance(tensor, torch.nn.Parameter) and not self.graph.grad and place not in self._weights:
                self._weights[place] = self._place(tensor, torch.clone)
        inputs = [
            self._weights[place] if place in self._weights else self._place(tensor, change)
            for place, tensor in enumerate(self.graph.inputs)
        ]
        self.device.finish_step()
        return inputs

    def run(self, *inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        """The outputs, the gradients, and the inputs that it may have written."""
        self.device.begin_step()
        with self.graph.modes(self.device.handle):
            given = [each.clone() if place in self.written else each for place, each in enumerate(inputs)]
            outputs = tensors_in(self.function(*given))
        answers = {f"output.{place}": each for place, each in enumerate(outputs)}
        wanted = {f"gradient.{place}": each for place, each in enumerate(inputs) if each.requires_grad}
        if wanted and self.graph.grad and (ends := [each for each in outputs if each.requires_grad]):
            self.cotangents = self.cotangents or cotangents_for(ends)
            leaves = list(wanted.values())
            answers.update(
                zip(wanted, torch.autograd.grad(ends, leaves, self.cotangents, materialize_grads=True))
            )
        self.device.finish_step()
        written = {f"input.{place}": each for place, each in enumerate(given) if place not in self._weights}
        return {**answers, **written}

    def step(self) -> Callable[[], Any]:
        """A function to time."""
        return functools.partial(self.run, *self.inputs())


def lowered(graph: Graph, device: Device) -> Graph:
    """As ATen's operators, with those of the backward pass, and with autocast's casts spelt out."""
    runner = Runner(graph, device)
    runner.run(*runner.inputs())
    inputs, cotangents = runner.inputs(), runner.cotangents or []

    def both_passes(inputs: list[torch.Tensor], cotangents: list[torch.Tensor]) -> list[torch.Tensor]:
        runner.cotangents = cotangents
        return [each for name, each in runner.run(*inputs).items() if not name.startswith("input")]

    count = len(inputs)
    traced = make_fx(lambda *all_: both_passes(all_[:count], list(all_[count:])))(*inputs, *cotangents)
    given = [snapshot(each.detach()) for each in (*runner.inputs(), *cotangents)]
    return replace(graph, module=traced, inputs=given, grad=False, autocast=None)
