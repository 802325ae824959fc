"""report.html: one file that needs no network. Its template, style and scripts are in page/."""

import base64
import gzip
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from benchgrid.analysis.diff import Diff
from benchgrid.analysis.summary import summarize
from benchgrid.core.run import Run
from benchgrid.report.captions import CAPTIONS
from benchgrid.report.cell_details import Details, culprit_text
from benchgrid.report.chart_library import library_script
from benchgrid.report.overview import overview
from benchgrid.report.page_data import page_data
from benchgrid.report.page_history import geomean_lines, movers
from benchgrid.report.page_serving import SERVING_CAPTIONS, model_data
from benchgrid.report.trend_files import history_of
from benchgrid.report.view.doubts import doubts_of
from benchgrid.report.view.groups import groups_of
from benchgrid.report.view.history import cell_lines
from benchgrid.report.view.serving import under_load
from benchgrid.report.wording import next_steps

PAGE = Path(__file__).with_name("page")
# They are joined into one script, in this order.
SCRIPTS = ("elements", "state", "plot", "lanes", "serving", "charts", "grid", "advice", "panel", "start")
# Details are packed in blocks of this many cells, and the page unpacks a block when a cell is opened.
BLOCK = 200


def packed(text: str, level: int = 2) -> str:
    return base64.b64encode(gzip.compress(text.encode(), level, mtime=0)).decode()


def script_hash(script: str) -> str:
    """By which the page's security policy lets it run, and no other."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def facts_of(run: Run, diff: Diff) -> list[str]:
    settings, records = run.plan.settings, [result.record for result in diff.results]
    versions = {name: version for record in records for name, version in record.versions.items()}
    facts = [
        max((record.origin.ended for record in records), default="")[:16].replace("T", " "),
        settings.label,
        settings.commit,
        "" if settings.source in ("own", "built-in") else settings.source,
        *sorted({record.hardware for record in records if record.hardware}),
        *(f"{name} {versions[name]}" for name in ("torch", "torch_xla") if name in versions),
    ]
    return list(filter(None, facts))


def report_html(run: Run, diff: Diff) -> Iterator[str]:
    plan, results, history = run.plan, diff.results, history_of(run)
    index = {result.cell: number for number, result in enumerate(results)}
    summary, doubts, lines = summarize(results), doubts_of(diff), cell_lines(history) if history else {}
    data: dict[str, Any] = page_data(diff, plan, summary, index) | {
        "groups": [[name, [index[cell] for cell in own]] for name, own in (groups_of(diff) | doubts).items()],
        "trends": geomean_lines(history, results, summary) if history else [],
        "movers": movers(lines, results),
        "captions": CAPTIONS,
        "block": BLOCK,
    }
    if served := under_load(diff):
        data["serving"] = [model_data(run, each, index) for each in served]
        data["captions"] = CAPTIONS | SERVING_CAPTIONS
    answers, details = overview(run, diff, doubts), Details(run, diff, lines)
    linked = {line.cell for answer in answers for line in answer.lines if line.cell}
    blocks = (diff.cells[start : start + BLOCK] for start in range(0, len(diff.cells), BLOCK))
    script = "\n".join((PAGE / f"{name}.js").read_text(encoding="utf-8") for name in SCRIPTS)
    library = library_script()
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(PAGE), autoescape=True, trim_blocks=True)
    return environment.get_template("report.html").generate(
        title=f"{plan.settings.suite} on {plan.settings.device}",
        facts=facts_of(run, diff),
        fails=diff.fails,
        answers=answers,
        explained={cell: culprit_text(results[index[cell]], run) for cell in linked},
        steps=next_steps(diff, plan, str(run.root)),
        index=index,
        limits=plan.settings.limits.given,
        serves=bool(served),
        advises_by_step=bool(data["advice"]),
        data=packed(json.dumps(data)),
        details=(packed(json.dumps(list(map(details.of, block)))) for block in blocks),
        library=packed(library, 6),
        style=(PAGE / "report.css").read_text(encoding="utf-8"),
        script=script,
        hashes=[script_hash(script), script_hash(library)],
    )
