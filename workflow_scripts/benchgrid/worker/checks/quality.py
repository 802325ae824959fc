"""What a cell's precision costs, by the entry's own measure. See docs/shipping.md."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.quality import is_function
from benchgrid.core.reference import FALLBACK_TRUTH
from benchgrid.core.spec import Spec
from benchgrid.worker.devices import open_device
from benchgrid.worker.loading import parameters_of, resolve
from benchgrid.worker.models.build import build_model
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.checkout_workload import workload_for
from benchgrid.worker.models.huggingface import batches_of_text, takes_text
from benchgrid.worker.models.inputs import map_inputs
from benchgrid.worker.models.workload import Workload
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.tensors import dense
from benchgrid.worker.trees import named_leaves

IGNORED_LABEL = -100


class Evaluated(NamedTuple):
    """One batch, on the CPU. `expected` is the output of eager at fp32."""

    output: Any
    expected: Any
    inputs: Any
    labels: Any

    def given(self, name: str) -> torch.Tensor | None:
        return self.inputs.get(name) if isinstance(self.inputs, Mapping) else None

    def scores(self, output: Any) -> tuple[str, torch.Tensor]:
        """The first tensor of floats, and its name. Of decoding, the logits of all tokens."""
        if self.given("script") is not None and isinstance(output, tuple):
            return "logits", torch.stack(output, 1).float()
        for name, leaf in named_leaves(output, ""):
            if isinstance(leaf, torch.Tensor) and leaf.is_floating_point() and leaf.dim():
                return name, leaf.float() if leaf.dim() > 1 else leaf.float()[:, None]
        raise ValueError("the output has no tensor of floats")

    def mask(self, scores: torch.Tensor) -> torch.Tensor:
        """Which rows are no padding."""
        mask = self.given("attention_mask")
        fits = mask is not None and mask.shape == scores.shape[:-1]
        return mask.bool() if mask is not None and fits else torch.ones(scores.shape[:-1], dtype=torch.bool)

    def rows(self, output: Any) -> torch.Tensor:
        """Hidden states are averaged over the tokens, as sentence embeddings are."""
        name, scores = self.scores(output)
        mask = self.mask(scores)
        if name.endswith("last_hidden_state") and scores.dim() == 3:
            return (scores * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return scores.flatten(1) if scores.dim() > 3 else scores[mask]


def cosine(batch: Evaluated) -> torch.Tensor:
    rows, expected = batch.rows(batch.output).double(), batch.rows(batch.expected).double()
    if rows.shape[-1] == 1:
        raise ValueError("a single score has no cosine: use top1, or a function of your own")
    return torch.cosine_similarity(rows, expected, -1, eps=1e-30).where((rows != expected).any(-1), 1.0)


def top_class(scores: torch.Tensor, classes: int) -> torch.Tensor:
    """A single score stands for two classes."""
    return (scores.squeeze(classes) > 0).long() if scores.shape[classes] == 1 else scores.argmax(classes)


def top1(batch: Evaluated) -> torch.Tensor:
    scores = batch.scores(batch.output)[1]
    classes = 1 if scores.dim() > 3 else -1  # as in segmentation
    chosen = top_class(scores, classes)
    wanted = top_class(batch.scores(batch.expected)[1], classes) if batch.labels is None else batch.labels
    wanted = torch.as_tensor(wanted)
    if wanted.shape != chosen.shape:
        raise ValueError(f"the labels have shape {list(wanted.shape)}, and the answers {list(chosen.shape)}")
    return (chosen == wanted)[(wanted != IGNORED_LABEL) & (classes == 1 or batch.mask(scores))]


def perplexity(batch: Evaluated) -> torch.Tensor:
    """Each token's negative log-likelihood."""
    scores, tokens = batch.scores(batch.output)[1], batch.given("script")
    tokens = batch.labels if tokens is None else tokens
    if tokens is None:
        tokens = batch.inputs if isinstance(batch.inputs, torch.Tensor) else batch.given("input_ids")
        if tokens is None or tokens.is_floating_point() or scores.shape[:-1] != tokens.shape:
            raise ValueError("perplexity needs logits for each token of `input_ids`, or labels")
        mask = batch.mask(scores)
        scores, tokens = scores[:, :-1], tokens[:, 1:].where(mask[:, :-1] & mask[:, 1:], IGNORED_LABEL)
    counted = tokens != IGNORED_LABEL
    return torch.nn.functional.cross_entropy(scores[counted], tokens[counted], reduction="none")


