"""What a person reads in the terminal."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchgrid.analysis.compare import Compared
from benchgrid.analysis.context import show
from benchgrid.analysis.diff import Diff
from benchgrid.analysis.expectations import Acceptance
from benchgrid.analysis.result import Result
from benchgrid.analysis.summary import Summary
from benchgrid.core.cell import Cell
from benchgrid.core.files import unguard
from benchgrid.core.run import Plan
from benchgrid.core.text import count
from benchgrid.report import comparison
from benchgrid.report.view.changes import ratio_text
from benchgrid.report.view.doubts import topics_of
from benchgrid.report.view.figures import figure, speedup_figure, speedup_interval
from benchgrid.report.view.standings import OWN_CONTROL, is_only_its_own_control, standings_of
from benchgrid.report.wording import heading, reasons, tally, undecided_lines, ungated, what_changed

LISTED_AT_MOST = 60
MOST_TOPICS, MOST_WORDINGS = 6, 3
STRICTER = "A verdict needs more evidence than a speed-up's 95% interval gives, so its interval is wider."


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip() for row in rows
    ]


def plan_lines(root: Path) -> Iterator[str]:
    with open(root / "plan.csv", newline="", encoding="utf-8") as file:
        table = [{name: unguard(text) for name, text in row.items()} for row in csv.DictReader(file)]
    rows = [(Cell.of(row).label, row["status"], row["reason"]) for row in table]
    yield from aligned(rows[:LISTED_AT_MOST])
    if len(rows) > LISTED_AT_MOST:
        yield f"... and {len(rows) - LISTED_AT_MOST} more"
    yield f"The plan is in {root / 'plan.csv'}."


def fastest_marks(summary: list[Summary], over: str) -> dict[int, str]:
    """By a row's id, where it had a rival."""
    return {
        id(row): "fastest" if len(standing.fastest) == 1 else "tie for fastest"
        for standing in standings_of(summary, over)
        if sum(bool(row.passed) for row in standing.rows) > 1
        for row in standing.fastest
    }


def geomean_text(row: Summary) -> str:
    if not row.geomean_speedup:
        return "-"
    if is_only_its_own_control(row.geomean_low, row.geomean_high, row.standing):
        return OWN_CONTROL
    return f"{speedup_figure(row.geomean_speedup)}x on {count(row.models, 'model')}"


def summary_lines(summary: list[Summary], plan: Plan) -> list[str]:
    shown = [row for row in summary if row.cells > row.skipped]
    names = ["mode", "precision", "backend"] + [
        name
        for name, usual in (("variant", "base"), ("env", "current"))
        if any(getattr(row, name) != usual for row in shown)
    ]
    timed = plan.settings.measure == "time"
    rows = [
        [*names, "passed"]
        + ([f"speed-up over {plan.settings.speedup_over}", "95% interval", "compile", ""] if timed else [])
    ]
    marks = fastest_marks(shown, plan.settings.speedup_over)
    for row in shown:
        interval = speedup_interval(row.geomean_low, row.geomean_high) or "-"
        interval += ", unpaired" if row.paired is False else ""
        compile_s = f"{figure(row.compile_s)} s" if row.compile_s else "-"
        passed = f"{row.passed}/{row.cells - row.skipped}"
        passed += f", {row.unproven} not proven" if row.unproven else ""
        figures = [geomean_text(row), interval, compile_s, marks.get(id(row), "")]
        rows.append([*(getattr(row, name) for name in names), passed] + (figures if timed else []))
    return aligned(rows) if shown else []


def note_lines(results: list[Result]) -> Iterator[str]:
    topics = topics_of(results)
    hardware = sorted({result.record.hardware for result in results if result.replicates})
    if len(hardware) > 1:
        yield f"Note: these times come from different hardware: {', '.join(hardware)}."
    for reason, cells in Counter(r.row.reason for r in results if r.row.status == "skipped").most_common(4):
        yield f"Skipped ({count(cells, 'cell')}): {reason}."
    for topic in topics[:MOST_TOPICS]:
        about = topic.cells[0].label if len(topic.cells) == 1 else count(len(topic.cells), "cell")
        start, wordings = f"Note ({about})", topic.notes.most_common(MOST_WORDINGS)
        if len(wordings) == 1:
            yield f"{start}: {wordings[0][0]}."
        else:
            yield f"{start}{', such as' if len(topic.notes) > MOST_WORDINGS else ''}:"
            yield from (f"    {note} ({count(cells, 'cell')})." for note, cells in wordings)
    if len(topics) > MOST_TOPICS:
        yield "More notes are in results.csv."


