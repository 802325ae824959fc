"""diff.md, to paste into a pull request."""

import re

from benchgrid.analysis.diff import Diff, Judged
from benchgrid.core.text import one_line
from benchgrid.report.wording import heading, reasons, tally, what_changed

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


def diff_markdown(diff: Diff, advice: list[str]) -> str:
    noteworthy = diff.noteworthy()
    quiet = [each.result for each in diff.cells if not (each.fails or each.changes)]
    against = f"Against {escape(diff.location.path.name)}" if diff.location else "No baseline"
    lines = [f"### benchgrid: {'failed' if diff.fails else 'passed'}", "", f"{against}: {tally(diff)}.", ""]
    lines += table(noteworthy[:OPEN_ROWS])
    lines += folded(f"{len(noteworthy) - OPEN_ROWS} more changes", table(noteworthy[OPEN_ROWS:]))
    lines += folded(
        f"{len(quiet)} unchanged or skipped", [f"- {escape(r.cell.label)}: {r.outcome}" for r in quiet]
    )
    if advice:
        lines += ["", escape(advice[0]), "", *(f"    {command}" for command in advice[1:])]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip() + "\n"
