"""What a cell opens to on the page."""

from functools import cached_property
from pathlib import Path
from typing import Any

from benchgrid.analysis.compare import Compared, Reading
from benchgrid.analysis.context import show
from benchgrid.analysis.diff import WORST_FIRST, Diff, Judged
from benchgrid.analysis.result import Result
from benchgrid.analysis.verdicts import Difference
from benchgrid.core.cell import Cell
from benchgrid.core.files import as_in_a_table, guard
from benchgrid.core.findings import Culprit
from benchgrid.core.metrics import COSTS
from benchgrid.core.redaction import redacted
from benchgrid.core.run import Run, Slot
from benchgrid.core.text import ESCAPES
from benchgrid.core.typed_json import Json, parsed
from benchgrid.report import wording
from benchgrid.report.findings import place_of
from benchgrid.report.page_history import CellLines, line_data
from benchgrid.report.view.changes import allows_for_drift, ratio_text
from benchgrid.report.view.figures import figure

LOG_BYTES = 3000
RANKS = {verdict: rank for rank, verdict in enumerate(WORST_FIRST)}


def log_end(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            start = file.seek(max(file.seek(0, 2) - LOG_BYTES, 0))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    return redacted(ESCAPES.sub("", text.partition("\n")[2] if start else text))


def stored_findings(result: Result, run: Run) -> Json:
    spec = result.planned.spec
    return (spec and Slot(run.root, spec, 1).findings_on(result.record)) or {}


def culprit_text(result: Result, run: Run) -> str:
    """Empty unless `benchgrid explain` has looked for one."""
    if not (findings := stored_findings(result, run)):
        return ""
    first = [place_of(parsed(Culprit, each)) for each in findings.get("culprits", [])[:1]]
    return f"explain found {first[0] if first else 'no single culprit'}."


def verdict_rows(changes: list[Difference] | list[Reading]) -> list[list[str]]:
    """Every cost, and whatever else is not the same. The worst come first."""
    telling = [each for each in changes if each.verdict != "same" or each.metric in COSTS]
    return [
        [each.metric, each.verdict, ratio_text(each, "×"), show(each[1]), show(each[2]), each.why]
        for each in sorted(telling, key=lambda each: RANKS.get(each.verdict, len(RANKS)))
        if (each[1], each[2]) != (None, None) or each.why
    ]


class Details:
    def __init__(self, run: Run, diff: Diff, lines: CellLines) -> None:
        self.run, self.diff, self.lines, self.root = run, diff, lines, str(run.root)
        self.to_explain, self.to_bisect = (
            wording.to_explain(diff, run.plan),
            wording.to_bisect(diff, run.plan),
        )
        self.pairs: dict[Cell, Compared] = {
            side.cell: pair for pair in diff.compared for side in (pair.a, pair.b)
        }

    @cached_property
    def accepting(self) -> list[str]:
        return wording.how_to_accept(self.diff, self.run.plan, self.root)

    @cached_property
    def accepting_answers(self) -> list[str]:
        return wording.how_to_accept_answers(self.diff, self.run.plan, self.root)

    def steps(self, judged: Judged) -> list[list[str]]:
        """Each is a sentence, and then its commands. Those that diff.md has too are the same there."""
        result, cell, steps = judged.result, judged.result.cell, []
        can_run = result.planned.spec and not result.record.imported
        if cell in self.to_explain or (can_run and not result.sound):
            command = wording.explain_command(self.root, cell, self.to_explain.get(cell))
            steps.append(["To find the operator at fault:", command])
        if cell in self.to_bisect:
            steps.append(wording.bisect_step(self.run.plan, cell, *self.to_bisect[cell]))
        if can_run:
            steps.append(["To repeat it:", wording.benchgrid_command("repro", self.root, cell.label)])
        if judged.fails and self.accepting:
            steps.append(self.accepting)
        if (pair := self.pairs.get(cell)) and pair.b.cell == cell and "answers" in pair.regressed:
            steps.append(self.accepting_answers)
        return steps

    def of(self, judged: Judged) -> dict[str, Any]:
        result, record = judged.result, judged.result.record
        profile, pair = record.profile or {}, self.pairs.get(result.cell)
        operators = profile.get("top_kernels") or profile.get("top_operators") or record.top_operators or []
        line = self.lines.get((result.cell, record.hardware))
        return {
            "figures": {
                name: value if isinstance(value, str) else str(guard(value))
                for name, value in vars(result.row).items()
                if value not in (None, "") and name != "reason"
            },
            "reason": result.row.reason,
            "notes": result.notes,
            "compared": verdict_rows(list(pair.readings.values())) if pair else [],
            "changes": verdict_rows(judged.differences),
            "drifted": any(map(allows_for_drift, judged.differences)),
            "steps": self.steps(judged),
            "samples": result.shown_samples,
            "calls": list(map(as_in_a_table, record.calls_ms)),
            "batches": record.batches,
            "warm_up": [[figure(step.seconds * 1000), step.compiled] for step in record.warm_up],
            "proofs": {name: vars(proof) for name, proof in record.proofs.items()},
            "breaks": list(map(vars, record.graph_breaks or [])),
            "fallbacks": sorted(record.fallbacks or {}),
            "operators": [
                [each["name"], f"{each['calls_per_step']:g}", figure(each["ms_per_step"])]
                for each in operators
            ],
            "explained": stored_findings(result, self.run).get("text", ""),
            "history": line and line_data({"": line}),
            "log": log_end(self.run.root / result.row.log) if result.row.log else "",
        }
