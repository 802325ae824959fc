"""Times each module's own code on both sides, in turns, and says where ours loses and wins."""

import re
from collections import defaultdict
from collections.abc import Sequence

from benchgrid.core.findings import STEP, Culprit, Findings, ModuleTime, SharedModule
from benchgrid.core.typed_json import Json
from benchgrid.explain.in_turns import (
    LEAST_LOSS,
    LEAST_OF_THE_GAP,
    OF_THE_STEP,
    loss_in,
    round_set,
    take_turns,
)
from benchgrid.explain.side import LiveSide, NoAnswerError
from benchgrid.timing.participant import Turn

# One layer is named in place of all of its kind if it has this share of what they lose or win.
MOST_OF_ITS_KIND = 0.5
SHORTEST_MS = 1e-6
# A side's turns in one set of rounds, each with its modules' milliseconds in each step.
ModuleTurns = list[tuple[Turn, dict[str, list[float]]]]


def kinds_of(modules: Sequence[SharedModule]) -> list[tuple[str, list[SharedModule]]]:
    """The same layer of every block, such as `blocks.*.norm`. Each alone may lose too little to show."""
    kinds = defaultdict(list)
    for each in modules:
        kinds[re.sub(r"(?<![^.])\d+(?![^.])", "*", each.name), each.kind].append(each)
    return [(pattern if some[1:] else some[0].name, some) for (pattern, _), some in kinds.items()]


def summed(turns: ModuleTurns, names: list[str]) -> list[Turn]:
    return [
        turn._replace(
            samples_ms=[max(sum(step), SHORTEST_MS) for step in zip(*map(ms.get, names), strict=True)]
        )
        for turn, ms in turns
    ]


def time_of(name: str, modules: list[SharedModule], sets: list[list[ModuleTurns]]) -> ModuleTime:
    own, original = [each.own_name for each in modules], [each.name for each in modules]
    loss, their_ms, _ = loss_in([round_set([summed(a, own), summed(b, original)]) for a, b in sets])
    return ModuleTime(name, len(modules), [their_ms + loss.value, their_ms], list(loss), modules[0].source)


def differences(modules: Sequence[SharedModule], sets: list[list[ModuleTurns]]) -> list[ModuleTime]:
    """Those beyond the noise, the largest loss first."""
    kinds = [(some, time_of(name, some, sets)) for name, some in kinds_of(modules)]
    least_ms = LEAST_LOSS * sum(each.own_ms[1] for _, each in kinds)

    def is_proven(time: ModuleTime) -> bool:
        return time.lost_ms[1] > least_ms or time.lost_ms[2] < -least_ms

    found = []
    for some, whole in kinds:
        # One slow layer may drown in the noise of the others.
        is_large = max(map(abs, whole.lost_ms)) > least_ms
        singles = [time_of(each.name, [each], sets) for each in some] if some[1:] and is_large else []
        proven = list(filter(is_proven, singles))
        most = MOST_OF_ITS_KIND * abs(whole.lost_ms[0])
        is_few = len(proven) < len(some) and sum(abs(each.lost_ms[0]) for each in proven) > most
        found += proven if is_few or not is_proven(whole) else [whole]
    return sorted(found, key=lambda each: -each.lost_ms[0])


def culprits_among(times: list[ModuleTime], gap_ms: float) -> list[Culprit]:
    losing = [each for each in times if each.lost_ms[0] > LEAST_OF_THE_GAP * gap_ms]
    return [
        Culprit(
            "", each.module, each.source, number, False, each.uses, each.lost_ms, each.lost_ms[0] / gap_ms
        )
        for number, each in enumerate(losing, 1)
    ]


class ModuleTimes:
    """In eager, since a compiled graph has no modules. One that a side lacks counts for its caller."""

    def __init__(self, ours: LiveSide, theirs: LiveSide, modules: list[SharedModule]) -> None:
        self.sides, self.modules = (ours, theirs), modules
        self.sets: list[list[ModuleTurns]] = []
        self._failure = ""

    def _prepared(self) -> list[Json]:
        names = [each.own_name for each in self.modules], [each.name for each in self.modules]
        prepared = []
        for side, modules in zip(self.sides, names, strict=True):
            prepared.append(side.ask("prepare_modules", modules=modules))
            side.start().worker.freeze()
        return prepared

    def take_set(self) -> None:
        """A failure here must not cost the step's own times."""
        try:
            if not self._failure:
                self._take_set()
        except NoAnswerError as failure:
            self._failure = failure.reason

    def _take_set(self) -> None:
        prepared = self._prepared()
        # Code that calls a compiler itself hides the modules within.
        ours, theirs = (set(each["called"]) for each in prepared)
        seen = [each for each in self.modules if each.own_name in ours and each.name in theirs]
        if not self.sets and seen != self.modules:
            self.modules = seen
            prepared = self._prepared()
        taken = zip(self.sides, take_turns(self.sides, prepared, OF_THE_STEP), strict=True)
        self.sets.append(
            [
                [(turn, side.start().timed[turn.number]["modules_ms"]) for turn in turns]
                for side, turns in taken
            ]
        )

    def report(self, findings: Findings) -> None:
        if self._failure:
            findings.notes.append(f"its modules could not be timed: {self._failure}")
            return
        findings.modules = differences([SharedModule(STEP, STEP), *self.modules], self.sets)
        findings.modules_in_eager = any(side.spec.backend.compiles for side in self.sides)
        if not any(each.name for each in self.modules):
            findings.notes.append("no module inside the model runs on both sides, so it was timed as a whole")
        ours, theirs = (side.spec.cell.backend for side in self.sides)
        if findings.matter == "slow" and findings.gap_ms and ours == theirs:
            findings.culprits = culprits_among(findings.modules, findings.gap_ms[0])
