"""What a step changes beside its result, and how to put that back."""

from __future__ import annotations

import contextlib
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchgrid.worker.checks.dropout_rates import RATE_NAME
from benchgrid.worker.tensors import bytes_of, is_plain, is_sharded, overwrite
from benchgrid.worker.trees import SCALARS, attributes_of, children_of
from benchgrid.worker.workloads.base import Workload

DEEPEST, ALIGNMENT = 8, 64
# From this many bytes on, mapping a file is quicker than reading it.
LARGE_BYTES = 2**22
INPUTS = "the inputs"
# How the names of a module's buffers and caches begin.
OF_THE_MODULE = "state."
# Of a module's attributes, these are torch's own bookkeeping, its weights or its layers.
NOT_STATE = frozenset(vars(torch.nn.Module()))


def is_state(attribute: str) -> bool:
    """Not fully_shard's bookkeeping either, whose tensors have no memory between steps."""
    return attribute not in NOT_STATE and not attribute.startswith("__composable_api")


class SavedTensors:
    """On disk, where they add nothing to the cell's peak memory."""

    def __init__(self, path: Path, tensors: list[torch.Tensor]) -> None:
        self._path = path
        self._places: dict[int, tuple[torch.Tensor, torch.Size, int]] = {}
        with open(path, "wb") as file:
            for tensor in (each for each in tensors if is_plain(each) or is_sharded(each)):
                file.write(bytes(-file.tell() % ALIGNMENT))
                self._places[id(tensor)] = tensor, tensor.shape, file.tell()
                file.write(bytes_of(tensor).data)

    def restore(
        self, tensor: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor] | None = None
    ) -> None:
        """In place, so that the compiled code that was timed runs again."""
        _, shape, offset = self._places.get(id(tensor), (None, None, 0))
        if shape == tensor.shape and tensor.numel():
            with open(self._path, "rb") as file:
                if (size := tensor.numel() * tensor.element_size()) < LARGE_BYTES:
                    data = np.fromfile(file, np.uint8, size, offset=offset)
                else:
                    data = np.memmap(file, np.uint8, "c", offset, size)
            saved = torch.from_numpy(data).view(tensor.dtype).view(tensor.shape)
            overwrite(tensor, change(saved) if change else saved)


def contents_of(holder: Any) -> Any:
    if isinstance(holder, (list, deque)):
        return list(holder)
    return dict(holder) if isinstance(holder, dict) else attributes_of(holder)


def put_back(holder: Any, contents: Any) -> None:
    if isinstance(holder, (list, deque)):
        holder.clear()
        holder.extend(contents)
        return
    is_dict, now = isinstance(holder, dict), contents_of(holder)
    for key in now.keys() - contents.keys():
        holder.pop(key) if is_dict else object.__delattr__(holder, key)
    for key, item in contents.items():
        is_rate = type(item) is float and RATE_NAME.search(str(key))  # a check may have lowered it
        if key not in now or not (now[key] is item or is_rate):
            holder.__setitem__(key, item) if is_dict else object.__setattr__(holder, key, item)


class Holdings(NamedTuple):
    """What one layer holds beside its weights and sublayers, or what the inputs hold."""

    tensors: dict[str, torch.Tensor]
    scalars: dict[str, Any]
    holders: list[Any]
    """The lists, dicts and objects that those are in."""


def holdings_of(roots: list[tuple[str, Any]], seen: dict[int, Any]) -> Holdings:
    found = Holdings({}, {}, [])
    waiting = [(name, value, 0) for name, value in roots]
    for name, value, depth in waiting:
        if isinstance(value, torch.Tensor):
            if not (isinstance(value, torch.nn.Parameter) and value.requires_grad) and is_plain(value):
                found.tensors[name] = value
        elif isinstance(value, SCALARS):
            found.scalars[name] = repr(value)
        elif depth < DEEPEST and id(value) not in seen:
            seen[id(value)] = value
            children = [] if isinstance(value, np.ndarray) else children_of(value)
            if children or isinstance(value, (list, deque, dict)):
                found.holders.append(value)
            waiting += [(name + suffix, child, depth + 1) for suffix, child in children]
    return found


def digest_of(tensor: torch.Tensor) -> tuple[torch.Size, int]:
    return tensor.shape, zlib.crc32(bytes_of(tensor).data)


