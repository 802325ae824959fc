"""The sets of cells that a report counts, by name. The page can show each by itself."""

from collections import defaultdict

from benchgrid.analysis.compare import CHANGED
from benchgrid.analysis.diff import Diff
from benchgrid.core.cell import Cell

ANY_PROBLEM, ANY_FAILURE, ANY_CHANGE = "any problem", "any failure", "any change"


def groups_of(diff: Diff) -> dict[str, list[Cell]]:
    """By outcome and verdict. What a comparison found belongs to its side B."""
    groups: dict[str, list[Cell]] = defaultdict(list, {ANY_PROBLEM: [], ANY_FAILURE: [], ANY_CHANGE: []})
    pairs = {pair.b.cell: pair for pair in diff.compared}
    for judged in diff.cells:
        result, pair = judged.result, pairs.get(judged.result.cell)
        verdicts = {each.verdict for each in judged.changes}
        verdicts |= {each.verdict for each in pair.changes} if pair else set()
        has_failed = bool(result.planned.spec) and not result.sound
        belongs = {
            ANY_PROBLEM: has_failed or judged.fails or "regressed" in verdicts or bool(pair and pair.fails),
            ANY_FAILURE: has_failed,
            ANY_CHANGE: bool(verdicts),
            **{verdict: verdict in verdicts for verdict in (*CHANGED, "new")},
            result.outcome: True,
        }
        for name in filter(belongs.get, belongs):
            groups[name].append(result.cell)
    return {name: cells for name, cells in groups.items() if cells or name == ANY_PROBLEM}
