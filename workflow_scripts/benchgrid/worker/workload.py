"""A model at its precision on its device, and the one step that is timed and checked."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.errors import choose
from benchgrid.core.precisions import Precision
from benchgrid.core.spec import Spec
from benchgrid.worker.devices import Device
from benchgrid.worker.libraries import Built
from benchgrid.worker.models import resolve
from benchgrid.worker.trees import map_tensors, tensors_in


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def loss_of(output: Any, labels: torch.Tensor | None) -> torch.Tensor:
    own = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(own, torch.Tensor):
        return own.mean()
    tensors = [tensor for tensor in tensors_in(output) if tensor.requires_grad]
    if not tensors:
        raise ValueError("no output depends on a trainable weight, so this model cannot train")
    if labels is not None:
        return torch.nn.functional.cross_entropy(widened(tensors[0]), labels)
    if len(tensors) == 1 and tensors[0].dim() == 0:
        return tensors[0]
    # Needs no target, has bounded gradients, and unlike a mean is not constant after a norm layer.
    return functools.reduce(torch.add, [widened(tensor).square().log1p().mean() for tensor in tensors])


def move_keeping_ties(module: torch.nn.Module, device: torch.device) -> None:
    """Moving to XLA makes new parameters, which unties shared weights and so changes the model."""
    places: dict[int, list[tuple[torch.nn.Module, str]]] = {}
    for layer in module.modules():
        for name, parameter in layer.named_parameters(recurse=False, remove_duplicate=False):
            places.setdefault(id(parameter), []).append((layer, name))
    module.to(device)
    for first, *others in places.values():
        for layer, name in others:
            setattr(layer, name, getattr(*first))


class Workload:
    def __init__(self, spec: Spec, built: Built, precision: Precision, device: Device) -> None:
        self.device, self.training = device, spec.cell.mode == "train"
        self.module = built.module
        self.forward: Callable[..., Any] = built.module
        self._dtype = precision.dtype and getattr(torch, precision.dtype)
        self._channels_last = spec.variant.channels_last
        self._autocast: Callable[[], Any] = contextlib.nullcontext
        if precision.autocast:
            self._autocast = functools.partial(
                torch.autocast, device.handle.type, getattr(torch, precision.autocast)
            )
        self.module._apply(self._cast)
        move_keeping_ties(self.module, device.handle)
        self.args, self.kwargs, self.labels = self.place(built)
        self.optimizer = self._make_optimizer(spec.model) if self.training else None
        torch.set_grad_enabled(self.training)

    def _cast(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._dtype and tensor.is_floating_point():
            tensor = tensor.to(self._dtype)
        if self._channels_last and tensor.dim() == 4:
            tensor = tensor.to(memory_format=torch.channels_last)
        return tensor

    def place(self, built: Built) -> tuple[tuple[Any, ...], dict[str, Any], torch.Tensor | None]:
        inputs, labels = map_tensors(
            lambda tensor: self._cast(tensor.detach()).to(self.device.handle), (built.inputs, built.labels)
        )
        if isinstance(inputs, dict):
            return (), inputs, labels
        return (inputs if isinstance(inputs, tuple) else (inputs,)), {}, labels

    def _make_optimizer(self, entry: dict[str, Any]) -> torch.optim.Optimizer:
        options = dict(entry["optimizer"])
        name = options.pop("name")
        if self.device.handle.type == "cpu":
            options.pop("capturable", None)  # XLA's cells want it, and their reference on the CPU refuses it
        known = [each for each in dir(torch.optim) if each[0].isupper()]
        make = (
            resolve(name, entry["folder"])
            if ":" in name
            else getattr(torch.optim, choose(name, known, "optimizer"))
        )
        return make([weight for weight in self.module.parameters() if weight.requires_grad], **options)

    @property
    def inputs(self) -> list[torch.Tensor]:
        return tensors_in((self.args, self.kwargs, self.labels))

    def step(self) -> Any:
        """Returns once the device has finished. The result must outlive the wait, or XLA skips it."""
        self.device.begin_step()
        if self.optimizer is None:
            with self._autocast():
                result = self.forward(*self.args, **self.kwargs)
        else:
            self.optimizer.zero_grad(set_to_none=True)
            with self._autocast():
                result = loss_of(self.forward(*self.args, **self.kwargs), self.labels)
            result.backward()
            self.optimizer.step()
            result = result.detach()
        self.device.finish_step()
        return result

    def _changeable(self) -> dict[str, torch.Tensor]:
        weights = self.module.named_parameters() if self.training else []
        inputs = ((f"input {index}", tensor) for index, tensor in enumerate(self.inputs))
        return dict([*weights, *self.module.named_buffers(), *inputs])

    def save_state(self, path: Path) -> None:
        """On disk, where it adds nothing to the cell's peak memory."""
        made = {name: t for name, t in self._changeable().items() if not torch.nn.parameter.is_lazy(t)}
        torch.save({name: tensor.detach().cpu() for name, tensor in made.items()}, path)

    def restore_state(self, path: Path) -> None:
        """In place, so that the compiled code that was timed runs again. A cache that grew is left alone."""
        state = torch.load(path, weights_only=False)
        with torch.no_grad():
            for name, tensor in self._changeable().items():
                saved = state.get(name)
                if saved is None or saved.shape != tensor.shape or tensor.layout != torch.strided:
                    continue
                if 0 not in tensor.stride() and not torch.equal(tensor.cpu(), saved):
                    tensor.copy_(saved)
        if self.optimizer:
            self.optimizer.state.clear()
        self.device.finish_step()
