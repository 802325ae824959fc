"""What a person reads in the terminal."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from benchgrid.analysis.compare import Compared
from benchgrid.analysis.context import show
from benchgrid.analysis.diff import Diff
from benchgrid.analysis.expectations import Acceptance
from benchgrid.analysis.result import Result
from benchgrid.analysis.summary import Summary, leaders
from benchgrid.core.cell import Cell
from benchgrid.core.files import unguard
from benchgrid.core.run import Plan
from benchgrid.core.text import count
from benchgrid.report import comparison
from benchgrid.report.wording import heading, reasons, tally, undecided_lines, ungated, what_changed

LISTED_AT_MOST = 60


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip() for row in rows
    ]


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def plan_lines(root: Path) -> Iterator[str]:
    with open(root / "plan.csv", newline="", encoding="utf-8") as file:
        table = [{name: unguard(text) for name, text in row.items()} for row in csv.DictReader(file)]
    rows = [(Cell.of(row).label, row["status"], row["reason"]) for row in table]
    yield from aligned(rows[:LISTED_AT_MOST])
    if len(rows) > LISTED_AT_MOST:
        yield f"... and {len(rows) - LISTED_AT_MOST} more"
    yield f"The plan is in {root / 'plan.csv'}."


def standings_of(summary: list[Summary], over: str) -> dict[int, str]:
    """By a row's id, among those of its mode and precision."""
    standings: dict[int, str] = {}
    for _, group in groupby(summary, key=lambda row: (row.mode, row.precision)):
        if len(rows := [row for row in group if row.passed]) > 1:
            first = leaders(rows, over)
            standings |= dict.fromkeys(map(id, first), "fastest" if len(first) == 1 else "tie for fastest")
    return standings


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
    standings = standings_of(shown, plan.settings.speedup_over)
    for row in shown:
        speedup = (
            f"{row.geomean_speedup:.2f}x on {count(row.models, 'model')}" if row.geomean_speedup else "-"
        )
        interval = "-" if row.paired is None else f"{row.geomean_low:.2f} to {row.geomean_high:.2f}"
        interval += ", unpaired" if row.paired is False else ""
        compile_s = f"{figure(row.compile_s)} s" if row.compile_s else "-"
        passed = f"{row.passed}/{row.cells - row.skipped}"
        passed += f", {row.unproven} not proven" if row.unproven else ""
        figures = [speedup, interval, compile_s, standings.get(id(row), "")]
        rows.append([*(getattr(row, name) for name in names), passed] + (figures if timed else []))
    return aligned(rows) if shown else []


def note_lines(results: list[Result]) -> Iterator[str]:
    notes = Counter(note for result in results for note in result.notes)
    hardware = sorted({result.record.hardware for result in results if result.replicates})
    if len(hardware) > 1:
        yield f"Note: these times come from different hardware: {', '.join(hardware)}."
    for reason, cells in Counter(r.row.reason for r in results if r.row.status == "skipped").most_common(4):
        yield f"Skipped ({count(cells, 'cell')}): {reason}."
    for note, cells in notes.most_common(6):
        yield f"Note ({count(cells, 'cell')}): {note}."
    if len(notes) > 6:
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
    against = f"against {diff.location.path.name}" if diff.location else "with no baseline"
    if found := ungated(diff):
        yield f"{found} Otherwise, {against}: {tally(diff)}."
    else:
        yield f"{'Failed' if diff.fails else 'Passed'} {against}: {tally(diff)}."


def comparison_lines(compared: list[Compared], plan: Plan) -> list[str]:
    if not compared:
        return []
    shown = sorted(compared, key=lambda pair: not pair.fails)[:LISTED_AT_MOST]
    rows = [["cell", "step time, B over A", "verdict"]]
    for pair in shown:
        step = pair.readings.get("step_ms") or pair.readings["status"]
        rows.append([comparison.pair_label(pair), comparison.ratio_text(step), step.verdict])
    header, *table = aligned(rows)
    lines = [header]
    # Between envs, the same versions differ in pair after pair.
    repeats = Counter(why for pair in compared for why in comparison.whys(pair) if " -> " in why)
    common = [why for why, pairs in repeats.items() if pairs >= max(3, len(compared) / 3)]
    for pair, line in zip(shown, table, strict=True):
        details = [
            *comparison.other_changes(pair),
            *(why for why in comparison.whys(pair) if why not in common),
        ]
        lines += [line, *(f"    {detail}" for detail in details if comparison.headline(pair) != "same")]
    lines += [f"Also, in {count(repeats[why], 'pair')}: {why}" for why in common]
    return [*lines, f"{comparison.title(plan, compared)}."]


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
