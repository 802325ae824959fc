"""Whether two versions of a model give the same answers, by eager's in their references."""

import math
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from benchgrid.analysis.stored_answers import OWN, Answer, StoredPart, read_part
from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.reference import (
    BY_NAME,
    BY_PLACE,
    DRAW,
    FALLBACK_TRUTH,
    TRUTH,
    UNSEEN,
    VARIATION_MULTIPLE,
    ReferenceNote,
    Terms,
    read_note,
)

FP32 = PRECISIONS[FALLBACK_TRUTH]
# In fp64, rounding leaves two right versions far closer than a backend may be.
TOLERANCE_IN_FP64 = FP32.tolerance / 10
ON_COMMON_TERMS = "whatever the seed draws was made the same on both sides"
# These are random, or follow from a step's writes.
LEFT_OUT = ("dropout", "later")


class Change(NamedTuple):
    verdict: str
    why: str = ""
    distance: float | None = None
    """Of the answer that is furthest beyond its allowance, as a share of its size."""


class Version(NamedTuple):
    fp32: StoredPart
    truth: StoredPart | None
    """In fp64, if the model runs in that."""

    @classmethod
    def read(cls, folder: Path) -> "Version | None":
        return cls(fp32, read_part(folder, TRUTH)) if (fp32 := read_part(folder, FALLBACK_TRUTH)) else None


def size_of(answer: Answer) -> float:
    return math.hypot(*answer.values)


def distance(one: Answer, other: Answer | None) -> float:
    """Infinite if only one has NaN."""
    if other is None or one.shape != other.shape:
        return math.inf
    if math.isnan(size_of(one)) and math.isnan(size_of(other)):
        return 0
    apart = math.hypot(*(one.values - other.values))
    return math.inf if math.isnan(apart) else apart


def why_unequal(a: ReferenceNote, b: ReferenceNote) -> str:
    """Empty if the two have the same weights and inputs of their own."""
    if not (a.terms and b.terms):
        return "" if a.checksum == b.checksum else "their weights or inputs differ"
    one, other = Terms(*a.terms), Terms(*b.terms)
    if one.names != other.names and one.shapes != other.shapes:
        return "their weights differ in number or shape"
    values = "values_by_name" if one.names == other.names else "values_in_order"
    if one.inputs != other.inputs:
        return "their inputs differ"
    return "their weights differ" if getattr(one, values) != getattr(other, values) else ""


def common_trial(a: ReferenceNote, b: ReferenceNote) -> str | None:
    if (
        not (a.terms and b.terms)
        or (one := Terms(*a.terms)).kept_inputs != (other := Terms(*b.terms)).kept_inputs
    ):
        return None
    return BY_NAME if one.names == other.names else BY_PLACE if one.shapes == other.shapes else None


def trials_on_own_terms(a: StoredPart, b: StoredPart) -> Iterator[str]:
    for trial in (
        each for each in a.trials if each in b.trials and each not in (*LEFT_OUT, BY_NAME, BY_PLACE)
    ):
        changed_alike = {UNSEEN: a.note.unseen == b.note.unseen, DRAW: a.note.drawn == b.note.drawn}
        if changed_alike.get(DRAW if trial.startswith(DRAW) else trial, True):
            yield trial


def under_the_names_of(before: dict[str, Answer], now: dict[str, Answer]) -> dict[str, Answer]:
    """The gradients of layers that were only renamed are matched by their places."""
    theirs, ours = ([name for name in each if name.startswith("gradient")] for each in (before, now))
    if set(theirs) == set(ours) or len(theirs) != len(ours):
        return now
    names = dict(zip(ours, theirs, strict=True))
    return {names.get(name, name): answer for name, answer in now.items()}


