"""Times a cell's step, and then its operators, in turns with the other side, and ranks what they lose."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import NamedTuple

from benchgrid.core.findings import Culprit, Findings, Operator
from benchgrid.core.rounds import RoundSet
from benchgrid.core.text import count
from benchgrid.core.typed_json import Json
from benchgrid.explain.in_turns import (
    LEAST_LOSS,
    LEAST_OF_THE_GAP,
    OF_THE_STEP,
    Loss,
    loss_in,
    round_set,
    take_turns,
)
from benchgrid.explain.search import split
from benchgrid.explain.side import LiveSide, NoAnswerError
from benchgrid.timing.model_times import FEWEST_SETS
from benchgrid.timing.participant import Allowance

# What each side may take in one set of rounds.
OF_OPERATORS = Allowance(60, 0.25)
MOST_LOOKED_INTO, MOST_LISTED = 3, 8
# A loss is narrowed to some parts if each has this share of it, and all of them that.
LEAST_OF_A_PART, LEAST_OF_ALL_PARTS = 0.15, 0.5
# Beyond this multiple of the gap, what operators lose alone is not what they lose in the model.
MOST_EXPLAINED = 1.5
# Of the step: what a backend may win between kernels, and so hide a slow one.
MOST_WON_BACK = 0.2
# A backend may lose a little in every call. A culprit's calls lose this many times what the usual one does.
STANDS_OUT = 8
MANY_INPUTS = 200


class Timed(NamedTuple):
    places: list[int]
    loss: Loss
    luck_ms: float
    """What these operators could lose by as much as the step differed between processes."""


def keys_of(operators: list[Operator]) -> Iterator[tuple[str, str, int]]:
    """By which an operator is found again in another torch's graphs."""
    seen: Counter[tuple[str, str]] = Counter()
    for each in operators:
        seen[each.module, each.name] += 1
        yield each.module, each.name, seen[each.module, each.name]


def shared_module(operators: list[Operator]) -> str:
    levels = zip(*(each.module.split(".") for each in operators), strict=False)
    return ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


