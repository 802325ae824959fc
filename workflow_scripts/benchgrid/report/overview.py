"""The answers on the page's first screen."""

from collections import Counter
from itertools import chain
from typing import NamedTuple

from benchgrid.analysis.compare import Compared
from benchgrid.analysis.diff import WORST_FIRST, Diff
from benchgrid.analysis.result import Result
from benchgrid.analysis.summary import GROUP, Summary, summarize
from benchgrid.core.cell import Cell
from benchgrid.core.run import Plan, Run
from benchgrid.core.text import count, one_line
from benchgrid.report import comparison
from benchgrid.report.fast_p import fast_p_lines
from benchgrid.report.view.changes import ratio_text
from benchgrid.report.view.figures import speedup_figure, speedup_interval, with_interval
from benchgrid.report.view.groups import ANY_CHANGE, ANY_FAILURE
from benchgrid.report.view.history import run_names, step_text
from benchgrid.report.view.serving import (
    UnderLoad,
    deployment_name,
    page_remarks,
    refusal_text,
    shipment_of,
    under_load,
)
from benchgrid.report.view.standings import Standing, is_only_its_own_control, name_of, standings_of
from benchgrid.report.wording import heading, tally, undecided_lines, what_changed

MOST_LINES = 4
# A doubt about more cells than this is only counted.
MOST_NAMED = 2
# Further models under load are folded away.
MOST_SERVED = 2


class Line(NamedTuple):
    """It begins with a link, if it has a cell to open or a group of cells to show."""

    text: str
    link: str = ""
    cell: Cell | None = None
    group: str = ""
    named: tuple[Cell, ...] = ()


class Answer(NamedTuple):
    question: str
    headline: str
    lines: list[Line]
    bad: bool = False
    folded: tuple[Line, ...] = ()

    @property
    def length(self) -> int:
        return sum(len(line.link + line.text) for line in self.lines)


def about(cell: Cell, text: str) -> Line:
    return Line(text, cell.label, cell)


def first_few(lines: list[Line], group: str) -> list[Line]:
    left = len(lines) - MOST_LINES
    return lines if left <= 1 else [*lines[:MOST_LINES], Line("", f"and {left} more", group=group)]


def geomean_text(row: Summary, is_first: bool) -> str:
    text = name_of(row)
    if row.geomean_speedup and not is_only_its_own_control(row.geomean_low, row.geomean_high, row.standing):
        text += f" {speedup_figure(row.geomean_speedup)}×"
    if is_first and (interval := speedup_interval(row.geomean_low, row.geomean_high)):
        text = with_interval(text, interval + ("" if row.paired else ", unpaired"))
    return f"{text} with {row.unproven} not proven" if row.unproven else text


def ranking(standing: Standing) -> Line:
    timed = [row for row in standing.rows if row.geomean_speedup]
    places = "; then ".join(
        ("a tie of " if place[1:] else "") + ", ".join(geomean_text(row, number == 0) for row in place)
        for number, place in enumerate(standing.places)
    )
    unranked = f"{', '.join(geomean_text(row, True) for row in timed)}; not all can be ranked"
    models = count(timed[0].models, "model")
    return Line(f"{standing.mode}, {standing.precision}, {models}: {places or unranked}.")


def fastest(results: list[Result], plan: Plan) -> Answer:
    over, question = plan.settings.speedup_over, "What is fastest?"
    standings = standings_of(summary := summarize(results), over)
    if not (standings := [each for each in standings if any(row.geomean_speedup for row in each.rows)]):
        timed = any(result.replicates for result in results)
        why = f"No {over} cell was timed beside the others." if timed else "Nothing was timed."
        return Answer(question, "No speed-ups", [Line(why)])
    winners = {frozenset(map(name_of, each.fastest)) for each in standings}
    names = sorted(next(iter(winners))) if len(winners) == 1 else []
    headline = ("A tie: " if len(names) > 1 else "") + ", ".join(names) or "It depends on the setting"
    if not all(winners):
        why = "speed-ups are withheld" if any(each.withheld for each in results) else "not all can be ranked"
        headline = f"Not known: {why}"
    key = f"Geomeans over {over}, with 95% intervals."
    if len({(row.variant, row.env) for each in standings for row in each.rows}) > 1:
        key = f"Ranked by time. The geomeans are over each cell's own {over} control."
    lines = list(map(ranking, standings))
    scores = [Line(text.strip()) for text in fast_p_lines(summary)]
    shown = [*lines[:MOST_LINES], Line(key), *scores[:MOST_LINES]]
    return Answer(question, headline, shown, folded=(*lines[MOST_LINES:], *scores[MOST_LINES:]))


