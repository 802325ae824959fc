"""Runs cases on a cell's backend, and remembers what came of them."""

import re
from collections.abc import Callable
from dataclasses import asdict

from benchgrid.core.findings import CRASH, ERROR, TIMEOUT, Case, Outcome
from benchgrid.core.text import count
from benchgrid.explain.side import LiveSide, NoAnswerError

# But for ExportError, which is ours, and so in no script's output.
EXCEPTION = re.compile(r"\b(?!ExportError)\w*(?:Error|Exception|Failed)\b")
# What is said to hang has been given this many times the limit of a trial.
PATIENCE = 4


class Outcomes:
    """With `apart`, each trial has a process of its own. One that takes over `limit_s` counts as hanging."""

    def __init__(self, side: LiveSide, limit_s: float, apart: bool, progress: Callable[[str], None]) -> None:
        self.side, self.limit_s, self.apart, self.progress = side, limit_s, apart, progress
        self.outcomes: dict[str, Outcome] = {}

    def outcome(self, case: Case) -> Outcome:
        if (key := repr(case)) not in self.outcomes:
            outcome = self.outcomes[key] = self._run(case, self.limit_s)
            self.progress(f"{self._name(case)}: {outcome.kind}")
        return self.outcomes[key]

    def fails_like(self, case: Case, symptom: Outcome) -> bool:
        outcome = self.outcome(case)
        if outcome.kind == ERROR == symptom.kind:
            return EXCEPTION.findall(outcome.reason)[:2] == EXCEPTION.findall(symptom.reason)[:2]
        return outcome.kind == symptom.kind and outcome.failed

    def _name(self, case: Case) -> str:
        places = case.operators
        name = f"operator {places[0] + 1}"
        if places[1:]:
            name = f"{count(len(places), 'operator')}, from {places[0] + 1} to {places[-1] + 1}"
        name += f", as {len(case.lowered)} of ATen's" if case.lowered else ""
        return (
            name
            + (f", on {case.values} values" if case.values != "real" else "")
            + (", shrunk" if case.shrunk else "")
        )

    def is_only_slow(self, case: Case) -> bool:
        return self.outcome(case).kind == TIMEOUT and self._run(case, PATIENCE * self.limit_s).kind != TIMEOUT

    def _run(self, case: Case, limit_s: float) -> Outcome:
        side = self.side
        side.ask_about_operators("start_toolchain")  # a failure of this is not the case's
        try:
            outcome = Outcome(**side.ask("trial", limit_s, **asdict(case))["outcome"])
        except NoAnswerError as ended:
            if ended.status == TIMEOUT:
                return Outcome(TIMEOUT, f"no result after {limit_s:.0f} s")
            self.apart = True
            return Outcome(CRASH, ended.reason.replace(" while answering", ""))
        # After an error, a GPU's context or XLA's pending graph may spoil all that follows.
        if self.apart or (
            outcome.kind == ERROR and (side.spec.backend.xla or side.spec.cell.device != "cpu")
        ):
            side.stop()
        return outcome
