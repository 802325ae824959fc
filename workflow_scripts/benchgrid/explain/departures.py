"""Has both sides trace the same steps in eager, until one shows where our side departs from the other."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchgrid.core.findings import GRADIENT, Culprit, Departure, Findings, SharedModule
from benchgrid.core.reference import ReferenceNote, read_note
from benchgrid.core.typed_json import Json
from benchgrid.explain.side import LiveSide


class TracedTrial(NamedTuple):
    """As the worker's `trials` gives it."""

    trial: str
    change: str | None
    remark: str


class DepartureSearch:
    def __init__(
        self, ours: LiveSide, original: LiveSide, findings: Findings, progress: Callable[[str], None]
    ) -> None:
        self.ours, self.original, self.findings, self.progress = ours, original, findings, progress
        self.modules: list[SharedModule] = []
        """Those that run on both sides."""

    @staticmethod
    def _ask(side: LiveSide, question: str, arguments: Json) -> Json:
        answer = side.ask(question, **arguments)
        if side.spec.device_row.is_tpu:
            side.stop()  # a TPU serves one process
        return answer

    def _compare(self, trial: TracedTrial, judges: bool) -> Json:
        """The trace is large, so it goes from one worker to the other as a file."""
        with tempfile.TemporaryDirectory(prefix="benchgrid-trace-") as folder:
            asked = {"trial": trial.trial, "change": trial.change, "path": str(Path(folder, "trace"))}
            checksum = self._ask(self.ours, "trace", asked)["checksum"]
            found = self._ask(self.original, "compare" if judges else "pair", asked)
        found["is_equal"] = found["checksum"] == checksum
        self.modules = self.modules or [SharedModule(**each) for each in found["modules"]]
        return found

    def _trials(self) -> Iterator[TracedTrial]:
        slot, reason = self.ours.slot, self.ours.failed_because
        note = read_note(slot.root / slot.spec.reference, slot.spec.precision) or ReferenceNote()
        asked = {"reason": reason, "unseen": note.unseen, "drawn": note.drawn, "draws": note.draws}
        ours, theirs = (self._ask(side, "trials", asked)["trials"] for side in (self.ours, self.original))
        return (TracedTrial(*each) for each in ours if each in theirs)

    def pair_modules(self) -> None:
        self.progress("matching the modules of both sides")
        self._compare(TracedTrial("", None, ""), judges=False)

    def run(self) -> Departure | None:
        findings = self.findings
        for trial in self._trials():
            self.progress(f"comparing each module's output {trial.remark or 'on its own inputs'}")
            found = self._compare(trial, judges=True)
            if not found["is_equal"]:
                findings.notes.append("the two sides have other weights or inputs, so no output was compared")
                return None
            if found["raised"]:
                findings.notes.append(
                    f"the other side raises {trial.remark or 'in eager'}: {found['raised']}"
                )
                continue
            findings.compared_modules = max(findings.compared_modules or 0, found["compared"])
            if found["departure"]:
                return Departure(**found["departure"] | {"inputs": trial.remark})
        return None


def culprits_of(departure: Departure) -> list[Culprit]:
    first = Culprit("", departure.module, departure.source, backward=departure.kind == GRADIENT)
    return [first, *(Culprit("", module, "") for module in departure.folded_into)]
