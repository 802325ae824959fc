"""The words for a comparison of two cells."""

from collections import Counter
from collections.abc import Iterable, Iterator

from benchgrid.analysis.compare import CHANGED, Compared
from benchgrid.analysis.context import show
from benchgrid.analysis.diff import WORST_FIRST
from benchgrid.core.revision import is_revision
from benchgrid.core.run import Plan
from benchgrid.report.view.changes import ratio_text


def pair_label(pair: Compared) -> str:
    return pair.a.cell.label_shared_with(pair.b.cell)


def other_changes(pair: Compared) -> list[str]:
    return [
        f"{reading.metric} {reading.verdict}: {show(reading.a)} -> {show(reading.b)}"
        for reading in pair.changes
        if reading.metric not in ("step_ms", "answers")
    ] + [
        f"answers {each.verdict}"
        for each in pair.readings.values()
        if each.metric == "answers" and each.verdict != "same"
    ]


def has_details(pair: Compared) -> bool:
    """Answers that were accepted, or could not be compared, are no change, and must still be seen."""
    return headline(pair) != "same" or bool(
        other_changes(pair) or (is_revision(pair.a.cell.env) and pair.a.unproven)
    )


def whys(pair: Compared) -> list[str]:
    telling = [
        each
        for each in pair.readings.values()
        if each.metric in ("step_ms", "status", "answers") or each.verdict in CHANGED
    ]
    return list(dict.fromkeys(part for reading in telling for part in reading.why.split("; ") if part))


def headline(pair: Compared) -> str:
    first, *_ = pair.changes or pair.readings.values()
    if pair.has_other_answers and not pair.regressed:
        return pair.readings["answers"].verdict
    return "regressed" if pair.regressed else first.verdict


def tally(compared: list[Compared]) -> str:
    counted = Counter(map(headline, compared))
    return ", ".join(f"{counted[word]} {word}" for word in WORST_FIRST if counted[word])


def title(plan: Plan, compared: list[Compared]) -> str:
    sides = plan.settings.compare
    assert sides
    return f"{sides.b} against {sides.a}: {tally(compared)}"


def reading_lines(pair: Compared, metrics: Iterable[str]) -> Iterator[str]:
    for reading in (pair.readings[metric] for metric in metrics if metric in pair.readings):
        change = (
            ratio_text(reading)
            if reading.ratio_high
            else f"{show(reading.a) or '-'} -> {show(reading.b) or '-'}"
        )
        yield f"  {reading.metric} {reading.verdict}: {change}"
    yield from (f"  {why}" for why in whys(pair))
