"""One side of an explanation: a worker that holds a cell's model, and is replaced if it dies."""

import functools
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchgrid.core.findings import Operator
from benchgrid.core.redaction import with_text_redacted
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.core.typed_json import Json
from benchgrid.core.worker_task import WorkerTask
from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.log import Log
from benchgrid.launch.process import Event
from benchgrid.launch.turns import Turns


class BudgetSpentError(Exception):
    pass


class NoAnswerError(Exception):
    """The worker raised, died or hung. `source` is the model's line, where it raised in one."""

    def __init__(self, reason: str, status: str = "error", source: str = "") -> None:
        super().__init__(reason)
        self.status, self.reason, self.source = status, reason, source


class Budget:
    def __init__(self, seconds: float) -> None:
        self.seconds, self._start = seconds, time.monotonic()

    @property
    def spent_s(self) -> float:
        return time.monotonic() - self._start

    def left_s(self) -> float:
        if self.spent_s >= self.seconds:
            raise BudgetSpentError
        return self.seconds - self.spent_s


class AnsweringProcess(CellProcess):
    is_watched, is_timed = False, True
    failed_because = ""
    timed: list[Event]
    """Its answers in the present set of rounds."""

    def task(self) -> WorkerTask:
        return replace(super().task(), explains=True, failed_because=self.failed_because)

    def time(self, **limits: float) -> Event | None:
        self.worker.order(question="time", **limits)
        answer = self.worker.next_event()
        if not answer or "failure" in answer:
            return None
        self.timed.append(answer)
        return answer


class LiveSide(ExitStack):
    def __init__(
        self, slot: Slot, settings: Settings, turns: Turns, unit: str | None, log: Path, budget: Budget
    ) -> None:
        super().__init__()
        self.spec = replace(slot.spec, extras=[], control=None)
        self.slot, self.settings, self.turns, self.unit = slot._replace(spec=self.spec), settings, turns, unit
        self.log, self.budget = log, budget
        self._process: AnsweringProcess | None = None
        self._is_ready = False
        self._operators: list[Operator] | None = None
        self.failed_because = ""
        self.missed: list[str] = []
        """Why some of the model is in no graph."""

    def start(self) -> AnsweringProcess:
        """Returns at once, so that two sides can import side by side."""
        if not self._process:
            log = Log(self.log, append=True)
            self._process = AnsweringProcess(self.slot, self.settings, self.turns, self.unit, log=log)
            self._process.failed_because = self.failed_because
            self.enter_context(self._process.alive())
        return self._process

    def stop(self) -> None:
        self.close()
        self._process, self._is_ready, self._operators = None, False, None

    def _next_answer(self, limit_s: float) -> Json:
        worker = self.start().worker
        worker.thaw()
        worker.timeout_s = worker.working_s + min(limit_s, self.budget.left_s())
        if (answer := worker.next_event()) is None:
            record = worker.result()
            self.stop()
            self.budget.left_s()
            raise NoAnswerError(record.reason, record.status)
        answer = with_text_redacted(answer)
        if "failure" in answer:
            raise NoAnswerError(answer["failure"], source=answer["source"])
        return answer

    def ask(self, question: str, limit_s: float = float("inf"), /, **arguments: Any) -> Json:
        """See the worker's `Server` for the questions."""
        if not self._is_ready:
            self._next_answer(float("inf"))
            self._is_ready = True
        worker = self.start().worker
        worker.thaw()
        worker.order(question=question, **arguments)
        return self._next_answer(limit_s)

    @functools.cached_property
    def facts(self) -> Json:
        """Its `versions`, `hardware`, `settings` and import `path`, before anything has run."""
        return self.ask("settings")

    def operators(self) -> list[Operator]:
        if self._operators is None:
            answer = self.ask("operators")
            self._operators = [Operator(**each) for each in answer["operators"]]
            self.missed = answer["missed"]
        return self._operators

    def ask_about_operators(self, question: str, /, **arguments: Any) -> Json:
        """A worker that has replaced another captures the graphs first."""
        self.operators()
        return self.ask(question, **arguments)
