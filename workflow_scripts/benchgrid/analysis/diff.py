"""Each cell's verdicts against the baseline, and whether they fail the run."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchgrid.analysis.accepted_answers import is_accepted
from benchgrid.analysis.aggregate import Aggregate
from benchgrid.analysis.compare import Compared
from benchgrid.analysis.context import Context, changes, has_same_libraries, other_source
from benchgrid.analysis.deploy import Advice
from benchgrid.analysis.expectations import Expectations, checked_expectations
from benchgrid.analysis.result import NamedResult, Result
from benchgrid.analysis.verdicts import Difference, badness
from benchgrid.baselines.locate import Location, accepted_answers_path
from benchgrid.baselines.table import Values
from benchgrid.core.cell import KEY_COLUMNS
from benchgrid.core.files import write_csv
from benchgrid.core.margins import judged as judged_under
from benchgrid.core.metrics import DEFAULT_GATE, GATEABLE
from benchgrid.core.record import FINISHED
from benchgrid.core.revision import is_revision
from benchgrid.core.run import Plan
from benchgrid.core.typed_json import Json

COLUMNS = (*KEY_COLUMNS, *Difference._fields)
WORST_FIRST = ("regressed", "missing", "new", "improved", "inconclusive", "incomparable", "same")
CHANGES = WORST_FIRST[:4]


@dataclass
class Judged:
    result: NamedResult
    differences: list[Difference]
    unexpected: bool
    """It failed or is inaccurate, and the baseline does not say so."""
    flaky: str
    has_same_libraries: bool = False
    """As the baseline, by their versions."""

    @property
    def fails(self) -> bool:
        return self.unexpected or any(difference.fails for difference in self.differences)

    @property
    def changes(self) -> list[Difference]:
        return [difference for difference in self.differences if difference.verdict in CHANGES]

    @property
    def verdict(self) -> str:
        return min((each.verdict for each in self.changes), key=WORST_FIRST.index, default="same")

    @property
    def rank(self) -> tuple[bool, int, int]:
        metric = min(
            (GATEABLE.index(each.metric) for each in self.changes if each.metric in GATEABLE), default=9
        )
        return not self.fails, WORST_FIRST.index(self.verdict), metric


def verdict_on(metric: str, expected: Values | None, result: Result) -> tuple[str, str]:
    status, before, now = result.row.status, (expected or {}).get(metric), result.row[metric]
    status_before = (expected or {}).get("status")
    if status == "skipped":
        verdict = "same" if status_before in (None, status) else "incomparable"
        return verdict, f"skipped: {result.row.reason}"
    if status == "missing" and status_before != status:
        return "missing", ""
    if expected is None or status_before == "skipped":
        return "new", "the baseline has no row for it" if expected is None else "the baseline skips it"
    if before == now or (metric != "status" and status == status_before and status not in FINISHED):
        return "same", ""
    if now is None and before == 0 and result.cell.backend == "eager":
        return "same", ""  # eager has no count of graph breaks, and people write 0
    if now is None:
        return "incomparable", "this run did not measure it"
    if before is None:
        is_news = status_before in (*FINISHED, None) and now not in ("ok", "pass")
        return "new" if is_news else "incomparable", "the baseline has no value for it"
    if badness(metric, now) < badness(metric, before):
        return "improved", "better than the baseline, which should follow"
    return "regressed", "it fails in another way" if badness(metric, now) == badness(metric, before) else ""


def changed_rule(result: Result, before: object, context: Context | None) -> str | None:
    """Says so if the verdict would still be the baseline's under the baseline's tolerance."""
    if not (now := result.record.accuracy):
        return None
    then = judged_under(now, (context or {}).get("tolerance"))
    if then.verdict != before or now.verdict == before:
        return None
    return f"the rule changed, and not the answers: tolerance {then.tolerance:g} -> {now.tolerance:g}"


def is_expected(result: Result, expected: Values | None, lenient: bool) -> bool:
    """Whether the baseline allows for a cell that is not sound. `lenient` also allows for better."""
    if expected is None:
        return False
    for metric, usual in (("status", "ok"), ("accuracy", "pass")):
        now, before = result.row[metric], expected.get(metric, usual)
        if now not in (None, usual, before) and not (
            lenient and badness(metric, now) < badness(metric, before)
        ):
            return False
    return True


class Gate:
    def __init__(self, expectations: Expectations | None, plan: Plan) -> None:
        self.expectations, self.settings = expectations, plan.settings
        self.metrics = [name for name in GATEABLE if name in (*DEFAULT_GATE, *self.settings.gate)]
        self.timed_cells = plan.measured_cells

    def differences(self, result: Result, expectations: Expectations) -> Iterator[Difference]:
        expected = expectations.baseline.expects(result.cell)
        # Whoever does not own the baseline cannot make it follow.
        demanding = ("regressed", "missing") if expectations.location.shipped else CHANGES
        for metric in self.metrics:
            verdict, why = verdict_on(metric, expected, result)
            if metric == "accuracy" and expected and verdict in ("improved", "regressed"):
                rule = changed_rule(
                    result, expected.get(metric), expectations.baseline.context_of(result.cell)
                )
                verdict, why = ("new", rule) if rule else (verdict, why)
            if verdict in CHANGES and metric in ("status", "accuracy"):
                why = "; ".join(filter(None, [result.row.reason, why]))
            values = ((expected or {}).get(metric), result.row[metric])
            yield Difference(metric, *values, verdict, why, verdict in demanding)
        if expectations.run:
            for found in expectations.run.differences(result, self.settings, self.timed_cells):
                yield found._replace(fails=found.verdict == "regressed")

    def __call__(self, result: Result) -> Judged:
        expectations, status = self.expectations, result.row.status
        flaky = result.planned.flaky or (expectations.baseline.flaky(result.cell) if expectations else "")
        excused = bool(flaky) and status != "missing"
        fine = result.sound or status == "skipped" or excused
        if not expectations or not expectations.baseline.covers(result.cell):
            return Judged(result, [], not fine, flaky)
        seen = expectations.baseline.context_of(result.cell), result.context
        if mismatch := other_source(*seen):
            unjudged = [Difference(m, None, result.row[m], "incomparable", mismatch) for m in self.metrics]
            return Judged(result, unjudged, not fine, flaky)
        differences = []
        for found in self.differences(result, expectations):
            why = [found.why]
            if found.verdict in CHANGES and status != "missing":
                why = [f"flaky: {flaky}" if excused else "", *why, *changes(*seen, status in FINISHED)]
                why.append(result.measured_because and f"measured again, since {result.measured_because}")
            fails = found.fails and found.metric in self.settings.gate and not excused
            differences.append(found._replace(why="; ".join(filter(None, why)), fails=fails))
        expected = is_expected(
            result, expectations.baseline.expects(result.cell), expectations.location.shipped
        )
        # The baseline follows the working tree, and an earlier revision cannot.
        differences = [] if is_revision(result.cell.env) else differences
        return Judged(result, differences, not (fine or expected), flaky, has_same_libraries(*seen))


@dataclass
class Diff:
    cells: list[Judged]
    location: Location | None
    compared: list[Compared]
    advice: list[Advice] = field(default_factory=list)
    step_changes: list[Json] = field(default_factory=list)
    """The recent ones of its history, as rows of trends.csv."""

    @property
    def results(self) -> list[Result]:
        return [judged.result for judged in self.cells]

    @property
    def fails(self) -> bool:
        return any(judged.fails for judged in self.cells) or any(pair.fails for pair in self.compared)

    def noteworthy(self) -> list[Judged]:
        return sorted((each for each in self.cells if each.fails or each.changes), key=lambda each: each.rank)

    def write(self, path: Path) -> None:
        rows = (
            judged.result.cell._asdict() | each._asdict()
            for judged in self.cells
            for each in judged.differences
        )
        write_csv(path, COLUMNS, rows)


def with_answers_accepted(pair: Compared, gate: list[str]) -> Compared:
    if not pair.has_other_answers:
        return pair
    if is_accepted(pair.a, pair.b):
        how = f"which {accepted_answers_path(pair.b.cell.suite)} accepts"
    elif "answers" not in gate:
        how = "which the gate leaves out"
    else:
        return pair
    reading = pair.readings["answers"]
    reading = reading._replace(verdict="accepted", why=f"{reading.why}, {how}")
    return replace(pair, readings={**pair.readings, "answers": reading})


def judge(plan: Plan, aggregate: Aggregate, location: Location | None) -> Diff:
    cells = list(map(Gate(checked_expectations(location, plan), plan), aggregate.results))
    flaky = {each.result.cell for each in cells if each.flaky}
    compared = [
        replace(
            with_answers_accepted(pair, plan.settings.gate),
            gates=pair.gates and not flaky & {pair.a.cell, pair.b.cell},
        )
        for pair in aggregate.compared
    ]
    return Diff(cells, location, compared, aggregate.advice)
