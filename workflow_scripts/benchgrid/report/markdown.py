"""diff.md, to paste into a pull request."""

import re

from benchgrid.analysis.compare import Compared
from benchgrid.analysis.diff import WORST_FIRST, Diff, Judged
from benchgrid.core.run import Plan
from benchgrid.core.text import one_line
from benchgrid.report import comparison
from benchgrid.report.progress import again_lines
from benchgrid.report.view.changes import ratio_text
from benchgrid.report.wording import heading, reasons, tally, undecided_lines, ungated, what_changed

OPEN_ROWS = 20
# GitHub refuses a comment of over 65,536 characters.
FOLDED_CHARACTERS = 20_000


def escape(text: object) -> str:
    plain = one_line(text, 600).replace("&", "&amp;").replace("<", "&lt;").replace(" -> ", " → ")
    return re.sub(r"([\\`*|\[\]$~#@]|(?<!\w)_|_(?!\w))", r"\\\1", plain)


def table(cells: list[Judged]) -> list[str]:
    rows = [
        f"| {f'**{heading(each)}**' if each.fails else heading(each)} | {escape(each.result.cell.label)} "
        f"| {escape(what_changed(each))} | {escape('; '.join(reasons(each)))} |"
        for each in cells
    ]
    return ["| verdict | cell | change | why |", "|---|---|---|---|", *rows] if rows else []


def folded(title: str, lines: list[str]) -> list[str]:
    kept: list[str] = []
    size = 0
    for line in lines:
        size += len(line)
        if size > FOLDED_CHARACTERS:
            kept += ["", f"And {len(lines) - len(kept)} more, in diff.csv."]
            break
        kept.append(line)
    return ["", f"<details><summary>{title}</summary>", "", *kept, "", "</details>"] if lines else []


def comparison_table(compared: list[Compared]) -> list[str]:
    rows = [
        f"| {comparison.headline(pair)} | {escape(comparison.pair_label(pair))} "
        f"| {ratio_text(pair.readings.get('step_ms'))} "
        f"| {escape('; '.join([*comparison.other_changes(pair), *comparison.whys(pair)]))} |"
        for pair in compared
    ]
    return ["| verdict | cell | step time, B over A | why |", "|---|---|---|---|", *rows] if rows else []


def comparison_lines(compared: list[Compared], plan: Plan) -> list[str]:
    if not compared:
        return []
    pairs = sorted(
        compared,
        key=lambda pair: (WORST_FIRST.index(comparison.headline(pair)), not comparison.has_details(pair)),
    )
    shown = min(sum(map(comparison.has_details, pairs)), OPEN_ROWS)
    lines = [f"{escape(comparison.title(plan, compared))}.", "", *comparison_table(pairs[:shown])]
    return lines + folded(f"{len(pairs) - shown} more pairs", comparison_table(pairs[shown:]))


def diff_markdown(diff: Diff, plan: Plan, steps: list[list[str]]) -> str:
    noteworthy = diff.noteworthy()
    quiet = [each.result for each in diff.cells if not (each.fails or each.changes)]
    against = f"Against {escape(diff.location.path.name)}" if diff.location else "No baseline"
    lines = [f"### benchgrid: {'failed' if diff.fails else 'passed'}", ""]
    lines += [*comparison_lines(diff.compared, plan), "", f"{against}: {tally(diff)}.", ""]
    if found := ungated(diff):
        lines[0] = "### benchgrid: regressed, which does not gate"
        lines[2:2] = [escape(found), ""]
    lines += table(noteworthy[:OPEN_ROWS])
    lines += folded(f"{len(noteworthy) - OPEN_ROWS} more changes", table(noteworthy[OPEN_ROWS:]))
    lines += folded(
        f"{len(quiet)} unchanged or skipped", [f"- {escape(r.cell.label)}: {r.outcome}" for r in quiet]
    )
    lines += [line for text in undecided_lines(diff) for line in ("", escape(text))]
    why = {each.result.cell: reason for each in diff.cells if (reason := each.result.measured_because)}
    lines += [line for text in again_lines(why, "Measured again") for line in ("", escape(text))]
    for sentence, *commands in steps:
        lines += ["", escape(sentence), "", *(f"    {command}" for command in commands)]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip() + "\n"