class Comparison:
    def __init__(self, a: Version, b: Version, tolerance: float | None) -> None:
        self.a, self.b, self.in_fp64 = a, b, bool(a.truth and b.truth)
        self.before, self.now = (a.truth, b.truth) if a.truth and b.truth else (a.fp32, b.fp32)
        usual = TOLERANCE_IN_FP64 if self.in_fp64 else FP32.tolerance
        self.tolerance = usual if tolerance is None else tolerance

    def _allowed(self, trial: str, name: str, answer: Answer) -> float:
        """No more than fp32's own rounding does, beside the tolerance."""
        if answer.is_exact:
            return 0
        rounding = distance(answer, self.a.fp32.trials.get(trial, {}).get(name))
        if not self.in_fp64 and name.startswith("gradient"):
            rounding = self.a.fp32.note.sensitivity.get(name, 0)
        return self.tolerance * size_of(answer) + FP32.eager_multiple * (
            rounding if rounding < math.inf else 0
        )

    def on(self, trial: str) -> Change:
        before = self.before.trials.get(trial, {})
        now = under_the_names_of(before, self.now.trials.get(trial, {}))
        when = (
            ""
            if trial in (OWN, BY_NAME, BY_PLACE)
            else f", with {trial}"
            if " input" in trial
            else ", on other inputs"
        )
        if stray := next((name for name in [*before, *now] if (name in before) != (name in now)), None):
            return Change("regressed", f"{stray} is {'gone' if stray in before else 'new'}{when}", 1)
        changes = [Change("same", distance=0)]
        for name, answer in before.items():
            apart, size = distance(answer, now[name]), size_of(answer)
            if apart <= self._allowed(trial, name, answer):
                continue
            if answer.shape != now[name].shape:
                return Change("regressed", f"{name} went from shape {answer.shape} to {now[name].shape}", 1)
            if apart == math.inf:
                return Change("regressed", f"{name} has NaN on only one side{when}", 1)
            variation = self.a.fp32.note.variation.get(name, 0)
            share = apart / size if size else 1
            if variation > self.tolerance * size and (
                trial != OWN or apart <= VARIATION_MULTIPLE * variation
            ):
                changes.append(Change("inconclusive", f"{name} differs, but it is random", share))
            else:
                changes.append(
                    Change("regressed", f"{name} has moved by {share:.2g} of its size{when}", share)
                )
        return worst_of(changes)


def worst_of(changes: list[Change]) -> Change:
    return max(
        changes,
        key=lambda each: (("same", "inconclusive", "regressed").index(each.verdict), each.distance or 0),
    )


def rates_of(note: ReferenceNote) -> list[float]:
    return sorted({rate for _, rate, _ in note.dropout or []})


def compare_versions(a: Version, b: Version, tolerance: float | None) -> Change:
    comparison, notes = Comparison(a, b, tolerance), (a.fp32.note, b.fp32.note)
    if not (comparison.before.trials.get(OWN) or comparison.now.trials.get(OWN)):
        return Change("incomparable", "the model returns nothing that can be compared")
    if rates_of(notes[0]) != rates_of(notes[1]):
        return Change("regressed", "its rates of dropout went from {} to {}".format(*map(rates_of, notes)), 1)
    own = comparison.on(OWN)
    if not (unequal := why_unequal(*notes)):
        others = map(comparison.on, trials_on_own_terms(comparison.before, comparison.now))
        return own if own.verdict == "regressed" else worst_of([own, *others])
    if own.verdict == "same":
        return own
    trial = common_trial(*notes)
    if trial and trial in comparison.before.trials and trial in comparison.now.trials:
        found = comparison.on(trial)
        return found._replace(why="; ".join(filter(None, [found.why, ON_COMMON_TERMS])))
    return Change("incomparable", f"the answers differ, and may well, since {unequal}", own.distance)


@lru_cache(maxsize=4)  # a model's cells follow each other
def _change_between(a: Path, b: Path, tolerance: float | None, states: object) -> Change:
    """`states` tells a reference from one that was computed again in the same folder."""
    if not ((before := Version.read(a)) and (now := Version.read(b))):
        return Change("incomparable", "the answers were not compared, since a reference is damaged")
    return compare_versions(before, now, tolerance)


def change_between(a: str | None, b: str | None, tolerance: float | None) -> Change | None:
    """Of the folders of two references. None unless both hold answers."""
    if not (a and b):
        return None
    notes = [read_note(Path(folder), FALLBACK_TRUTH) for folder in (a, b)]
    states = [(note.answers_crc, str(note.index)) for note in notes if note and note.failure is None]
    if len(states) < 2:
        return None
    if states[0] == states[1]:
        return Change("same", distance=0)
    return _change_between(Path(a), Path(b), tolerance, tuple(states))
