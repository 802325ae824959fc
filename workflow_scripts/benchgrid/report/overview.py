"""The four answers of a report's first screen."""

from collections import Counter, defaultdict
from typing import NamedTuple

from benchgrid.analysis.diff import Diff
from benchgrid.analysis.results import Result, Row
from benchgrid.analysis.summary import summarize
from benchgrid.core.cell import BASE_VARIANT, CURRENT_ENV, Cell
from benchgrid.core.run import Plan
from benchgrid.core.text import count, one_line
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


def series_name(row: Row) -> str:
    return " ".join(
        row[axis] for axis in ("backend", "variant", "env") if row[axis] not in (BASE_VARIANT, CURRENT_ENV)
    )


def fastest(results: list[Result], plan: Plan) -> Answer:
    groups, over = defaultdict(list), plan.settings.speedup_over
    for row in summarize(results):
        if row["geomean_speedup"]:
            groups[f"{row['mode']}, {row['precision']}"].append(row)
    if not groups:
        timed = any(result.replicates for result in results)
        why = f"No {over} cell was timed beside the others." if timed else "Nothing was timed."
        return Answer("What is fastest?", "No speed-ups", [Line(why)])
    ranked = {name: sorted(rows, key=lambda row: -row["geomean_speedup"]) for name, rows in groups.items()}
    lines = [
        Line(
            f"{name}, {count(rows[0]['models'], 'model')}: "
            + ", ".join(f"{series_name(row)} {row['geomean_speedup']:.2f}×" for row in rows[:4])
        )
        for name, rows in ranked.items()
    ]
    winners = dict.fromkeys(series_name(rows[0]) for rows in ranked.values())
    headline = next(iter(winners)) if len(winners) == 1 else "It depends on the setting"
    return Answer(
        "What is fastest?", headline, [*first_few(lines), Line(f"Geomeans, over {over} at that precision.")]
    )


def changed(diff: Diff, steps: list[Row]) -> Answer:
    lines = [
        Line(f"{heading(each)}: {each.result.cell.label} {what_changed(each)}".rstrip(), each.result.cell)
        for each in diff.noteworthy()
        if each.changes
    ]
    for pair in diff.compared:
        for reading in pair.readings.values():
            if reading.verdict in ("regressed", "improved"):
                size = f" {reading.ratio:.3f}×" if reading.ratio else ""
                lines.append(
                    Line(f"{reading.verdict}: {pair.b.cell.label} {reading.metric}{size}", pair.b.cell)
                )
    for row in steps:
        when = f"{series_name(row)} {row['mode']} {row['precision']} on {row['time'][:10]}"
        lines.append(Line(f"speed {row['step_change'] - 1:+.0%} for {when}: {row['what_changed']}"))
    if not diff.location and not diff.compared:
        return Answer(
            "What changed?", "No baseline", first_few(lines) or [Line("Set baseline= or compare= to see.")]
        )
    against = [Line(f"Against {diff.location.path.name}: {tally(diff)}.")] if diff.location else []
    against += [Line(text.partition(", such as")[0].rstrip(".") + ".") for text in undecided_lines(diff)]
    bad = any(each.fails and each.changes for each in diff.cells) or any(pair.fails for pair in diff.compared)
    return Answer(
        "What changed?", count(len(lines), "change") if lines else "Nothing", first_few(lines) + against, bad
    )


def failed(diff: Diff) -> Answer:
    tried = [each for each in diff.cells if each.result.planned.spec]
    unsound = sorted((each for each in tried if not each.result.sound), key=lambda each: not each.unexpected)
    lines = [
        Line(f"{each.outcome}: {each.cell.label}: {one_line(each.row['reason'], 80)}", each.cell)
        for each in (judged.result for judged in unsound)
    ]
    kinds = Counter(each.result.outcome for each in unsound)
    kinds["as expected"] = sum(not each.unexpected for each in unsound)
    kinds["skipped"] = len(diff.cells) - len(tried)
    total = ", ".join(f"{number} {word}" for word, number in kinds.items() if number)
    headline = f"{len(unsound) or 'None'} of {count(len(tried), 'cell')}"
    lines = first_few(lines) + [Line(f"{total}.")] * bool(total)
    return Answer("What failed?", headline, lines, any(each.unexpected for each in unsound))


def trust(results: list[Result], plan: Plan) -> Answer:
    ran = [result for result in results if result.row["status"] == "ok"]
    proven = sum(result.row.get("proven") == "true" for result in ran)
    checked = sum(result.row.get("accuracy") == "pass" for result in ran)
    lines = [Line(f"{checked} of {len(ran)} match the reference's answers.")]
    if any(result.replicates for result in ran):
        processes = len(plan.replicates)
        alone = "One process per cell, so no intervals: a lead under 25% may be noise."
        spread = f"{processes} processes per cell, with 95% intervals."
        lines.append(
            Line(
                "Pairs were timed in turns." if plan.settings.compare else spread if processes > 1 else alone
            )
        )
    notes = Counter(
        note.partition(":")[0] if note[:10] != "not proven" else note for each in ran for note in each.notes
    )
    lines += [Line(f"{count(number, 'cell')}: {one_line(note, 90)}") for note, number in notes.most_common(2)]
    return Answer("How far to trust it?", f"{proven} of {len(ran)} results proven", lines)


def overview(diff: Diff, plan: Plan, steps: list[Row]) -> list[Answer]:
    results = [judged.result for judged in diff.cells]
    return [fastest(results, plan), changed(diff, steps), failed(diff), trust(results, plan)]