class State:
    """What changes in one step only, such as a table that is filled on first use, is left as it is.

    What changes in step after step is put back before each. Python's numbers are put back only in a model
    whose tensors are: a counter of its own may be what makes it flush a cache every tenth step.
    """

    def __init__(self, workload: Workload, path: Path, with_weights: bool = True) -> None:
        self.workload, self._path = workload, path
        self._settled: State | None = None
        self._first = dict(self._survey())
        self._contents = {
            owner: [(holder, contents_of(holder)) for holder in held.holders]
            for owner, held in self._first.items()
        }
        # They change in every train step, which is the step's purpose.
        self._trained = (
            [*workload.module.parameters(), *workload.module.buffers()] if workload.training else []
        )
        held = [tensor for each in self._first.values() for tensor in each.tensors.values()]
        self._saved = SavedTensors(
            path, list({id(t): t for t in held + (self._trained if with_weights else [])}.values())
        )
        self._last = self._signatures()
        self._changed_once: set[str] = set()
        self._filled_once: set[str] = set()
        self.recurring: set[str] = set()
        """The layers, or the inputs, that are put back."""

    def _survey(self) -> Iterator[tuple[str, Holdings]]:
        seen: dict[int, Any] = {}
        batches = self.workload.batches
        numbers = [f" of batch {number}" for number in range(1, len(batches) + 1)] if batches[1:] else [""]
        roots = [(f"input{number}", batch.inputs) for number, batch in zip(numbers, batches)]
        roots += [(f"labels{number}", batch.labels) for number, batch in zip(numbers, batches)]
        yield INPUTS, holdings_of(roots, seen)
        for name, layer in self.workload.module.named_modules(prefix=OF_THE_MODULE[:-1]):
            own = {key: value for key, value in vars(layer).items() if is_state(key)}
            own |= dict(layer.named_parameters(recurse=False))  # a frozen one may be a cache, or a teacher's
            buffers = vars(layer)["_buffers"]
            held = holdings_of(
                [(f"{name}.{key}", value) for key, value in (*own.items(), *buffers.items())], seen
            )
            held.holders.extend([vars(layer), buffers] if isinstance(buffers, dict) else [vars(layer)])
            yield name, held

    def tensors(self) -> dict[str, torch.Tensor]:
        """Buffers, caches and inputs, as they are now."""
        return {name: tensor for _, held in self._survey() for name, tensor in held.tensors.items()}

    def _signatures(self) -> dict[str, tuple[dict[str, Any], dict[str, Any]]]:
        trained = set(map(id, self._trained))
        return {
            owner: (
                {name: digest_of(t) for name, t in held.tensors.items() if id(t) not in trained},
                held.scalars,
            )
            for owner, held in self._survey()
        }

    def observe(self) -> bool:
        """After a step. Returns whether it is now known what to put back; if not, run and observe another."""
        now, last = self._signatures(), self._last
        changed = {owner for owner in last if now.get(owner) != last[owner]} - self.recurring
        in_tensors = {owner for owner in changed if owner in now and now[owner][0] != last[owner][0]}
        again = changed & (self._changed_once | {INPUTS})
        if again & in_tensors or self.recurring:
            self.recurring |= again
        self._last = now
        self._changed_once |= changed
        self._filled_once |= in_tensors
        return not (changed if self.recurring else in_tensors)

    @property
    def is_carried(self) -> bool:
        """Whether the model itself hands something from each step to the next."""
        return bool(self.recurring - {INPUTS})

    def keep_as_settled(self) -> None:
        """After warm-up. What only the first step changed may change again on other inputs."""
        if self._filled_once - self.recurring:
            self._settled = State(self.workload, self._path.with_suffix(".settled"), with_weights=False)

    def restore(self, owner: str) -> None:
        for holder, contents in self._contents[owner]:
            put_back(holder, contents)
        for tensor in self._first[owner].tensors.values():
            self._saved.restore(tensor)

    def restore_all(self) -> None:
        for owner in self._first:
            self.restore(owner)
        self.workload.device.finish_step()

    @property
    def needs_rewinding(self) -> bool:
        return bool(self.recurring or self._settled)

    def rewind(self, weights_too: bool = False) -> None:
        """So that the next step does the work of the first."""
        for owner in self.recurring:
            self.restore(owner)
        if self._settled:
            for owner in self._filled_once - self.recurring:
                self._settled.restore(owner)
        for tensor in self._trained if weights_too else []:
            self._saved.restore(tensor)
        if self.needs_rewinding or (weights_too and self._trained):
            self.workload.device.finish_step()

    def reset(self, change: Callable[[torch.Tensor], torch.Tensor] | None = None) -> None:
        """To before any training. `change` gives a trained weight's value from its first."""
        self.rewind()
        if self._trained:
            for tensor in self._trained:
                self._saved.restore(tensor, change if tensor.requires_grad else None)
            self.workload.forget_training()
            self.workload.device.finish_step()


@contextlib.contextmanager
def undone(workload: Workload, scratch: Path) -> Iterator[None]:
    """Afterwards, the inputs and all attributes of the layers but their trained weights are as before."""
    state = State(workload, scratch / "undone", with_weights=False)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        state.restore_all()
