"""Writes other values into the tensors that a step reads, so that the same compiled code runs on them."""

from __future__ import annotations

import contextlib
import zlib
from typing import Any, NamedTuple

import torch

from benchgrid.worker.checks.unseen import CHANGES, EXTREMES, Draw, is_continuous, shifted
from benchgrid.worker.cores import OneThread
from benchgrid.worker.models.inputs import map_inputs
from benchgrid.worker.tensors import bytes_of, is_plain, overwrite
from benchgrid.worker.trees import named_leaves
from benchgrid.worker.workloads.base import Workload


class Input(NamedTuple):
    given: torch.Tensor
    """The model's tensor before any cast or move. Values are drawn there, so that all cells get the same."""
    own: torch.Tensor
    """A copy of its first values."""
    copies: list[torch.Tensor]
    """What the step reads in its place, where that is other memory."""
    is_label: bool
    bounds: list[float] | None


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def is_same_memory(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.device == other.device and one.data_ptr() == other.data_ptr()


def inputs_of(workload: Workload) -> list[Input]:
    placed, found = dict(named_leaves(workload.placed, "")), {}
    for name, given in named_leaves(workload.given, ""):
        copy = placed.get(name)
        if not (isinstance(given, torch.Tensor) and isinstance(copy, torch.Tensor)):
            continue
        if not (is_plain(given) and given.numel() and given.shape == copy.shape) or given.is_conj():
            continue
        if id(given) not in found:
            own, bounds = as_real(given.detach()).clone(), workload.input_range
            is_within = bounds and bounds[0] <= own.min().item() and own.max().item() <= bounds[1]
            found[id(given)] = Input(
                given.detach(), own, [], name[:3] == "[1]", bounds if is_within else None
            )
        copies = found[id(given)].copies
        if not is_same_memory(given, copy) and all(each is not copy for each in copies):
            copies.append(copy)
    if workload.input_range and not any(each.bounds for each in found.values()):
        raise ValueError(f"no input lies within the entry's input_range, {workload.input_range}: correct it")
    return list(found.values())


class InputWriter:
    """Make it while the inputs have their first values."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self._inputs = workload, inputs_of(workload)
        self._change: str | None = None
        self._draws: list[tuple[Input, torch.Tensor, Draw]] = []
        self._copies = [(each.given, copy) for each in self._inputs for copy in each.copies]
        self._is_written = False
        self._one_thread = OneThread()

    def choose(self, change: str | None) -> bool:
        """Returns whether it touches any input."""
        if change != self._change:
            self.restore()
            self._change, self._draws = change, []
            for each in self._inputs if change else ():
                # Some types, such as uint16, have hardly any operators.
                with contextlib.suppress(RuntimeError):
                    is_spared = each.is_label and change in EXTREMES
                    if not is_spared and (draw := {**CHANGES, **EXTREMES}[str(change)](each.own)):
                        self._draws.append((each, as_real(each.given), draw))
        return bool(self._draws)

    @property
    def has_endless_draws(self) -> bool:
        """Whole numbers only change places, and a few of them soon repeat an order."""
        only_moves = CHANGES.get(self._change or "") is shifted
        return not only_moves and any(is_continuous(each.own) for each, _, _ in self._draws)

    def write(self, number: int) -> None:
        if not self._draws:
            return
        self._is_written = True
        with self._one_thread:
            for each, out, draw in self._draws:
                draw(number, out)
                if each.bounds:
                    out.copy_(out.double().clamp(*each.bounds))
            self._send()

    def _send(self) -> None:
        # Only after all are written, since inputs may be views of one tensor.
        for given, copy in self._copies:
            overwrite(copy, given)
        if self._copies:
            self.workload.device.finish_step()

    def digest(self) -> int:
        return hash(tuple(zlib.crc32(bytes_of(each.given).data) for each, _, _ in self._draws))

    @property
    def differs(self) -> bool:
        return any(not torch.equal(out, each.own) for each, out, _ in self._draws)

    def restore(self) -> None:
        if self._is_written:
            for each, out, _ in self._draws:
                out.copy_(each.own)
            self._send()
            self._is_written = False

    def in_new_tensors(self) -> Any:
        """The inputs and labels as they are now, with the same shapes and strides."""

        def copied(tensor: torch.Tensor) -> torch.Tensor:
            if not is_plain(tensor):
                return tensor
            new = tensor.detach().new_empty_strided(tensor.shape, tensor.stride())
            return new.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)

        return map_inputs(copied, self.workload.given)
