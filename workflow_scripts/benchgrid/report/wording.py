"""The sentences about a diff that the terminal, Markdown, JUnit and the page share."""

import os
import shlex
from collections import Counter

from benchgrid.analysis.compare import METRICS
from benchgrid.analysis.context import OTHER_SOURCE
from benchgrid.analysis.diff import Diff, Judged
from benchgrid.analysis.expectations import is_lost
from benchgrid.baselines.locate import accepted_answers_path, default_path
from benchgrid.baselines.pytorch_csv import is_pytorchs
from benchgrid.core.cell import CURRENT_ENV, Cell
from benchgrid.core.redaction import shell_command
from benchgrid.core.revision import PREFIX, is_revision
from benchgrid.core.run import Plan
from benchgrid.core.text import count
from benchgrid.report.commands import bisect_command, check_command
from benchgrid.report.view.changes import change_text

TARGETS = ("all", "report", "plan", "update_baseline")
ARTIFACT_FOLDER = "artifacts"
GOOD_PYTHON, GOOD_COMMIT = "GOOD_PYTHON", f"{PREFIX}GOOD_COMMIT"
BROKEN = ("inaccurate", "error", "crash", "timeout", "oom")
MOST_EXPLAINED = 60
UNDECIDED = (
    ("status", "incomparable", "The baseline expects a result that is now skipped"),
    ("step_ms", "inconclusive", "Step time is inconclusive"),
    ("step_ms", "incomparable", "Step time is incomparable"),
    ("answers", "incomparable", "The answers are incomparable"),
    ("answers", "inconclusive", "The answers are inconclusive"),
    ("graph_breaks", "incomparable", "Graph breaks could not be counted"),
)


def heading(judged: Judged) -> str:
    """What happened to the cell, in a word."""
    if judged.verdict == "regressed" or not judged.unexpected:
        return judged.verdict
    return judged.result.outcome


def what_changed(judged: Judged, times: str = "x") -> str:
    if judged.result.row.status == "missing":
        return ""
    changes = (each for each in judged.changes if each.current is not None)
    return ", ".join(change_text(each, judged.verdict, times) for each in changes)


def reasons(judged: Judged) -> list[str]:
    texts = [judged.result.row.reason, *(each.why for each in judged.changes)]
    return list(dict.fromkeys(part for text in texts for part in text.split("; ") if part))


def tally(diff: Diff) -> str:
    counted = Counter(heading(judged) for judged in diff.noteworthy())
    skipped = sum(judged.result.row.status == "skipped" for judged in diff.cells)
    counted["not in the baseline's scope"] = sum(
        bool(diff.location and each.result.planned.spec and not each.differences and not each.fails)
        for each in diff.cells
    )
    quiet = len(diff.cells) - sum(counted.values()) - skipped
    counted.update({"unchanged" if diff.location else "ok": quiet, "skipped": skipped})
    counted["failing the comparison"] = sum(pair.fails for pair in diff.compared)
    return ", ".join(f"{number} {word}" for word, number in counted.items() if number) or count(0, "cell")


def ungated(diff: Diff) -> str:
    """What a comparison found that fails no run, if nothing else does."""
    pairs = [pair for pair in diff.compared if pair.regressed]
    if diff.fails or not pairs:
        return ""
    a, b = pairs[0].a.cell, pairs[0].b.cell
    better, worse = next((x, y) for x, y in zip(a, b, strict=True) if x != y)
    metrics = ", ".join(dict.fromkeys(metric for pair in pairs for metric in pair.regressed))
    is_a_choice = (a.backend, a.precision) != (b.backend, b.precision)
    why = "between backends or precisions" if is_a_choice else "in a flaky cell"
    what = f"{worse} regressed against {better} in {metrics}, in {count(len(pairs), 'pair')}"
    return f"{what}. That does not gate {why}."


def undecided_lines(diff: Diff) -> list[str]:
    """What the baseline holds and this run could not judge, with the first of each kind as an example."""
    strangers = [
        each.why for judged in diff.cells for each in judged.differences[:1] if OTHER_SOURCE in each.why
    ]
    lines = [f"Not compared in {count(len(strangers), 'cell')}: {first}." for first in strangers[:1]]
    for metric, verdict, subject in UNDECIDED:
        found = [
            f"{judged.result.cell.label}: {each.why}"
            for judged in diff.cells
            for each in judged.differences
            if (each.metric, each.verdict) == (metric, verdict)
            and each.baseline is not None
            and judged.result.row.status == ("skipped" if metric == "status" else "ok")
        ]
        lines += [f"{subject} in {count(len(found), 'cell')}, such as {first}." for first in found[:1]]
    return lines


def typed(plan: Plan, target: str | None = None) -> str:
    """The run's own command, for another target. The target goes first: --config takes all that follows."""
    words = plan.command
    start = words.index("snakemake") + 1 if "snakemake" in words[:2] else words.index("benchgrid") + 2
    rest = [
        word
        for before, word in zip(words[start - 1 :], words[start:], strict=False)
        if word not in TARGETS or before in ("--cores", "-c", "--jobs", "-j", "--quiet", "-q")
    ]
    return shell_command([*words[:start], *filter(None, [target]), *rest])


def benchgrid_command(*words: str) -> str:
    return shlex.join([*filter(None, [os.environ.get("BENCHGRID_RUN")]), "benchgrid", *words])


def fetch_command(plan: Plan, artifact: str) -> str:
    return plan.settings.fetch_command.replace("{artifact}", artifact).replace("{folder}", ARTIFACT_FOLDER)