def by_single_steps(answer: Answer) -> Answer:
    """Beside advice under load, so that nobody takes the cell with the shortest step for the one to ship."""
    caveat = Line("This does not decide what to deploy under load.")
    return answer._replace(question="Whose single step is shortest?", lines=[*answer.lines, caveat])


def to_deploy(run: Run, models: list[UnderLoad]) -> Answer:
    names, paragraphs = [], []
    for advice, _ in models:
        if not (shipment := shipment_of(run, advice)):
            paragraphs.append([Line(refusal_text(advice))])
            continue
        result, served = shipment.chosen
        names.append(deployment_name(result, served))
        first = about(result.cell, f" with {served.deployment.label}: {shipment.promise}.")
        paragraphs.append([first, *map(Line, page_remarks(run, shipment))])
    headline = names[0] if names else "Nothing can be advised"
    if names and len(models) > 1:
        headline = f"A deployment for {len(names)} of {count(len(models), 'model')} under load"
    shown, folded = chain(*paragraphs[:MOST_SERVED]), chain(*paragraphs[MOST_SERVED:])
    return Answer("What to deploy?", headline, list(shown), folded=tuple(folded))


def pair_line(pair: Compared) -> Line:
    step = pair.readings.get("step_ms")
    size = f" {ratio_text(step, '×')}" if step and step.ratio else ""
    findings = [f"step_ms {step.verdict}:{size}".rstrip(":")] if step else []
    findings += comparison.other_changes(pair)
    return about(pair.b.cell, f": {'; '.join(findings) or comparison.headline(pair)}")


def compared(diff: Diff, plan: Plan) -> Answer:
    sides = plan.settings.compare
    assert sides
    pairs = sorted(diff.compared, key=lambda pair: WORST_FIRST.index(comparison.headline(pair)))
    lines = list(map(pair_line, pairs[:MOST_LINES]))
    if left := len(pairs) - len(lines):
        lines.append(Line(f"The chart below has {count(left, 'more pair')}."))
    lines.append(Line(f"A ratio is the cost of {sides.b} over that of {sides.a}, timed in turns."))
    question, is_bad = f"How does {sides.b} compare with {sides.a}?", any(pair.fails for pair in pairs)
    return Answer(question, comparison.tally(pairs), lines, is_bad)


def step_lines(diff: Diff) -> list[Line]:
    names = run_names((row["time"], row["label"]) for row in diff.step_changes)
    lines = []
    for row in diff.step_changes:
        series = f"{name_of(Summary(**{name: row[name] for name in GROUP}))} {row['mode']} {row['precision']}"
        run = names[row["time"], row["label"]]
        lines.append(Line(f"In {run}, the speed of {series} changed by {step_text(row)}."))
    return lines


