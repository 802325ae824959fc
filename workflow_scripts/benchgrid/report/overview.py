"""The four answers of a report's first screen."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from benchgrid.analysis.diff import Diff
from benchgrid.analysis.result import Result
from benchgrid.analysis.summary import GROUP, Summary, leaders, summarize
from benchgrid.core.cell import Cell
from benchgrid.core.files import as_in_a_table
from benchgrid.core.run import Plan
from benchgrid.core.text import count, one_line
from benchgrid.report.view.standings import name_of as series_name
from benchgrid.report.wording import heading, tally, undecided_lines, what_changed

MOST_LINES = 4


class Line(NamedTuple):
    text: str
    cell: Cell | None = None


class Answer(NamedTuple):
    question: str
    headline: str
    lines: list[Line]
    bad: bool = False


def first_few(lines: list[Line]) -> list[Line]:
    left = len(lines) - MOST_LINES
    return lines if left <= 1 else [*lines[:MOST_LINES], Line(f"and {left} more")]


def geomean_text(row: Summary) -> str:
    ends = row.geomean_speedup, row.geomean_low, row.geomean_high
    value, low, high = (each and f"{as_in_a_table(each):.2f}" for each in ends)
    text = f"{series_name(row)} {value}×"
    if row.paired is not None:
        text += f" ({low} to {high}{'' if row.paired else ', unpaired'})"
    return f"{text} with {row.unproven} not proven" if row.unproven else text


def ranking(rows: list[Summary]) -> str:
    """Of rows with the fastest first. Those whose intervals reach the first of a place share that place."""
    places: list[list[Summary]] = []
    for row in rows:
        first = places[-1][0].standing if places else None
        if places and not (first and row.standing and (row.standing.high or math.inf) < (first.low or 0)):
            places[-1].append(row)
        else:
            places.append([row])
    return "; then ".join(
        ("a tie of " if each[1:] else "") + ", ".join(map(geomean_text, each)) for each in places
    )


def fastest(results: list[Result], plan: Plan) -> Answer:
    groups, over = defaultdict(list), plan.settings.speedup_over
    for row in summarize(results):
        groups[f"{row.mode}, {row.precision}"].append(row)
    ranked = {
        name: sorted(known, key=lambda row: -(row.standing or [0])[0])
        for name, rows in groups.items()
        if (known := [row for row in rows if row.geomean_speedup])
    }
    if not ranked:
        timed = any(result.replicates for result in results)
        why = f"No {over} cell was timed beside the others." if timed else "Nothing was timed."
        return Answer("What is fastest?", "No speed-ups", [Line(why)])
    lines = [
        Line(f"{name}, {count(rows[0].models, 'model')}: " + ranking(rows[:4]))
        for name, rows in ranked.items()
    ]
    winners = {frozenset(map(series_name, leaders(groups[name], over))) for name in ranked}
    names = sorted(next(iter(winners))) if len(winners) == 1 else []
    headline = ("A tie: " if len(names) > 1 else "") + ", ".join(names) or "It depends on the setting"
    if not all(winners):
        why = "speed-ups are withheld" if any(each.withheld for each in results) else "not all can be ranked"
        headline = f"Not known: {why}"
    key = f"Geomeans over {over}, with 95% intervals."
    return Answer("What is fastest?", headline, [*first_few(lines), Line(key)])


def changed(diff: Diff) -> Answer:
    lines = [
        Line(f"{heading(each)}: {each.result.cell.label} {what_changed(each)}".rstrip(), each.result.cell)
        for each in diff.noteworthy()
        if each.changes
    ]
    for pair in diff.compared:
        for reading in pair.changes:
            size = f" {reading.ratio:.3f}×" if reading.ratio else ""
            lines.append(Line(f"{reading.verdict}: {pair.b.cell.label} {reading.metric}{size}", pair.b.cell))
    for row in diff.step_changes:
        series = Summary(**{name: row[name] for name in GROUP})
        when = f"{series_name(series)} {series.mode} {series.precision} on {row['time'][:10]}"
        lines.append(Line(f"speed {row['step_change'] - 1:+.0%} for {when}: {row['what_changed']}"))
    if not diff.location and not diff.compared:
        return Answer(
            "What changed?", "No baseline", first_few(lines) or [Line("Set baseline= or compare= to see.")]
        )
    against = [Line(f"Against {diff.location.path.name}: {tally(diff)}.")] if diff.location else []
    against += [Line(text.partition(", such as")[0].rstrip(".") + ".") for text in undecided_lines(diff)]
    bad = any(each.fails and each.changes for each in diff.cells) or any(pair.fails for pair in diff.compared)
    verdicts = [each.verdict for cell in diff.cells for each in cell.differences if each.metric == "step_ms"]
    verdicts += [pair.readings["step_ms"].verdict for pair in diff.compared if "step_ms" in pair.readings]
    headline = "Nothing that was decided" if "inconclusive" in verdicts else "Nothing"
    if not set(verdicts) - {"incomparable", "missing"}:
        headline = "Nothing, but time was not compared"
        how = "To compare time too, use compare=, or a run's folder as the baseline."
        against.append(Line("No pair has two times that count." if diff.compared else how))
    elif diff.compared and (same := verdicts.count("same")):
        against.append(Line(f"Step time is the same in {count(same, 'pair')}."))
    headline = count(len(lines), "change") if lines else headline
    return Answer("What changed?", headline, first_few(lines) + against, bad)


def failed(diff: Diff) -> Answer:
    tried = [each for each in diff.cells if each.result.planned.spec]
    unsound = sorted((each for each in tried if not each.result.sound), key=lambda each: not each.unexpected)
    lines = [
        Line(f"{each.outcome}: {each.cell.label}: {one_line(each.row.reason, 80)}", each.cell)
        for each in (judged.result for judged in unsound)
    ]
    kinds = Counter(each.result.outcome for each in unsound)
    kinds["as expected"] = sum(not each.unexpected for each in unsound)
    kinds["skipped"] = len(diff.cells) - len(tried)
    total = ", ".join(f"{number} {word}" for word, number in kinds.items() if number)
    headline = f"{len(unsound) or 'None'} of {count(len(tried), 'cell')}"
    lines = first_few(lines) + ([Line(f"{total}.")] if total else [])
    return Answer("What failed?", headline, lines, any(each.unexpected for each in unsound))


def trust(results: list[Result], plan: Plan) -> Answer:
    ran = [result for result in results if result.row.status == "ok"]
    proven = sum(bool(result.row.proven) for result in ran)
    checked = sum(result.row.accuracy == "pass" for result in ran)
    lines = [Line(f"{checked} of {len(ran)} match the reference's answers.")]
    kinds = Counter("withheld" if each.withheld else each.row.paired for each in ran)
    words: dict[bool | str, str] = {
        True: "timed in turns with a control",
        False: "unpaired, with wide intervals",
        "withheld": "withheld",
    }
    if speedups := ", ".join(f"{kinds[kind]} {words[kind]}" for kind in words if kinds[kind]):
        lines.append(Line(f"Speed-ups: {speedups}."))
    if plan.settings.compare and sum(bool(result.replicates) for result in ran) > 1:
        lines.append(Line("Pairs were timed in turns."))
    notes = Counter(
        note.partition(":")[0] if note[:10] != "not proven" else note for each in ran for note in each.notes
    )
    lines += [Line(f"{count(number, 'cell')}: {one_line(note, 90)}") for note, number in notes.most_common(2)]
    return Answer("How far to trust it?", f"{proven} of {len(ran)} results proven", lines)


def overview(diff: Diff, plan: Plan) -> list[Answer]:
    return [fastest(diff.results, plan), changed(diff), failed(diff), trust(diff.results, plan)]
