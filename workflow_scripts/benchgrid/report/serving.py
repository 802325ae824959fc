"""Rates under load and the folder to ship, as the terminal says them."""

from collections.abc import Iterator

from benchgrid.analysis.deploy import Advice
from benchgrid.analysis.diff import Diff
from benchgrid.analysis.result import Result
from benchgrid.analysis.serving import rate_of
from benchgrid.core.quality import quality_text
from benchgrid.core.run import Run
from benchgrid.core.serving import Served, shipped_folder
from benchgrid.report.advice import MOST_MODELS, setting_of
from benchgrid.report.terminal import aligned
from benchgrid.report.view.figures import figure, lead_text

MOST_ROWS = 12


def rate_text(served: Served) -> str:
    rate = rate_of(served)
    return f"{figure(rate.value)} ({figure(rate.low or 0)} to {figure(rate.high or 0)})" if rate else "-"


def table_lines(results: list[Result]) -> Iterator[str]:
    pairs = [(result, served) for result in results for served in result.served]
    pairs.sort(key=lambda pair: -(pair[1].requests_per_s or 0))
    rows = [["cell", "deployment", "requests/s", "padding", "recompiles", ""]]
    for result, served in pairs[:MOST_ROWS]:
        row = result.row
        recompiles = (
            f"{row.recompiles} in {figure(row.recompile_s)} s" if row.recompiles and row.recompile_s else "-"
        )
        padding = f"{row.padding_share or 0:.0%}"
        rows.append(
            [setting_of(result), served.deployment.label, rate_text(served), padding, recompiles, served.why]
        )
    yield from aligned(rows) if pairs else ()
    if len(pairs) > MOST_ROWS:
        yield f"... and {len(pairs) - MOST_ROWS} more, in serving.csv"


def advice_under_load(run: Run, advice: Advice) -> Iterator[str]:
    if not (advice.best and advice.served):
        yield f"For {advice.model}, {advice.why}."
        return
    limit_ms, row = run.plan.settings.limits.latency_ms, advice.best.row
    within = f" with p99 within {limit_ms:g} ms" if limit_ms else " at most, with no limits.latency_ms"
    quality = "" if row.quality is None else f", {quality_text(row.quality_measure, row.quality)}"
    yield f"For {advice.model}, ship {setting_of(advice.best)} with {advice.served.deployment.label}:"
    yield f"  {rate_text(advice.served)} requests a second{within}{quality}"
    if advice.runner_up and advice.rival and advice.lead:
        rival = f"{setting_of(advice.runner_up)} with {advice.rival.deployment.label}"
        yield (
            f"  It ties with {rival}."
            if advice.within_noise
            else f"  It is {lead_text(advice.lead)} ahead of {rival}."
        )
    if advice.why:
        yield f"  But {advice.why}."
    if ((folder := shipped_folder(run.root, advice.model)) / "load.py").exists():
        yield f"  Its folder: {folder}"


def serving_lines(run: Run, diff: Diff) -> list[str]:
    by_model: dict[tuple[str, str], list[Result]] = {}
    for result in (each for each in diff.results if each.planned.deployments):
        by_model.setdefault((result.cell.model, result.cell.mode), []).append(result)
    advice = [each for each in diff.advice if (each.model, each.mode) in by_model]
    lines = [
        line
        for each in advice[:MOST_MODELS]
        for line in ("", *table_lines(by_model[each.model, each.mode]), *advice_under_load(run, each))
    ]
    return (
        lines[1:] + [f"... and {len(advice) - MOST_MODELS} more, in deploy.csv"][: len(advice) > MOST_MODELS]
    )
