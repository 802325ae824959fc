"""The reasons to doubt a run's figures, each with the cells that it concerns."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from benchgrid.analysis.diff import Diff
from benchgrid.analysis.result import Result
from benchgrid.core.cell import Cell

NOT_PROVEN = "not proven"
NUMBER = re.compile(r"\b\d+(\.\d+)?")


@dataclass
class Topic:
    """Notes that differ only in their figures, or in what follows a colon."""

    cells: list[Cell] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)

    @property
    def name(self) -> str:
        heads = {note.partition(": ")[0] for note in self.notes}
        return NUMBER.sub("N", heads.pop()) if len(heads) > 1 else heads.pop()


def topics_of(results: list[Result]) -> list[Topic]:
    """The most common first."""
    topics: dict[str, Topic] = defaultdict(Topic)
    for result in results:
        for note in result.notes:
            topic = topics[NUMBER.sub("N", note.partition(": ")[0])]
            topic.notes[note] += 1
            if topic.cells[-1:] != [result.cell]:
                topic.cells.append(result.cell)
    return sorted(topics.values(), key=lambda topic: -len(topic.cells))


def doubts_of(diff: Diff) -> dict[str, list[Cell]]:
    """By what is in doubt: proofs, then verdicts, then speed-ups and notes."""
    ran = [result for result in diff.results if result.row.status == "ok"]
    doubts: dict[str, list[Cell]] = defaultdict(list)
    doubts[NOT_PROVEN] = [each.cell for each in ran if not each.row.proven]
    verdicts = [
        (each.result.cell, one.metric, one.verdict) for each in diff.cells for one in each.differences
    ]
    verdicts += [
        (pair.b.cell, one.metric, one.verdict) for pair in diff.compared for one in pair.readings.values()
    ]
    for cell, metric, verdict in dict.fromkeys(verdicts):
        if verdict == "inconclusive":
            doubts[f"{metric} is inconclusive"].append(cell)
    doubts["a speed-up is unpaired"] = [each.cell for each in ran if each.row.paired is False]
    for topic in topics_of(diff.results):
        doubts.setdefault(topic.name, topic.cells)
    return {name: cells for name, cells in doubts.items() if cells}