def changed(diff: Diff) -> Answer:
    question, cells = "What changed?", [each for each in diff.noteworthy() if each.changes]
    lines = [
        about(each.result.cell, f": {heading(each)}, {what_changed(each, '×')}".rstrip(", "))
        for each in cells
    ]
    steps = step_lines(diff)
    lines = [*first_few(lines, ANY_CHANGE), *steps[:MOST_NAMED]]
    if not diff.location:
        how = [Line("Set baseline= or compare= to see.")]
        return Answer(question, "No baseline", lines or how, folded=tuple(steps[MOST_NAMED:]))
    lines.append(Line(f"Against {diff.location.path.name}: {tally(diff)}."))
    lines += [Line(text.partition(", such as")[0].rstrip(".") + ".") for text in undecided_lines(diff)]
    verdicts = {each.verdict for cell in diff.cells for each in cell.differences if each.metric == "step_ms"}
    headline = "Nothing that was decided" if "inconclusive" in verdicts else "Nothing"
    if not verdicts - {"incomparable", "missing"} and not diff.compared:
        headline = "Nothing, but time was not compared"
        lines.append(Line("To compare time too, use compare=, or a run's folder as the baseline."))
    kinds = ", ".join(f"{number} {word}" for word, number in Counter(map(heading, cells)).items())
    headline = kinds or (count(len(steps), "step change") if steps else headline)
    return Answer(question, headline, lines, any(each.fails for each in cells), tuple(steps[MOST_NAMED:]))


def failed(diff: Diff) -> Answer:
    tried = [each for each in diff.cells if each.result.planned.spec]
    unsound = sorted((each for each in tried if not each.result.sound), key=lambda each: not each.unexpected)
    results = [judged.result for judged in unsound]
    lines = [about(each.cell, f": {each.outcome}, {one_line(each.row.reason, 80)}") for each in results]
    lines = first_few(lines, ANY_FAILURE)
    if len(unsound) > 1:
        kinds = Counter(each.outcome for each in results)
        lines.append(Line(f"By outcome: {', '.join(f'{number} {word}' for word, number in kinds.items())}."))
    if allowed := sum(not each.unexpected for each in unsound):
        which = f"{allowed} of them" if allowed < len(unsound) else "Each" if allowed > 1 else "It"
        verb = "are" if 1 < allowed < len(unsound) else "is"
        lines.append(Line(f"{which} {verb} expected to fail, or known to be flaky."))
    if skipped := len(diff.cells) - len(tried):
        were = "was" if skipped == 1 else "were"
        lines.append(Line(f" {were} skipped.", count(skipped, "other cell"), group="skipped"))
    headline = f"{len(unsound) or 'None'} of {count(len(tried), 'cell')}"
    return Answer("What failed?", headline, lines, any(each.unexpected for each in unsound))


def trust(results: list[Result], doubts: dict[str, list[Cell]]) -> Answer:
    ran = [result for result in results if result.row.status == "ok"]
    proven = sum(bool(result.row.proven) for result in ran)
    checked = sum(result.row.accuracy == "pass" for result in ran)
    lines = [
        Line(
            f": {one_line(name, 120)}",
            count(len(cells), "cell"),
            group=name,
            named=tuple(cells) if len(cells) <= MOST_NAMED else (),
        )
        for name, cells in doubts.items()
    ]
    facts = [Line(f"{checked} of {len(ran)} match the reference's answers.")]
    if paired := sum(result.speedup_is_paired for result in ran):
        facts.append(Line(f"Speed-ups: {paired} timed in turns with a control."))
    shown = len(lines) if len(lines) <= MOST_LINES + 1 else MOST_LINES
    headline = f"{proven} of {count(len(ran), 'result')} proven"
    return Answer("How far to trust it?", headline, facts + lines[:shown], folded=tuple(lines[shown:]))


def overview(run: Run, diff: Diff, doubts: dict[str, list[Cell]]) -> list[Answer]:
    """A comparison or the advice under load leads, and then what needs action."""
    plan = run.plan
    results, lead = diff.results, [compared(diff, plan)] if diff.compared else []
    has_speedups = any(result.row.speedup_low != result.row.speedup_high for result in results)
    answers = [fastest(results, plan)] if has_speedups or not lead else []
    if served := under_load(diff):
        lead.append(to_deploy(run, served))
        answers = list(map(by_single_steps, answers))
    answers += [changed(diff)] if diff.location or diff.step_changes or not lead else []
    answers += [failed(diff), trust(results, doubts)]
    return lead + sorted(answers, key=lambda answer: not answer.bad)
