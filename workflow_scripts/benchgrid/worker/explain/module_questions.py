"""The questions about modules, by which a rewrite or a revision is compared with the original."""

from __future__ import annotations

import gc
import pickle
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from benchgrid.core.precisions import Precision
from benchgrid.core.record_parts import IN_A_SERIES
from benchgrid.core.reference import UNSEEN, truth_for
from benchgrid.core.typed_json import Json
from benchgrid.core.worker_task import WorkerTask
from benchgrid.worker.checks.answers import CARRIED, OWN, draw_names
from benchgrid.worker.checks.reference import check_room_for_truth, precision_of, weights_in
from benchgrid.worker.checks.unseen import EXTREMES
from benchgrid.worker.explain.departure import Comparison
from benchgrid.worker.explain.module_trace import Trace, Tracer
from benchgrid.worker.explain.trial import rule_for
from benchgrid.worker.workloads.base import Workload

# A model is freed only by a collection, which takes longer than tracing a small one.
MANY_WEIGHTS = 10**7
UNSEEN_REMARK = "with inputs that it had not seen"
CARRIED_REMARK = "from the state that the step before left"


class ModuleQuestions:
    """`build` gives the cell's workload in eager at some precision, and its model's checksum."""

    def __init__(
        self, task: WorkerTask, build: Callable[[Precision], tuple[Workload, str]], folder: str | None
    ) -> None:
        self.task, self.spec, self.build, self.folder = task, task.spec, build, folder
        self._kept: tuple[Precision, Tracer] | None = None
        self._checksum = ""

    def forget_model(self) -> None:
        is_large = self._kept and weights_in(self._kept[1].workload.module) > MANY_WEIGHTS
        self._kept = None
        if is_large:
            gc.collect()

    def _tracer(self, precision: Precision | None = None) -> Tracer:
        """One model is held at a time."""
        precision = precision or self.spec.precision_row
        if not self._kept or self._kept[0] != precision:
            self.forget_model()
            workload, self._checksum = self.build(precision)
            self._kept = precision, Tracer(workload, self.task.scratch, self.folder)
        return self._kept[1]

    def trials(self, reason: str, unseen: str | None, drawn: str | None, draws: int) -> Json:
        """Extreme inputs come first if the check failed on them. Otherwise the model may not take them."""
        workload = self._tracer().workload
        found: list[tuple[str, str | None, str]] = [
            (each, each, f"with {each}") for each in EXTREMES if each in reason
        ]
        found.append((OWN, None, ""))
        # In train that trial moves the weights too, which makes another model of one that has folded some.
        is_folded = workload.training and workload.counterparts and workload.counterparts.has_new_weights
        if (unseen or workload.training) and not is_folded:
            found.append((UNSEEN, unseen, UNSEEN_REMARK))
        if CARRIED_REMARK in reason:
            found.append((CARRIED, None, CARRIED_REMARK))
        if IN_A_SERIES in reason:
            found += [(each, drawn, UNSEEN_REMARK) for each in draw_names(draws)]
        return {"trials": found}

    def trace(self, trial: str, change: str | None, path: str) -> Json:
        Path(path).write_bytes(pickle.dumps(self._tracer().trace(trial, change)))
        return {"checksum": self._checksum}

    def _comparison(self, trial: str, change: str | None, path: str) -> Comparison:
        """Of the trace that the other side has left at `path`. This side is the original."""
        tracer = self._tracer()
        rule = rule_for(self.spec, [*tracer.workload.module.parameters(), *tracer.workload.inputs])
        # Both sides have the same transform, if any, so its error is allowed.
        rule = replace(rule, eager_multiple=rule.eager_multiple or Precision.eager_multiple)
        return Comparison(pickle.loads(Path(path).read_bytes()), tracer.trace(trial, change), rule)

    def _shared(self, comparison: Comparison) -> Json:
        return {"checksum": self._checksum, "modules": list(map(asdict, comparison.shared_modules()))}

    def pair(self, trial: str, change: str | None, path: str) -> Json:
        return self._shared(self._comparison(trial, change, path))

    def _in_fp64(self, trial: str, change: str | None) -> Trace | None:
        try:
            check_room_for_truth(self.spec, weights_in(self._tracer().workload.module))
            trace = self._tracer(precision_of(self.spec, truth_for(self.spec.precision))).trace(trial, change)
        except Exception:
            return None
        return None if trace.failure else trace

    def compare(self, trial: str, change: str | None, path: str) -> Json:
        """What is within the tolerance of the original's own answers needs no look at its rounding."""
        rough = self._comparison(trial, change, path)
        answer = {**self._shared(rough), "raised": rough.original.failure and rough.original.failure.what}
        departure = None if answer["raised"] else rough.departure()
        if departure and not (rough.ours.failure or rough.ours.writes.keys() - rough.original.writes.keys()):
            nudged = self._tracer().trace(trial, change, nudged=True) if rough.original.gradients else None
            truth = self._in_fp64(trial, change)
            departure = Comparison(rough.ours, rough.original, rough.rule, truth, nudged).departure()
        return {**answer, "compared": len(rough.compared), "departure": departure and asdict(departure)}