def diff_lines(diff: Diff, root: Path) -> Iterator[str]:
    noteworthy = diff.noteworthy()
    # Cells that our own baseline does not know are usual, and not worth a line each.
    listed = [each for each in noteworthy if each.fails or each.verdict != "new"]
    for judged in listed[:LISTED_AT_MOST]:
        word = heading(judged).upper() if judged.fails else f"notice: {heading(judged)}"
        yield ": ".join(filter(None, [f"{word}  {judged.result.cell.label}", what_changed(judged)]))
        yield from (f"    {reason}" for reason in reasons(judged))
        if judged.result.row.log and not judged.result.sound:
            yield f"    log: {root / judged.result.row.log}"
    if len(listed) > LISTED_AT_MOST:
        yield f"... and {len(listed) - LISTED_AT_MOST} more, in results.csv and diff.csv"
    for judged in diff.cells:
        if not (judged.fails or judged.changes or judged.result.sound) and judged.result.planned.spec:
            excuse = "flaky" if judged.flaky else "expected"
            result = judged.result
            yield f"{excuse} {result.outcome}  {result.cell.label}: {result.row.reason}"
    yield from undecided_lines(diff)
    found = ungated(diff)
    start = f"{found} Otherwise it passed" if found else "Failed" if diff.fails else "Passed"
    if diff.location:
        yield f"{start} against {diff.location.path.name}: {tally(diff)}."
    else:
        yield f"{start}: {tally(diff)}. No baseline was used."


def comparison_lines(compared: list[Compared], plan: Plan) -> list[str]:
    if not compared:
        return []
    shown = sorted(compared, key=lambda pair: not pair.fails)[:LISTED_AT_MOST]
    rows = [["cell", "step time, B over A", "verdict"]]
    for pair in shown:
        step = pair.readings.get("step_ms") or pair.readings["status"]
        rows.append([comparison.pair_label(pair), ratio_text(step), step.verdict])
    header, *table = aligned(rows)
    lines = [f"{comparison.title(plan, compared)}.", header]
    # Between envs, the same versions differ in pair after pair.
    repeats = Counter(why for pair in compared for why in comparison.whys(pair) if " -> " in why)
    common = [why for why, pairs in repeats.items() if pairs >= max(3, len(compared) / 3)]
    for pair, line in zip(shown, table, strict=True):
        details = [
            *comparison.other_changes(pair),
            *(why for why in comparison.whys(pair) if why not in common),
        ]
        lines += [line, *(f"    {detail}" for detail in details if comparison.has_details(pair))]
    lines += [f"Also, in {count(repeats[why], 'pair')}: {why}" for why in common]
    steps = [pair.readings["step_ms"] for pair in shown if "step_ms" in pair.readings]
    if any(step.verdict == "inconclusive" and step.ratio_high for step in steps):
        lines.append(STRICTER)
    return lines


def step_lines(steps: list[list[str]]) -> list[str]:
    return [line for sentence, *commands in steps for line in [sentence, *(f"  {each}" for each in commands)]]


def declined_lines(declined: list[Result], how_to_insist: str) -> Iterator[str]:
    for result in declined:
        yield f"not accepted  {result.cell.label}: {result.row.status} ({result.row.reason})"
    if any(result.record.found_the_disk_full for result in declined):
        yield "A full disk is never expected. Make room, and type the same command again."
    elif declined:
        yield f"Their rows are as they were. To expect a time-out or a lost job, add {how_to_insist}."


def acceptance_lines(acceptance: Acceptance, path: Path, how_to_insist: str) -> Iterator[str]:
    for cell, before, after in acceptance.changes:
        if before is None:
            yield f"added    {cell.label}: " + ", ".join(
                f"{name} {show(value)}" for name, value in after.items()
            )
        else:
            moved = [name for name, value in after.items() if before.get(name) != value]
            changes = (f"{name} {show(before.get(name)) or 'empty'} -> {show(after[name])}" for name in moved)
            yield f"changed  {cell.label}: {', '.join(changes)}"
    yield from declined_lines(acceptance.declined, how_to_insist)
    yield f"Wrote {path}: {count(len(acceptance.changes), 'cell')} changed."
