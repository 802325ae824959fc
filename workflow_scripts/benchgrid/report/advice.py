"""What to deploy, as the terminal says it."""

from collections.abc import Iterator
from pathlib import Path

from benchgrid.analysis.deploy import Advice
from benchgrid.analysis.result import Result
from benchgrid.core.quality import quality_text
from benchgrid.core.run import Run
from benchgrid.core.serving import NO_FOLDER, why_not_shipped
from benchgrid.report.token_times import token_times_text
from benchgrid.report.view.figures import figure, lead_text, speedup_figure, speedup_interval

MOST_MODELS, MOST_TIED = 10, 4
# An error that a user would want to hear of, if they have not said what quality means.
NOTABLE_ERROR = 0.01


def setting_of(result: Result) -> str:
    return result.cell.label.removeprefix(f"{result.cell.model} {result.cell.mode} ")


def figures_of(result: Result) -> str:
    row = result.row
    parts = [f"{figure(result.cost_ms)} ms on average"]
    if result.record.calls_ms and (latency_ms := result.latency_ms):
        tail = "p95" if row.step_ms_p95 else "slowest call"
        parts.append(f"{tail} {figure(latency_ms)} ms")
    if tokens := token_times_text(result):
        parts.append(tokens)
    if row.speedup_fp32 and (interval := speedup_interval(row.speedup_fp32_low, row.speedup_fp32_high)):
        parts.append(f"{speedup_figure(row.speedup_fp32)}x ({interval}) over eager at fp32")
    if row.quality is not None:
        parts.append(quality_text(row.quality_measure, row.quality))
    elif (row.error or 0) > NOTABLE_ERROR:
        parts.append(f"off by {row.error:.2g}: to judge that, give the entry a `quality`")
    return f"{setting_of(result)}: {', '.join(parts)}"


def loader_of(run: Run, result: Result) -> Path | None:
    loader = result.planned.spec and run.slots(result.planned.spec)[0].dumps / "load.py"
    return loader if loader and loader.exists() else None


def lines_about(run: Run, advice: Advice) -> Iterator[str]:
    subject = advice.model if advice.mode == "eval" else f"{advice.model} in {advice.mode}"
    if not advice.best:
        yield f"For {subject}, nothing can be advised: {advice.why}."
        return
    if advice.tied and not advice.lead:
        yield f"For {subject}, nothing can be advised: {advice.why}."
        return
    if advice.tied:
        yield f"For {subject}, these tie for fastest:"
    elif advice.lead and advice.runner_up:
        lead = f"{lead_text(advice.lead)} ahead of {setting_of(advice.runner_up)}"
        yield f"For {subject}, deploy this. It is {lead}:"
    else:
        yield f"For {subject}, this is the only candidate:"
    for result in [advice.best, *advice.tied][:MOST_TIED]:
        yield f"  {figures_of(result)}"
        if loader := loader_of(run, result):
            yield f"    to load it: {loader}"
        yield from (f"    but {note}" for note in result.record.notes if note.startswith(NO_FOLDER))
    if (more := len(advice.tied) + 1 - MOST_TIED) > 0:
        yield f"  and {more} more"
    spec = advice.best.planned.spec
    if spec and not (why_not_shipped(spec) or "artifact" in spec.extras or loader_of(run, advice.best)):
        yield "  For a folder to ship, add dump=artifact."
    is_far_off = (advice.best.row.error or 0) > NOTABLE_ERROR
    if is_far_off and advice.best.row.quality is not None and run.plan.settings.limits.quality is None:
        yield "  Nothing bounds its quality: set limits.quality."
    if advice.why:
        yield f"  But {advice.why}."
    if advice.command:
        yield f"  To settle it: {advice.command}"


def advice_lines(run: Run, advice: list[Advice]) -> list[str]:
    """Nothing where there was no choice to make."""
    settings = run.plan.settings
    served = {(each.cell.model, each.cell.mode) for each in run.plan.cells if each.deployments}
    choices = [
        each
        for each in advice
        if (each.model, each.mode) not in served
        if each.runner_up
        or (each.best and each.why)
        or (settings.limits.given and settings.measure == "time")
    ]
    lines = [line for each in choices[:MOST_MODELS] for line in lines_about(run, each)]
    if len(choices) > MOST_MODELS:
        lines.append(f"... and {len(choices) - MOST_MODELS} more, in deploy.csv")
    return lines
