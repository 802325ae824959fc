"""After an edit: each cell's figures before, beside those now."""

from collections.abc import Iterator
from pathlib import Path

from benchgrid.analysis.answers import change_between
from benchgrid.analysis.result import Result
from benchgrid.report.view.figures import figure

# The first are always shown, with these words and units. The others are shown where they differ.
FIGURES = {"step_ms": ("step", " ms"), "speedup": ("speed-up", "x"), "compile_s": ("compile", " s")}
WORDS = ("status", "accuracy", "graph_breaks")
MOST_CELLS = 12


def changes_of(result: Result, root: Path) -> Iterator[str]:
    before, row = result.before, result.row
    for name in WORDS:
        if name in before and row[name] is not None and str(row[name]) != before[name]:
            yield f"{name} {before[name]} -> {row[name]}"
    for name, (words, unit) in FIGURES.items():
        if before.get(name) and row[name] and not (name == "speedup" and before[name] == row[name] == 1):
            yield f"{words} {figure(before[name])} -> {figure(row[name])}{unit}"
    tolerance = result.planned.spec.tolerance if result.planned.spec else None
    change = change_between(str(root / before["reference"]), result.reference, tolerance)
    if change and change.verdict == "regressed":
        yield f"eager's {change.why}" if change.why.startswith(("output", "loss", "gradient")) else change.why


def before_and_now_lines(results: list[Result], root: Path) -> list[str]:
    again = [each for each in results if each.before]
    lines = [
        f"  {each.cell.label}: {changes}"
        for each in again[:MOST_CELLS]
        if (changes := ", ".join(changes_of(each, root)))
    ]
    more = [f"  and {len(again) - MOST_CELLS} more"] if len(again) > MOST_CELLS else []
    has_times = any(each.before.get(name) and each.row[name] for each in again for name in FIGURES)
    drift = ". The two did not take turns, so the host may have drifted" if has_times else ""
    return [f"Measured again, before -> now{drift}:", *lines, *more] if lines else []
