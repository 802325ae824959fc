"""Searches a cell's graphs for the operators that give a wrong answer, raise, crash or hang."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from benchgrid.core.findings import (
    ERROR,
    RIGHT,
    WRONG,
    Case,
    Culprit,
    Fault,
    Findings,
    Operator,
    Outcome,
)
from benchgrid.core.record import Record
from benchgrid.core.record_parts import IN_A_SERIES
from benchgrid.core.text import count
from benchgrid.explain.outcomes import EXCEPTION, Outcomes
from benchgrid.explain.reproduction import NoReproductionError, write_reproduction
from benchgrid.explain.search import smallest_failing, split
from benchgrid.explain.side import BudgetSpentError, NoAnswerError

MOST_FAULTS, MOST_OTHER_USES, MOST_LAYERS = 5, 16, 16
# More operators than this that fail only together are no culprit.
MOST_TOGETHER = 4
# Twice as many are, if they are off by this many allowances, which no rounding adds up to.
FAR_OFF = 10
# A fault that the check met only in a later step gets as many steps, and more, since it may strike at random.
STEPS_OF_A_SERIES = 64
PIECES = (4, 16)
ANSWERS = {"output": "a wrong answer", "gradient": "a wrong gradient", "input": "a wrong write to an input"}


def culprit_of(operator: Operator) -> Culprit:
    return Culprit(operator.name, operator.module, operator.source)


def what_happens(outcome: Outcome) -> str:
    if outcome.kind != WRONG:
        return f"{'raises' if outcome.kind == ERROR else 'ends the process:'} {outcome.reason}"
    size = f"off by {outcome.error:.2g} of its size, where {outcome.allowed:.2g} is allowed"
    when = f" in step {outcome.step + 1}" if outcome.step > 0 else ""
    return f"gives {ANSWERS[outcome.tensor.partition('.')[0]]}{when}: {outcome.reason or size}"


class FaultSearch:
    def __init__(self, trials: Outcomes, record: Record, findings: Findings, folder: Path) -> None:
        self.trials, self.findings, self.folder = trials, findings, folder
        self.operators = trials.side.operators()
        self.reason = record.accuracy.reason if record.accuracy else record.reason
        self.steps = STEPS_OF_A_SERIES if IN_A_SERIES in self.reason else 2
        self.narrowest: list[int] = []
        self.untried = 0

    def case(self, places: list[int]) -> Case:
        return Case(places, steps=self.steps)

    def counts(self, outcome: Outcome) -> bool:
        """A cell that ran to its end has no error to find. One that did not may hide any further fault."""
        if self.findings.matter == WRONG or not self.findings.faults:
            raised = EXCEPTION.findall(outcome.reason)[:1] if outcome.kind == ERROR else []
            return outcome.kind == self.findings.matter and all(name in self.reason for name in raised)
        return outcome.failed

    def run(self) -> None:
        places = [place for place, each in enumerate(self.operators) if each.is_dropout or not each.is_random]
        try:
            self._search_random_operators()
            self._search(places)
            if self.findings.matter == WRONG:
                self._search_pieces(places)
            if not self.findings.culprits and self.findings.matter == WRONG:
                self._measure_growth(places)
        except BudgetSpentError:
            self.findings.narrowest = [culprit_of(self.operators[place]) for place in self.narrowest]
            raise
        if self.untried:
            self.findings.notes.append(
                f"{count(self.untried, 'operator')} could not be run apart from the rest"
            )

    def _search_random_operators(self) -> None:
        """The first use of each, by its statistics."""
        names = {
            each.name: place for place, each in reversed(list(enumerate(self.operators))) if each.is_random
        }
        for place in sorted(names.values()):
            if self.counts(self.trials.outcome(case := Case([place], random=True))):
                self._report(case)

    def _search(self, places: list[int]) -> None:
        waiting = [places]
        while waiting and len(self.findings.faults) < MOST_FAULTS:
            if not (places := waiting.pop()):
                continue
            symptom = self.trials.outcome(self.case(places))
            if not self.counts(symptom):
                # Cutting the graph has made a failure of its own, which must not hide what lies around it.
                self.untried += symptom.kind != RIGHT and len(places) == 1
                waiting += split(places, 2)[::-1] if symptom.kind != RIGHT and places[1:] else []
                continue
            found = self._narrowed(places, symptom)
            if self._has_no_culprit(self.case(found)):
                self.findings.narrowest = [culprit_of(self.operators[place]) for place in found]
                return
            alike = [
                place for place in places if self.operators[place].name == self.operators[found[-1]].name
            ]
            fault = self._report(self.case(found))
            self._try_other_uses([place for place in alike if place not in found], found, symptom, fault)
            waiting.append([place for place in places if place not in alike])

    def _search_pieces(self, places: list[int]) -> None:
        """Where the whole passes. A long range allows its gradients more, which can hide a fault."""
        for piece in (piece for parts in PIECES for piece in split(places, parts)):
            if not (self.findings.culprits or self.findings.narrowest):
                self._search(piece)

    def _has_no_culprit(self, case: Case) -> bool:
        outcome = self.trials.outcome(case)
        most = MOST_TOGETHER * (2 if outcome.error > FAR_OFF * outcome.allowed else 1)
        return len(case.operators) > most or self.trials.is_only_slow(case)

    def _narrowed(self, places: list[int], symptom: Outcome) -> list[int]:
        def fails(some: list[int]) -> bool:
            failed = self.trials.fails_like(self.case(some), symptom)
            self.narrowest = some if failed and len(some) < len(self.narrowest) else self.narrowest
            return failed

        self.narrowest = places
        found = smallest_failing(places, fails)
        self.narrowest = []
        return found

    def _try_other_uses(self, others: list[int], found: list[int], symptom: Outcome, fault: Fault) -> None:
        """The search goes on without them, or a fault in every layer would be found again for each."""
        name, tried = self.operators[found[-1]].name, 0
        if others and len(found) == 1 and not self.trials.apart:
            if self.trials.outcome(self.case(others)).kind == RIGHT:
                return
            for tried, place in enumerate(others[:MOST_OTHER_USES], 1):  # noqa: B007
                if self.trials.fails_like(self.case([place]), symptom):
                    fault.also_in.append(self.operators[place].module)
        if untried := len(others) - tried:
            self.findings.notes.append(f"{count(untried, 'other use')} of {name} went untried")

    def _lowered_name(self, case: Case) -> str | None:
        """One call may stand for many of ATen's operators, in two passes. The one that fails alike."""
        trials, symptom = self.trials, self.trials.outcome(case)

        def fails(some: list[int]) -> bool:
            return trials.fails_like(replace(case, lowered=some), symptom)

        with suppress(NoAnswerError):
            names = trials.side.ask_about_operators("lowered_operators", **asdict(case))["names"]
            every = list(range(len(names)))
            if every and names != [self.operators[case.operators[0]].name] and fails(every):
                found = smallest_failing(every, fails)
                return names[found[0]] if len(found) == 1 else None
        return None

    def _report(self, case: Case) -> Fault:
        findings, outcome = self.findings, self.trials.outcome(case)
        number, backward = len(findings.faults) + 1, outcome.tensor.startswith("gradient")
        # The last is the one whose result is wrong.
        culprits = [
            replace(culprit_of(self.operators[place]), fault=number, backward=backward)
            for place in reversed(case.operators)
        ]
        findings.culprits += culprits
        findings.faults.append(fault := Fault(what_happens(outcome)))
        if len(culprits) == 1 and not case.random and (name := self._lowered_name(case)):
            culprits[0].operator = name
        names = " after ".join(each.operator for each in culprits)
        title = f"Under {self.trials.side.spec.cell.backend}, {names} {fault.what}"
        script = self.folder / f"repro_{number}.py"
        try:
            write_reproduction(self.trials, case, title, script)
        except (NoReproductionError, NoAnswerError) as problem:
            findings.notes.append(f"there is no script for {names}: {problem}")
        else:
            fault.repro = str(script.absolute())
            findings.repro = findings.repro or fault.repro
        return fault

    def _measure_growth(self, places: list[int]) -> None:
        """After the last operator of each module, or of some that are evenly spread."""
        ends = list({self.operators[place].module: place for place in places}.values())
        after = sorted({part[-1] for part in split(sorted(ends), MOST_LAYERS)})
        with suppress(NoAnswerError):
            for row in self.trials.side.ask_about_operators("growth", operators=places, after=after)["rows"]:
                operator = self.operators[row.pop("place")]
                self.findings.growth.append({"module": operator.module, "operator": operator.name, **row})