def own_measure(function: Callable[..., Any]) -> Callable[[Evaluated], Any]:
    """It gets the output, and whichever of the rest it has a parameter for."""
    names = [name for name in Evaluated._fields[1:] if name in parameters_of(function)]
    return lambda batch: function(batch.output, **{name: getattr(batch, name) for name in names})


MEASURES = {each.__name__: each for each in (cosine, top1, perplexity)}


def evaluation_data(spec: Spec, built: Built) -> Iterable[tuple[Any, Any]]:
    """Batches, each with its labels or None."""
    entry, batch_size = spec.model, spec.cell.batch_size
    source = entry.get("quality_data") or entry.get("text", "")
    if is_function(source):
        made = resolve(source, entry["folder"])(batch_size)
        inputs, labels = made if isinstance(made, tuple) else (made, None)
    elif entry.get("quality_data") and not takes_text(built.module):
        raise ValueError("this model takes no text: give `quality_data` as file.py:function")
    elif source and takes_text(built.module):
        return zip(batches_of_text(built.module, entry, source, batch_size, "eval"), itertools.repeat(None))
    else:
        # A library's model comes with made-up labels.
        inputs, labels = built.inputs, built.labels if entry.get("factory") else None
    if not isinstance(inputs, list):
        return [(inputs, labels)]
    return zip(inputs, labels if isinstance(labels, list) else itertools.repeat(labels))


def caveats(spec: Spec, built: Built, last: Evaluated) -> Iterator[str]:
    entry = spec.model
    if not (
        entry.get("quality_data") or entry.get("factory") or (entry.get("text") and takes_text(built.module))
    ):
        yield "its quality is measured on made-up inputs: name real ones in `quality_data`"
    if spec.quality == "top1" and last.labels is not None:
        yield "its top1 is against the labels, and not against eager"
    if spec.quality == "cosine" and last.scores(last.output)[0].endswith("logits"):
        yield "the cosine of logits stays high while answers change: top1 or perplexity says more"


def output_of(workload: Workload, precision: str, inputs: Any) -> Any:
    if precision != "native":
        workload.device.use_arithmetic(precision)
    (batch,) = workload.place([map_inputs(torch.clone, inputs)], None)
    workload.device.begin_step()
    return map_inputs(lambda tensor: dense(tensor).clone(), workload.run(batch))


def measure_quality(spec: Spec, workload: Workload) -> tuple[float, list[str]]:
    """The mean over all samples, and notes. The timed code runs each, and so does a new model in eager."""
    name = str(spec.quality)
    measure = MEASURES.get(name) or own_measure(resolve(name, spec.model["folder"]))
    plain = replace(spec, precision=FALLBACK_TRUTH, own_precision=None)
    built = build_model(plain)
    eager = workload_for(plain, built, PRECISIONS[FALLBACK_TRUTH], open_device(spec.reference_device))
    seed_everything(spec.seed)
    total, samples = 0.0, 0
    for inputs, labels in evaluation_data(spec, built):
        output = output_of(workload, spec.precision, inputs)
        expected = None if measure is perplexity else output_of(eager, FALLBACK_TRUTH, inputs)
        values = torch.as_tensor(
            measure(batch := Evaluated(output, expected, inputs, labels)), dtype=torch.float64
        )
        total, samples = total + float(values.sum()), samples + values.numel()
    if not samples or not math.isfinite(total):
        raise ValueError("it is not a finite number" if samples else "there is no sample to measure it on")
    mean = total / samples
    return math.exp(mean) if measure is perplexity else mean, list(caveats(spec, built, batch))
