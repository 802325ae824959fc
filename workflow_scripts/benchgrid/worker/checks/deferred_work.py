"""Notices work that a step leaves for later: in a tensor that computes when it is read, or on a thread."""

from __future__ import annotations

import contextlib
import statistics
import sys
import threading
import time
from collections.abc import Collection, Iterator
from typing import Any

import torch

from benchgrid.core.record_parts import Proof
from benchgrid.worker.tensors import bytes_of, is_plain
from benchgrid.worker.trees import tensors_in

# A thread that has handed its result over still takes a moment to go back to sleep.
MOST_LEFT_SHARE, MOST_LEFT_MS = 0.1, 0.1
GLIMPSED = 256
READ_BY = {*dir(torch.Tensor), "full_tensor"}


def subclasses_in(value: Any) -> list[str]:
    """A tensor that overrides a method by an attribute counts as one."""
    tensors = tensors_in(value)
    kinds = set(map(type, tensors)) - {torch.Tensor, torch.nn.Parameter}
    own = {name for each in tensors for name in vars(each) if name in READ_BY}
    return sorted(
        [
            *(f"{kind.__module__}.{kind.__qualname__}" for kind in kinds),
            *(f"Tensor with its own {name}" for name in own),
        ]
    )


def glimpse_of(result: Any) -> list[bytes]:
    """A few elements from all over each tensor, taken sooner than any thread could finish them."""
    tensors = (
        each.detach()
        for each in tensors_in(result)
        if is_plain(each) and each.is_cpu and each.is_contiguous()
    )
    return [bytes_of(each.view(-1)[:: each.numel() // GLIMPSED + 1]).tobytes() for each in tensors]


def cpu_seconds(thread: threading.Thread) -> float | None:
    """None once it has ended."""
    if sys.platform == "linux" and thread.native_id:
        with contextlib.suppress(OSError):
            return time.clock_gettime(~thread.native_id << 3 | 6)  # the kernel's id for that thread's clock
    return None


def cpu_seconds_of_other_threads() -> float:
    return time.process_time() - time.thread_time()


class DeferredWork:
    """Make it before the backend is imported: the threads that exist by then are the model's own.

    Native threads spin while they wait, so their CPU time says nothing. What they leave undone is a wrong
    answer, since a checked step's result is read as soon as its clock stops.
    """

    def __init__(self) -> None:
        self._models_threads = set(threading.enumerate())
        self._subclasses: set[str] = set()
        self._has_changed = False
        self._left_ms: list[tuple[float, float]] = []

    def look_at(self, result: Any) -> None:
        self._subclasses.update(subclasses_in(result))

    @contextlib.contextmanager
    def reading(self, result: Any, step_ms: float) -> Iterator[None]:
        """Enter it as soon as the step has ended, and read the result within it."""
        others, left_s = cpu_seconds_of_other_threads(), 0.0
        before = {
            each: cpu_seconds(each) for each in threading.enumerate() if each not in self._models_threads
        }
        glimpse = glimpse_of(result)
        self.look_at(result)
        yield
        self._has_changed |= glimpse != glimpse_of(result)
        for thread, start in before.items():
            if start is not None:
                end = cpu_seconds(thread)
                left_s += cpu_seconds_of_other_threads() - others if end is None else end - start
        self._left_ms.append((1000 * left_s, step_ms))

    def proof(self, eagers_subclasses: Collection[str]) -> Proof:
        if others := sorted(self._subclasses - set(eagers_subclasses)):
            return Proof(
                False, f"it gives a {others[0]} where eager gives plain memory, so its work may be unfinished"
            )
        if self._has_changed:
            return Proof(False, "its result was still being written after its step had ended")
        if self._left_ms:
            left_ms, step_ms = map(statistics.median_low, zip(*self._left_ms))
            if left_ms > MOST_LEFT_SHARE * step_ms + MOST_LEFT_MS:
                return Proof(False, f"another thread worked on for {left_ms:.2g} ms after its step had ended")
        return Proof(True, "its steps ended with their results in plain memory, and no thread still at work")