class SlownessSearch:
    def __init__(
        self, ours: LiveSide, theirs: LiveSide, findings: Findings, progress: Callable[[str], None]
    ) -> None:
        self.sides, self.findings, self.progress = (ours, theirs), findings, progress
        self.timed: list[Timed] = []
        self._loss_per_call: dict[int, float] = {}

    def _take_set(self, prepared: list[Json], allowance: Allowance) -> RoundSet:
        return round_set(take_turns(self.sides, prepared, allowance))

    def _loss_in(self, sets: list[RoundSet]) -> tuple[Loss, float, float]:
        self.findings.trials += 1
        return loss_in(sets)

    def _prepared_anew(self) -> list[Json]:
        for side in self.sides:
            side.stop()
            side.start()
        prepared = []
        for side in self.sides:
            prepared.append(side.ask("prepare_step"))
            side.start().worker.freeze()
        return prepared

    def time_the_step(self, prepared: list[Json], then: Callable[[], None] = lambda: None) -> bool:
        """In two processes of each side, which `then` uses too. Returns whether operators may be slower."""
        sets = []
        for number in range(FEWEST_SETS):
            sets.append(self._take_set(self._prepared_anew() if number else prepared, OF_THE_STEP))
            then()
        self.gap, their_ms, self._luck = self._loss_in(sets)
        self.least_ms = LEAST_LOSS * their_ms
        self.findings.step_ms, self.findings.gap_ms = [their_ms + self.gap.value, their_ms], list(self.gap)
        self.progress(f"the step: {self.gap.value:+.3g} ms")
        self._may_be_slower = self.gap.low > 0 and self.gap.value > self.least_ms
        if self._may_be_slower:
            self.findings.matter = "slow"
        return self.gap.value > -MOST_WON_BACK * their_ms

    def _loss_of(
        self, places: list[int], name: str, allowance: Allowance = OF_OPERATORS, inputs: int = 1
    ) -> Timed:
        """Without what it costs to call a graph and guard its inputs, which is not the operators' doing."""
        theirs = sorted(self._their_place[place] for place in places)
        prepared = [
            side.ask_about_operators("prepare_operators", operators=each, inputs=inputs)
            for side, each in zip(self.sides, (places, theirs), strict=True)
        ]
        loss, their_ms, _ = self._loss_in([self._take_set(prepared, allowance) for _ in range(FEWEST_SETS)])
        calls, given = prepared[0]["calls"], prepared[0]["inputs"]
        loss = loss.minus(self._call_loss, calls).minus(self._input_loss, max(given - calls, 0))
        self.progress(f"{name}: {loss.value:+.3g} ms")
        return Timed(places, loss, their_ms * self._luck)

    def _timed_groups(self, groups: list[tuple[str, list[int]]]) -> Iterator[Timed]:
        for name, places in groups:
            try:
                yield self._loss_of(places, name)
            except NoAnswerError as failure:
                self.findings.notes.append(f"{name} could not be timed alone: {failure.reason}")

    def _in_parts(self, places: list[int], parts: int) -> list[Timed]:
        named = [
            (f"{count(len(each), 'operator')} from {each[0] + 1}", each) for each in split(places, parts)
        ]
        return list(self._timed_groups(named))

    def _narrowed(self, group: Timed) -> list[Timed]:
        """The parts that hold its loss, or itself if that is spread over them or needs them together."""
        if len(group.places) == 1:
            return [group]
        parts = self._in_parts(group.places, 4)
        losing = [each for each in parts if each.loss.low > LEAST_OF_A_PART * group.loss.value]
        is_spread = len(losing) > min(2, len(parts) - 1)
        if is_spread or sum(each.loss.value for each in losing) < LEAST_OF_ALL_PARTS * group.loss.value:
            return [group]
        return [found for each in losing for found in self._narrowed(each)]

    def _look_into(self, groups: list[Timed]) -> None:
        for group in sorted(groups, key=lambda each: -each.loss.value)[:MOST_LOOKED_INTO]:
            if group.loss.low > self.least_ms:
                self.timed += self._narrowed(group)
                self.timed.remove(group)

    def rank_operators(self) -> None:
        """All uses of each operator first, and then ranges, for what is lost in a fusion."""
        self.operators, theirs = (side.operators() for side in self.sides)
        their_places = {key: place for place, key in enumerate(keys_of(theirs))}
        self._their_place = {
            place: their_places[key]
            for place, key in enumerate(keys_of(self.operators))
            if key in their_places
        }
        if unmatched := len(self.operators) - len(places := list(self._their_place)):
            self.findings.notes.append(
                f"the other side's graphs lack {count(unmatched, 'operator')} of the cell's"
            )
        if not places:
            return
        self._call_loss = self._input_loss = Loss(0, 0, 0)
        self._call_loss = self._loss_of([], "calling a graph").loss
        if (of_inputs := self._loss_of([], "passing its inputs", inputs=MANY_INPUTS + 1).loss).low > 0:
            self._input_loss = Loss._make(ms / MANY_INPUTS for ms in of_inputs)
        _, inside, luck_ms = self._loss_of(places, "all graphs", OF_THE_STEP)
        self.findings.between_ms = list(self.gap.minus(inside))
        if inside.high < self.least_ms or not (
            self._may_be_slower or (inside.low > 0 and inside.value > luck_ms)
        ):
            return
        self._whole = self.gap if self._may_be_slower else inside
        uses = defaultdict(list)
        for place in places:
            uses[self.operators[place].name].append(place)
        try:
            for group in self._timed_groups(list(uses.items())):
                self.timed.append(group)
                self._loss_per_call |= dict.fromkeys(group.places, group.loss.low / len(group.places))
            self._look_into(list(self.timed))
            found = sum(each.loss.value for each in self.timed if each.loss.low > 0)
            if found < inside.low / 2 and inside.low > self.least_ms:
                self.timed += (ranges := self._in_parts(places, 8))
                self._look_into(ranges)
        finally:
            self._report()

    def _culprit(self, group: Timed) -> Culprit:
        operators = [self.operators[place] for place in group.places]
        names, sources = (
            list(dict.fromkeys(getattr(each, f) for each in operators)) for f in ("name", "source")
        )
        return Culprit(
            " + ".join(names[:4]) + (f" + {len(names) - 4} more" if len(names) > 4 else ""),
            shared_module(operators),
            sources[0] if len(sources) == 1 else "",
            uses=len(operators),
            lost_ms=list(group.loss),
            share_of_gap=group.loss.value / self.gap.value if self._may_be_slower else None,
        )

    def _stands_out(self, group: Timed) -> bool:
        own = set(group.places)
        others = [ms for place, ms in self._loss_per_call.items() if place not in own]
        return group.loss.value / len(own) > STANDS_OUT * statistics.median_low(others or [0.0])

    def _report(self) -> None:
        findings, ranked = self.findings, sorted(self.timed, key=lambda each: -each.loss.value)
        worth_a_line = (
            each for each in ranked if each.loss.low > 0 and each.loss.value > self._whole.value / 100
        )
        findings.losses = list(map(self._culprit, worth_a_line))[:MOST_LISTED]
        proven = (
            each
            for each in ranked[:MOST_LISTED]
            if each.loss.low > self.least_ms + each.luck_ms
            and each.loss.value > LEAST_OF_THE_GAP * self._whole.value
            and self._stands_out(each)
            # Many calls cut out together have many inputs, whose guards only the step can rule out.
            and (self._may_be_slower or len(each.places) == 1)
        )
        findings.culprits = list(map(self._culprit, proven))
        for number, culprit in enumerate(findings.culprits, 1):
            culprit.fault, findings.matter = number, "slow"
        if sum(each.loss.low for each in ranked if each.loss.low > 0) > MOST_EXPLAINED * self._whole.high:
            findings.notes.append(
                "alone, these operators lose more than the whole step does: the backend wins some back "
                "elsewhere, or fuses them with their neighbours"
            )
