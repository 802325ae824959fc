"""report.html: one file that needs no network. Its template, style and script are in page/."""

import base64
import gzip
import hashlib
import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from benchgrid.analysis.diff import Diff, Judged
from benchgrid.analysis.result import Result
from benchgrid.core.cell import KEY_COLUMNS, Cell
from benchgrid.core.files import as_in_a_table, guard
from benchgrid.core.findings import Culprit
from benchgrid.core.metrics import METRICS, Row
from benchgrid.core.quality import quality_text
from benchgrid.core.redaction import redacted
from benchgrid.core.run import Run, Slot
from benchgrid.core.text import ESCAPES
from benchgrid.core.typed_json import Json, parsed
from benchgrid.report.captions import CAPTIONS
from benchgrid.report.cell_history import Point, lines_of
from benchgrid.report.commands import launcher
from benchgrid.report.findings import place_of
from benchgrid.report.interval_chart import panels_of
from benchgrid.report.overview import overview
from benchgrid.report.ownership import is_ours
from benchgrid.report.trend_files import history_of

PAGE = Path(__file__).with_name("page")
# Details are packed in blocks of this many cells, and the page unpacks a block when a cell is opened.
BLOCK = 200
LOG_BYTES = 3000
SHOWN_FIRST = ("trends", "model_trends", "changes", "quality_vs_speed", "scaling")
GRID_FIGURES = {name: metric.label for name, metric in METRICS.items() if metric.label}
INTERVALS = ("speedup", "speedup_fp32")


def short(value: Any) -> Any:
    return (
        as_in_a_table(value) if isinstance(value, float) else guard(value) if type(value) is bool else value
    )


def direction(row: Row, column: str) -> int | None:
    """1 if the whole interval is above 1, -1 if below, and 0 for a tie. None over the cell itself."""
    low, high = row[f"{column}_low"], row[f"{column}_high"]
    return None if low is None or high is None or low == high == 1 else int(low > 1) - int(high < 1)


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


def what_explain_found(diff: Diff, run: Run) -> dict[Cell, str]:
    """For each cell that needs action: the culprit, if `benchgrid explain` has looked for it."""
    suspects = [each.result for each in diff.cells if each.fails or not each.result.sound]
    found = {}
    for result in [*suspects, *(pair.b for pair in diff.compared if pair.fails)]:
        if findings := stored_findings(result, run):
            first = [place_of(parsed(Culprit, each)) for each in findings.get("culprits", [])[:1]]
            found[result.cell] = f"explain found {first[0] if first else 'no single culprit'}."
    return found


def details(judged: Judged, run: Run, lines: dict[tuple[Cell, str], list[Point]]) -> dict[str, Any]:
    result, record = judged.result, judged.result.record
    repro = [*launcher(run.plan), "benchgrid", "repro", str(run.root), result.cell.label]
    figures = {name: short(value) for name, value in vars(result.row).items() if value not in (None, "")}
    profile = record.profile or {}
    explain = [*launcher(run.plan), "benchgrid", "explain", str(run.root), result.cell.label]
    can_run = bool(result.planned.spec) and not record.imported
    return {
        "figures": {name: value for name, value in figures.items() if name != "reason"},
        "reason": result.row.reason,
        "notes": result.notes,
        "changes": [list(map(short, each[:5])) for each in judged.changes],
        "samples": result.shown_samples,
        "calls": list(map(short, record.calls_ms)),
        "batches": record.batches,
        "warm_up": [[short(step.seconds * 1000), step.compiled] for step in record.warm_up],
        "proofs": {name: vars(proof) for name, proof in record.proofs.items()},
        "breaks": list(map(vars, record.graph_breaks or [])),
        "fallbacks": sorted(record.fallbacks or {}),
        "operators": profile.get("top_kernels") or profile.get("top_operators") or record.top_operators or [],
        "explained": stored_findings(result, run).get("text", ""),
        "explain": shlex.join(explain) if can_run and (judged.fails or not result.sound) else "",
        "history": lines.get((result.cell, record.hardware), []),
        "log": log_end(run.root / result.row.log) if result.row.log else "",
        "command": shlex.join(repro) if can_run else "",
    }


def packed(value: Any) -> str:
    return base64.b64encode(gzip.compress(json.dumps(value).encode(), 2, mtime=0)).decode()


def quality_of(row: Row) -> str:
    return "" if row.quality is None else quality_text(row.quality_measure, row.quality)


def page_data(run: Run, diff: Diff, index: dict[Cell, int]) -> dict[str, Any]:
    rows = [
        [
            *judged.result.cell,
            judged.result.outcome,
            judged.verdict,
            *(short(judged.result.row[name]) for name in GRID_FIGURES),
            *(direction(judged.result.row, name) for name in INTERVALS),
            int(judged.result.row.paired is False),
        ]
        for judged in diff.cells
    ]
    lines = lines_of(history_of(run))
    blocks = (diff.cells[start : start + BLOCK] for start in range(0, len(diff.cells), BLOCK))
    return {
        "columns": [
            *KEY_COLUMNS,
            "outcome",
            "verdict",
            *GRID_FIGURES,
            *(f"{name}_sign" for name in INTERVALS),
            "unpaired",
        ],
        "rows": rows,
        "over": run.plan.settings.speedup_over,
        "figures": GRID_FIGURES,
        "block": BLOCK,
        "details": [packed([details(judged, run, lines) for judged in block]) for block in blocks],
        "advice": [
            {
                **{name: getattr(each, name) for name in ("model", "mode", "within_noise", "why", "command")},
                "best": each.best and index[each.best.cell],
                "runner_up": each.runner_up and index[each.runner_up.cell],
                "lead": short(each.lead),
                "unpaired": bool(each.lead) and not each.paired,
                "latency": each.best and short(each.best.latency_ms),
                "repaid": each.repaid_after_steps,
                "quality": quality_of(each.best.row) if each.best else "",
            }
            for each in diff.advice
        ],
    }


def report_html(run: Run, diff: Diff) -> Iterator[str]:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(PAGE), autoescape=True, trim_blocks=True)
    script, settings = (PAGE / "report.js").read_text(encoding="utf-8"), run.plan.settings
    records = [judged.result.record for judged in diff.cells]
    versions = {name: version for record in records for name, version in record.versions.items()}
    index = {judged.result.cell: number for number, judged in enumerate(diff.cells)}
    order = dict.fromkeys([*SHOWN_FIRST, *CAPTIONS])
    plots = [path for name in order if is_ours(path := run.root / "plots" / f"{name}.svg")]
    facts = [
        max((record.origin.ended for record in records), default="")[:16].replace("T", " "),
        settings.label,
        settings.commit,
        settings.source not in ("own", "built-in") and settings.source,
        *sorted({record.hardware for record in records if record.hardware}),
        *(f"{name} {versions[name]}" for name in ("torch", "torch_xla") if name in versions),
    ]
    return environment.get_template("report.html").generate(
        title=f"{settings.suite} on {settings.device}",
        facts=list(filter(None, facts)),
        fails=diff.fails,
        answers=sorted(overview(diff, run.plan), key=lambda answer: not answer.bad),
        explained=what_explain_found(diff, run),
        panels=panels_of(diff, run.plan),
        index=index,
        limits=settings.limits.given,
        data=page_data(run, diff, index),
        plots=[(CAPTIONS[path.stem], base64.b64encode(path.read_bytes()).decode()) for path in plots],
        style=(PAGE / "report.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