def how_to_accept_into_history(plan: Plan, root: str) -> list[str]:
    sentence = (
        "Later runs fail too, until this is mended. If it is intended, accept it where the history is kept:"
    )
    if artifact := plan.settings.artifact:
        return [sentence, fetch_command(plan, artifact), benchgrid_command("accept", ARTIFACT_FOLDER)]
    return [sentence, benchgrid_command("accept", root, "--history", plan.settings.history or "")]


def how_to_accept(diff: Diff, plan: Plan, root: str) -> list[str]:
    """A sentence, and then its commands."""
    acceptable = [each for each in diff.cells if each.fails and not is_lost(each.result)]
    if acceptable and plan.settings.follows_history:
        return how_to_accept_into_history(plan, root)
    if not acceptable or not diff.location or diff.location.path.is_dir() or is_pytorchs(diff.location.path):
        return []
    path = diff.location.path if plan.settings.baseline else default_path(plan.settings)
    inside = path.is_absolute() and path.is_relative_to(os.getcwd())
    into = ["--baseline", os.path.relpath(path) if inside else str(path)]
    if artifact := plan.settings.artifact:
        sentence = f"If this is intended, accept it from the artifact '{artifact}', and commit the baseline:"
        accept = shlex.join(["benchgrid", "accept", ARTIFACT_FOLDER, *into])
        return [sentence, fetch_command(plan, artifact), accept]
    command = typed(plan, "update_baseline") if plan.command else benchgrid_command("accept", root, *into)
    return ["If this is intended, accept it, and commit the baseline:", command]


def good_side(judged: Judged) -> str:
    """For the user to fill in. If no library has changed, the change is likely in their own model's code."""
    spec = judged.result.planned.spec
    is_own_model = spec and spec.model.get("factory") and spec.cell.env == CURRENT_ENV
    return GOOD_COMMIT if is_own_model and judged.has_same_libraries else GOOD_PYTHON


def to_bisect(diff: Diff, plan: Plan) -> dict[Cell, tuple[str, str]]:
    """Each cell that regressed from one build to another, with the good build and the metric."""
    sides = plan.settings.compare
    builds = diff.compared if sides and sides.axis == "env" else []
    suspects = [(pair.b.cell, pair.a.cell.env, metric) for pair in builds for metric in pair.regressed]
    suspects += [
        (judged.result.cell, good_side(judged), each.metric)
        for judged in diff.noteworthy()
        for each in judged.changes
        if each.fails and each.verdict == "regressed" and each.metric in METRICS
    ]
    found: dict[Cell, tuple[str, str]] = {}
    for cell, good, metric in suspects if plan.command else ():
        found.setdefault(cell, (good, metric))
    return found


def how_to_accept_answers(diff: Diff, plan: Plan, root: str) -> list[str]:
    if not any(pair.has_other_answers for pair in diff.compared):
        return []
    path = accepted_answers_path(plan.settings.suite)
    sentence = f"If the new answers are intended, accept them, and commit {path}:"
    if artifact := plan.settings.artifact:
        return [sentence, fetch_command(plan, artifact), benchgrid_command("accept", ARTIFACT_FOLDER)]
    return [sentence, benchgrid_command("accept", root)]


def bisect_step(plan: Plan, cell: Cell, good: str, metric: str) -> list[str]:
    if is_revision(good):
        which = " in your repository, with one that passed for GOOD_COMMIT" if good == GOOD_COMMIT else ""
        return [f"To find the commit{which}:", bisect_command(plan, cell, good, metric)]
    sentence = "To find the commit, give this to git bisect run in the checkout that the env is built from"
    sentence += f", with a good build's Python for {good}:" if good == GOOD_PYTHON else ":"
    return [sentence, check_command(plan, cell, good, metric)]


def how_to_find(diff: Diff, plan: Plan) -> list[str]:
    """For the first cell that can be bisected."""
    return next((bisect_step(plan, cell, *how) for cell, how in to_bisect(diff, plan).items()), [])


def to_explain(diff: Diff, plan: Plan) -> dict[Cell, str | None]:
    """Each cell that failed, is inaccurate or regressed, with the side that it is worse than."""
    stored = str(diff.location.path) if diff.location and diff.location.path.is_dir() else None
    against: dict[Cell, str | None] = {
        each.result.cell: stored if each.result.sound else None
        for each in diff.noteworthy()
        if (each.verdict == "regressed" or each.result.outcome in BROKEN) and not each.result.record.imported
        if not each.result.record.lost and each.result.planned.spec
    }
    if sides := plan.settings.compare:
        against |= {pair.b.cell: sides.a for pair in diff.compared if pair.regressed}
    return against


def explain_command(root: str, cell: Cell, against: str | None) -> str:
    return benchgrid_command("explain", root, cell.label, *(["--against", against] if against else []))


def how_to_explain(diff: Diff, plan: Plan, root: str) -> list[str]:
    against = to_explain(diff, plan)
    commands = [explain_command(root, cell, side) for cell, side in list(against.items())[:MOST_EXPLAINED]]
    more = f", in the first {MOST_EXPLAINED} of {len(against)} cells" if len(against) > MOST_EXPLAINED else ""
    return [f"To find the operator or module at fault{more}:", *commands] if commands else []


def next_steps(diff: Diff, plan: Plan, root: str, rerun: str = "") -> list[list[str]]:
    """Each is a sentence, and then its commands. Accepting comes last."""
    again = ["To run only what failed or is missing:", rerun] if rerun else []
    steps = how_to_explain(diff, plan, root), again, how_to_find(diff, plan), how_to_accept(diff, plan, root)
    return list(filter(None, [*steps, how_to_accept_answers(diff, plan, root)]))
