"""Rates under load and the folder to ship, as the terminal says them."""

from collections.abc import Iterator
from pathlib import Path

from benchgrid.analysis.deploy import Advice
from benchgrid.analysis.diff import Diff
from benchgrid.analysis.serving import Candidate
from benchgrid.core.run import Run
from benchgrid.core.serving import shipped_folder
from benchgrid.report.advice import MOST_MODELS, setting_of
from benchgrid.report.terminal import aligned
from benchgrid.report.view.serving import (
    deployment_name,
    padding_text,
    rate_text,
    recompiles_text,
    refusal_text,
    shipment_of,
    under_load,
)

MOST_ROWS = 12


def table_lines(candidates: list[Candidate]) -> Iterator[str]:
    rows = [["cell", "deployment", "requests/s", "padding", "recompiles", ""]]
    for result, served in candidates[:MOST_ROWS]:
        figures = rate_text(served), padding_text(served), recompiles_text(result)
        rows.append([setting_of(result), served.deployment.label, *figures, served.why])
    yield from aligned(rows) if candidates else ()
    if len(candidates) > MOST_ROWS:
        yield f"... and {len(candidates) - MOST_ROWS} more, in serving.csv"


def earlier_folder_lines(root: Path, model: str) -> Iterator[str]:
    if ((folder := shipped_folder(root, model)) / "load.py").exists():
        yield f"  {folder} is from an earlier call, and was left as it is."


def advice_under_load(run: Run, advice: Advice) -> Iterator[str]:
    if not (shipment := shipment_of(run, advice)):
        yield refusal_text(advice)
        yield from earlier_folder_lines(run.root, advice.model)
        return
    yield f"For {advice.model}, ship {deployment_name(*shipment.chosen)}:"
    yield from (f"  {line}" for line in (shipment.promise, *shipment.remarks))
    if shipment.folder:
        yield f"  Its folder: {shipment.folder}"


def serving_lines(run: Run, diff: Diff) -> list[str]:
    models = under_load(diff)
    lines = [
        line
        for advice, candidates in models[:MOST_MODELS]
        for line in ("", *table_lines(candidates), *advice_under_load(run, advice))
    ]
    return (
        lines[1:] + [f"... and {len(models) - MOST_MODELS} more, in deploy.csv"][: len(models) > MOST_MODELS]
    )
