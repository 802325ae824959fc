"""What the page shows of the models that were put under load."""

from typing import Any

from benchgrid.analysis.serving import Candidate, rate_of
from benchgrid.core.files import as_in_a_table
from benchgrid.core.run import Run
from benchgrid.core.serving import AtLength, AtRate
from benchgrid.core.text import count
from benchgrid.report.advice import setting_of
from benchgrid.report.page_data import Index
from benchgrid.report.view import serving
from benchgrid.report.view.figures import figure

# These charts have no file in plots/.
SERVING_CAPTIONS = {
    "load": "The lines are replayed from measured service times, so not all of their rates were really "
    "sent. A bar is a 95% interval.",
    "by_length": "These requests were sent one at a time, so none waited. A bar spans lengths that were "
    "pooled.",
}


def rate_point(at: AtRate) -> list[Any]:
    return [*map(as_in_a_table, at), serving.latency_text(at)]


def length_point(at: AtLength) -> list[Any]:
    lengths = f"length {at.shortest}" + (f" to {at.longest}" if at.longest > at.shortest else "")
    times = f"median {figure(at.median_ms)} ms, slowest {figure(at.slowest_ms)} ms"
    said = f"{times} of {count(at.requests, 'request')} of {lengths}"
    return [at.shortest, at.longest, as_in_a_table(at.median_ms), said]


def deployment_data(candidate: Candidate, index: Index) -> dict[str, Any]:
    result, served = candidate
    rate = rate_of(served)
    return {
        "cell": index[result.cell],
        "name": serving.deployment_name(result, served),
        "setting": setting_of(result),
        "label": served.deployment.label,
        "rate": rate and [as_in_a_table(each or 0) for each in rate],
        "rate_text": serving.rate_text(served),
        "why": served.why,
        "padding": serving.padding_text(served),
        "recompiles": serving.recompiles_text(result),
        "curve": list(map(rate_point, served.curve)),
        "observed": served.observed and rate_point(served.observed),
        "by_length": list(map(length_point, served.by_length)),
    }


def model_data(run: Run, model: serving.UnderLoad, index: Index) -> dict[str, Any]:
    advice, candidates = model
    found = {
        "model": advice.model,
        "mode": advice.mode,
        "limit_ms": run.plan.settings.limits.latency_ms,
        "deployments": [deployment_data(each, index) for each in candidates],
    }
    if not (shipment := serving.shipment_of(run, advice)):
        return found | {"remarks": [serving.refusal_text(advice)]}
    return found | {
        "chosen": [each.served for each in candidates].index(shipment.chosen.served),
        "promise": shipment.promise,
        "remarks": serving.page_remarks(run, shipment),
    }
