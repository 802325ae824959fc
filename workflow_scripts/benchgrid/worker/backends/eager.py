"""The model as it is, with no compiler of ours."""

from __future__ import annotations

from typing import Any

from benchgrid.core.record_parts import Proof
from benchgrid.worker.backends.base import Backend
from benchgrid.worker.checks.dtype_shares import DtypeShares
from benchgrid.worker.internals import dynamo
from benchgrid.worker.internals.profiler import Event, ran_compiled_code


class Eager(Backend):
    """A rewrite may bring kernels or a compiler of its own."""

    def compile_count(self) -> int:
        may_compile = self.spec.variant.rewrite and dynamo.is_imported()
        return (dynamo.compile_count() or 0) if may_compile else 0

    def hides_its_work(self, shares: DtypeShares, flops: int | None, eager_flops: int) -> bool:
        return bool(self.spec.variant.rewrite) and (not shares.shares or (eager_flops > 0 and not flops))

    def proof(self, metrics: dict[str, Any], events: list[Event] | None) -> Proof:
        if not ran_compiled_code(events or []):
            return Proof(True, "no compiled code ran")
        if self.spec.variant.rewrite:
            return Proof(True, "the rewrite ran as it is written, and called a compiler itself")
        return Proof(False, "the model compiles itself, so this is not eager")
