"""Keeps every step at the same work, outside the clock and outside the backend's counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from benchgrid.worker.backends.base import Backend
from benchgrid.worker.models.state import State
from benchgrid.worker.parallel import group
from benchgrid.worker.tensors import dense

DIVERGES = "its training diverges to NaN or infinity, so the weights were put back before each timed step"


class Upkeep:
    def __init__(self, state: State, backend: Backend) -> None:
        self.state, self.backend = state, backend
        self.diverges = self._saw_divergence = False
        self._compiles = 0
        self._totals: dict[str, float] = defaultdict(float)

    def compile_count(self) -> int:
        return sum(group.of_all(self.backend.compile_count() - self._compiles))

    def running_totals(self) -> dict[str, float]:
        return {name: total - self._totals[name] for name, total in self.backend.running_totals().items()}

    def leave_out_compiles_since(self, compiles: int) -> None:
        """`compiles` is what the backend counted then."""
        self._compiles += self.backend.compile_count() - compiles

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        compiles, totals = self.backend.compile_count(), self.backend.running_totals()
        yield
        self.leave_out_compiles_since(compiles)
        for name, total in self.backend.running_totals().items():
            self._totals[name] += total - totals.get(name, 0)

    def before_step(self) -> None:
        if self.state.needs_rewinding or self.diverges:
            with self.uncounted():
                self.state.rewind(weights_too=self.diverges)

    def after_warm_up_step(self) -> bool:
        """Whether it is known what a step changes."""
        settled = all(group.of_all(self.state.observe()))
        self.before_step()
        return settled

    def look_for_divergence(self) -> None:
        """Also before the weights are put back, which would hide it."""
        workload = self.state.workload
        if self.diverges or not workload.training:
            return
        with self.uncounted():
            watched = (
                list(workload.module.parameters()) if workload.last_loss is None else [workload.last_loss]
            )
            self._saw_divergence |= not all(group.of_all(all(dense(t).isfinite().all() for t in watched)))

    def has_just_diverged(self) -> bool:
        """If so, the last steps ran on NaN and do not count, and the next will not."""
        self.look_for_divergence()
        if self.diverges or not self._saw_divergence:
            return False
        self.diverges = True
        with self.uncounted():
            self.state.reset()
            self.state.workload.step()  # it makes the optimizer's state
        return True
