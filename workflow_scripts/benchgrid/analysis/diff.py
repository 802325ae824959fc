"""Each cell's verdicts against the baseline, and whether they fail the run."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchgrid.analysis.context import changes, context_of
from benchgrid.analysis.results import Result
from benchgrid.baselines.locate import Location
from benchgrid.baselines.table import Baseline, Values
from benchgrid.core.cell import KEY_COLUMNS
from benchgrid.core.files import write_csv
from benchgrid.core.record import ACCURACIES, DEFAULT_GATE, FINISHED, GATEABLE

COLUMNS = (*KEY_COLUMNS, "metric", "baseline", "current", "verdict", "why", "fails")
WORST_FIRST = ("regressed", "missing", "new", "improved", "inconclusive", "incomparable", "same")
CHANGES = WORST_FIRST[:4]


class Difference(NamedTuple):
    metric: str
    baseline: Any
    current: Any
    verdict: str
    why: str = ""
    fails: bool = False


@dataclass
class Judged:
    result: Result
    differences: list[Difference]
    unexpected: bool
    """It failed or is inaccurate, and the baseline does not say so."""
    flaky: str

    @property
    def fails(self) -> bool:
        return self.unexpected or any(difference.fails for difference in self.differences)

    @property
    def changes(self) -> list[Difference]:
        return [difference for difference in self.differences if difference.verdict in CHANGES]

    @property
    def verdict(self) -> str:
        return min((each.verdict for each in self.differences), key=WORST_FIRST.index, default="same")

    @property
    def rank(self) -> tuple[bool, int, int]:
        metric = min(
            (GATEABLE.index(each.metric) for each in self.changes if each.metric in GATEABLE), default=9
        )
        return not self.fails, WORST_FIRST.index(self.verdict), metric


def badness(metric: str, value: Any) -> float:
    if metric == "status":
        return FINISHED.index(value) if value in FINISHED else len(FINISHED)
    return ACCURACIES.index(value) if metric == "accuracy" else value


def verdict_on(metric: str, expected: Values | None, result: Result) -> tuple[str, str]:
    status, before, now = result.row["status"], (expected or {}).get(metric), result.row.get(metric)
    status_before = (expected or {}).get("status")
    if status == "skipped":
        return "incomparable" if status_before not in (
            None,
            status,
        ) else "same", f"skipped: {result.row['reason']}"
    if status == "missing" and status_before != status:
        return "missing", ""
    if expected is None or status_before == "skipped":
        return (
            "new",
            "the baseline has no row for it" if expected is None else "the baseline has it as skipped",
        )
    if before == now or (metric != "status" and status == status_before and status not in FINISHED):
        return "same", ""
    if now is None:
        return (
            ("same", "")
            if before == 0 and status in FINISHED
            else ("incomparable", "this run did not measure it")
        )
    if before is None:
        if status_before not in (*FINISHED, None) or now in ("ok", "pass"):
            return "incomparable", "the baseline has no value for it"
        return "new", "the baseline has no value for it"
    if badness(metric, now) < badness(metric, before):
        return "improved", "better than the baseline, which should follow"
    return "regressed", "it fails in another way" if badness(metric, now) == badness(metric, before) else ""


def is_expected(result: Result, expected: Values | None, lenient: bool) -> bool:
    """Whether the baseline allows for a cell that is not sound. `lenient` also allows for better."""
    if expected is None:
        return False
    for metric, usual in (("status", "ok"), ("accuracy", "pass")):
        now, before = result.row.get(metric), expected.get(metric, usual)
        if now not in (None, usual, before) and not (
            lenient and badness(metric, now) < badness(metric, before)
        ):
            return False
    return True


def judge(result: Result, baseline: Baseline | None, shipped: bool, gate: list[str]) -> Judged:
    status, differences = result.row["status"], []
    expected = baseline.expects(result.cell) if baseline else None
    flaky = result.planned.flaky or (baseline.flaky(result.cell) if baseline else "")
    excused = bool(flaky) and status != "missing"
    for metric in (name for name in GATEABLE if name in (*DEFAULT_GATE, *gate)) if baseline else ():
        verdict, why = verdict_on(metric, expected, result)
        if verdict in CHANGES and baseline:
            reasons = [result.row["reason"] if metric in ("status", "accuracy") else "", why]
            if verdict != "missing":
                reasons += changes(baseline.context_of(result.cell), context_of(result), status in FINISHED)
            why = "; ".join(filter(None, [f"flaky: {flaky}" if excused else "", *reasons]))
        demanding = ("regressed", "missing") if shipped else CHANGES
        fails = verdict in demanding and metric in gate and not excused
        differences.append(
            Difference(metric, (expected or {}).get(metric), result.row.get(metric), verdict, why, fails)
        )
    fine = result.sound or status == "skipped" or excused or is_expected(result, expected, shipped)
    return Judged(result, differences, not fine, flaky)


@dataclass
class Diff:
    cells: list[Judged]
    location: Location | None

    @property
    def fails(self) -> bool:
        return any(judged.fails for judged in self.cells)

    def noteworthy(self) -> list[Judged]:
        return sorted((each for each in self.cells if each.fails or each.changes), key=lambda each: each.rank)

    def rows(self) -> Iterator[dict[str, Any]]:
        for judged in self.cells:
            for difference in judged.differences:
                yield {
                    **judged.result.cell._asdict(),
                    **difference._asdict(),
                    "fails": str(difference.fails).lower(),
                }

    def write(self, path: Path) -> None:
        write_csv(path, COLUMNS, self.rows())
