"""The model as it is, with no compiler."""

from __future__ import annotations

from typing import Any

from benchgrid.core.record_parts import Proof
from benchgrid.worker.backends.base import Backend
from benchgrid.worker.internals.profiler import Event, ran_compiled_code


class Eager(Backend):
    def proof(self, metrics: dict[str, Any], events: list[Event] | None) -> Proof:
        if ran_compiled_code(events or []):
            return Proof(False, "the model compiles itself, so this is not eager")
        return Proof(True, "no compiled code ran")
