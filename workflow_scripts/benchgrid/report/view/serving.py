"""The deployments that were put under load, and the words for their figures and for the one to ship."""

from pathlib import Path
from typing import NamedTuple

from benchgrid.analysis.deploy import Advice
from benchgrid.analysis.diff import Diff
from benchgrid.analysis.result import Result
from benchgrid.analysis.serving import Candidate, rate_of
from benchgrid.core.quality import quality_text
from benchgrid.core.run import Run
from benchgrid.core.serving import AtRate, Served, shipped_folder
from benchgrid.report.advice import setting_of
from benchgrid.report.view.figures import figure, lead_text


class UnderLoad(NamedTuple):
    """One model. Its deployments with the highest rates come first."""

    advice: Advice
    candidates: list[Candidate]


class Shipment(NamedTuple):
    chosen: Candidate
    promise: str
    """Its rate, and the limit that it keeps to at that rate."""
    remarks: list[str]
    """Whole sentences: its lead or tie, and any doubt."""
    folder: Path | None


def under_load(diff: Diff) -> list[UnderLoad]:
    found: dict[tuple[str, str], list[Candidate]] = {}
    for result in (each for each in diff.results if each.planned.deployments):
        own = found.setdefault((result.cell.model, result.cell.mode), [])
        own += [Candidate(result, served) for served in result.served]
    return [
        UnderLoad(advice, sorted(found[key], key=lambda each: -(each.served.requests_per_s or 0)))
        for advice in diff.advice
        if (key := (advice.model, advice.mode)) in found
    ]


def deployment_name(result: Result, served: Served) -> str:
    return f"{setting_of(result)} with {served.deployment.label}"


def rate_text(served: Served) -> str:
    rate = rate_of(served)
    return f"{figure(rate.value)} ({figure(rate.low or 0)} to {figure(rate.high or 0)})" if rate else "-"


def latency_text(at: AtRate) -> str:
    return f"p99 {figure(at.p99_ms)} ms, median {figure(at.median_ms)} ms at {figure(at.requests_per_s)}/s"


def padding_text(served: Served) -> str:
    return "-" if served.padding_share is None else f"{served.padding_share:.0%}"


def recompiles_text(result: Result) -> str:
    row = result.row
    if not row.recompiles:
        return "-"
    return f"{row.recompiles} in {figure(row.recompile_s)} s" if row.recompile_s else str(row.recompiles)


def refusal_text(advice: Advice) -> str:
    """For a model that has no shipment."""
    return f"For {advice.model}, {advice.why}."


def shipment_of(run: Run, advice: Advice) -> Shipment | None:
    if not (advice.best and advice.served):
        return None
    limit_ms, row = run.plan.settings.limits.latency_ms, advice.best.row
    within = f" with p99 within {limit_ms:g} ms" if limit_ms else " at most, with no limits.latency_ms"
    quality = "" if row.quality is None else f", {quality_text(row.quality_measure, row.quality)}"
    remarks = []
    if advice.runner_up and advice.rival and advice.lead:
        standing = "ties with" if advice.within_noise else f"is {lead_text(advice.lead)} ahead of"
        remarks.append(f"It {standing} {deployment_name(advice.runner_up, advice.rival)}.")
    if advice.why:
        remarks.append(f"But {advice.why}.")
    folder = shipped_folder(run.root, advice.model)
    return Shipment(
        Candidate(advice.best, advice.served),
        f"{rate_text(advice.served)} requests a second{within}{quality}",
        remarks,
        folder if (folder / "load.py").exists() else None,
    )


def page_remarks(run: Run, shipment: Shipment) -> list[str]:
    """The page may be read on another machine, so it names the folder from the run's own."""
    if not shipment.folder:
        return shipment.remarks
    return [*shipment.remarks, f"Its folder: {shipment.folder.relative_to(run.root).as_posix()}"]
