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
from benchgrid.core.tasks import SCORER
from benchgrid.core.traffic import OWN_INPUTS, with_both_ends
from benchgrid.worker.devices import open_device
from benchgrid.worker.loading import parameters_of, resolve
from benchgrid.worker.models.build import build_model
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.huggingface import batches_of_text, samples_for, takes_text, task_of_module
from benchgrid.worker.models.inputs import map_inputs
from benchgrid.worker.models.text import in_groups
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.shipping.load import POOLINGS
from benchgrid.worker.shipping.pooling import pooling_of
from benchgrid.worker.tensors import dense
from benchgrid.worker.trees import named_leaves
from benchgrid.worker.workloads.base import Workload
from benchgrid.worker.workloads.choice import workload_for

IGNORED_LABEL = -100
MOST_RATED_REQUESTS = 100
USUAL_POOLING = "mean_tokens"


class Evaluated(NamedTuple):
    """One batch, on the CPU. `expected` is the output of eager at fp32."""

    output: Any
    expected: Any
    inputs: Any
    labels: Any
    pooling: str = USUAL_POOLING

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
        """Hidden states are pooled over the tokens, which gives a sentence embedding."""
        name, scores = self.scores(output)
        mask = self.mask(scores)
        if name.endswith("last_hidden_state") and scores.dim() == 3:
            states = (own[is_real].numpy(force=True) for own, is_real in zip(scores, mask))
            return torch.stack([torch.from_numpy(POOLINGS[self.pooling](each)) for each in states])
        return scores.flatten(1) if scores.dim() > 3 else scores[mask]


def cosine(batch: Evaluated) -> torch.Tensor:
    rows, expected = batch.rows(batch.output).double(), batch.rows(batch.expected).double()
    if rows.shape[-1] == 1:
        raise ValueError("a single score has no cosine: write `quality: rank`")
    return torch.cosine_similarity(rows, expected, -1, eps=1e-30).where((rows != expected).any(-1), 1.0)


def class_axis(scores: torch.Tensor) -> int:
    return 1 if scores.dim() > 3 else -1  # as in segmentation


def top_class(scores: torch.Tensor) -> torch.Tensor:
    """A single score stands for two classes."""
    classes = class_axis(scores)
    return (scores.squeeze(classes) > 0).long() if scores.shape[classes] == 1 else scores.argmax(classes)


def top_span(batch: Evaluated, output: Any) -> torch.Tensor:
    """The first and the last token of each answer. Padding is no answer."""
    ends = torch.stack([output["start_logits"], output["end_logits"]], -1).float()
    return ends.where(batch.mask(ends)[..., None], -math.inf).argmax(1)


def top1(batch: Evaluated) -> torch.Tensor:
    name, scores = batch.scores(batch.output)
    if name == ".start_logits" and isinstance(batch.output, Mapping) and batch.labels is None:
        return (top_span(batch, batch.output) == top_span(batch, batch.expected)).all(-1)
    chosen = top_class(scores)
    wanted = top_class(batch.scores(batch.expected)[1]) if batch.labels is None else batch.labels
    wanted = torch.as_tensor(wanted)
    if wanted.shape != chosen.shape:
        raise ValueError(f"the labels have shape {list(wanted.shape)}, and the answers {list(chosen.shape)}")
    return (chosen == wanted)[(wanted != IGNORED_LABEL) & (class_axis(scores) == 1 or batch.mask(scores))]


def paired_scores(batch: Evaluated) -> torch.Tensor:
    """A row for each sample: the cell's score, and eager's."""
    scores, expected = batch.rows(batch.output), batch.rows(batch.expected)
    if scores.shape[-1] != 1:
        raise ValueError(f"rank needs one score for each sample, not {scores.shape[-1]}: use top1 or cosine")
    return torch.cat([scores, expected], -1)


def centred_ranks(scores: torch.Tensor) -> torch.Tensor:
    """Equal scores share the mean of their ranks."""
    _, places, counts = scores.unique(return_inverse=True, return_counts=True)
    return (2 * counts.cumsum(0) - counts - len(scores))[places].double() / 2


def rank_correlation(paired: torch.Tensor) -> float:
    """Spearman's. A cell that gives every sample the same score has kept nothing of the order."""
    ours, eagers = map(centred_ranks, paired.view(-1, 2).unbind(-1))
    if not eagers.any():
        raise ValueError("rank needs samples whose scores differ: name more of them in `quality_data`")
    return float(ours @ eagers / ((ours @ ours) * (eagers @ eagers)).sqrt()) if ours.any() else 0.0


def perplexity(batch: Evaluated) -> torch.Tensor:
    """Each token's negative log-likelihood."""
    scores, tokens = batch.scores(batch.output)[1], batch.given("script")
    if scores.shape[-1] == 1:
        raise ValueError("a single score has no perplexity: write `quality: rank`")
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
    names = [name for name in ("expected", "inputs", "labels") if name in parameters_of(function)]
    return lambda batch: function(batch.output, **{name: getattr(batch, name) for name in names})


def mean(values: torch.Tensor) -> float:
    return float(values.mean())


class Measure(NamedTuple):
    of_batch: Callable[[Evaluated], Any]
    """Its values. Those of all batches are joined into one flat tensor."""
    of_all: Callable[[torch.Tensor], float] = mean


MEASURES = {
    "cosine": Measure(cosine),
    "top1": Measure(top1),
    "rank": Measure(paired_scores, rank_correlation),
    "perplexity": Measure(perplexity, lambda losses: math.exp(mean(losses))),
}


class Given(NamedTuple):
    inputs: Any
    labels: Any = None
    fillers: int = 0
    """The last rows, which only repeat earlier samples to fill the batch."""


def evaluation_data(spec: Spec, built: Built) -> Iterable[Given]:
    entry, batch_size = spec.model, spec.cell.batch_size
    source = entry.get("quality_data") or entry.get("text", "")
    if built.traffic and not source and entry["traffic"] != OWN_INPUTS:
        places = with_both_ends(range(len(built.traffic.lengths)), MOST_RATED_REQUESTS)
        ends = itertools.count(batch_size, batch_size)
        groups = zip(map(built.traffic.batch, in_groups(places, batch_size)), ends)
        return (Given(inputs, fillers=max(end - len(places), 0)) for inputs, end in groups)
    if is_function(source):
        made = resolve(source, entry["folder"])(batch_size)
        inputs, labels = made if isinstance(made, tuple) else (made, None)
    elif entry.get("quality_data") and not takes_text(built.module):
        raise ValueError("this model takes no text: give `quality_data` as file.py:function")
    elif source and takes_text(built.module):
        samples = samples_for(built.module, entry, source)
        batches = batches_of_text(built.module, entry, samples, batch_size, "eval")
        if entry.get("new_tokens"):
            return map(Given, batches)
        ends = itertools.count(batch_size, batch_size)
        return (Given(inputs, fillers=max(end - len(samples), 0)) for inputs, end in zip(batches, ends))
    else:
        # A library's model comes with made-up labels.
        inputs, labels = built.inputs, built.labels if entry.get("factory") else None
    if not isinstance(inputs, list):
        return [Given(inputs, labels)]
    return map(Given, inputs, labels if isinstance(labels, list) else itertools.repeat(labels))


def without_fillers(batch: Evaluated, fillers: int, batch_size: int) -> Evaluated:
    def cut(tensor: torch.Tensor) -> torch.Tensor:
        return tensor[:-fillers] if tensor.shape[:1] == (batch_size,) else tensor

    return map_inputs(cut, batch) if fillers else batch


def sides_of_zero(batch: Evaluated) -> set[bool]:
    """Where eager's scores lie, if top1 would compare no more than that."""
    scores = batch.scores(batch.expected)[1]
    by_sign = batch.labels is None and scores.shape[class_axis(scores)] == 1
    return set((scores > 0).unique().tolist()) if by_sign else set()


def caveats(spec: Spec, built: Built, last: Evaluated) -> Iterator[str]:
    entry = spec.model
    has_text = (entry.get("text") and takes_text(built.module)) or (built.traffic and built.traffic.texts)
    if not (
        entry.get("quality_data") or entry.get("factory") or has_text or is_function(entry.get("traffic"))
    ):
        yield "its quality is measured on made-up inputs: name real ones in `quality_data`"
    if spec.quality == "top1" and last.labels is not None:
        yield "its top1 is against the labels, and not against eager"
    if spec.quality == "cosine" and last.scores(last.output)[0].endswith("logits"):
        yield "the cosine of logits stays high while answers change: top1 or perplexity says more"
    if has_text and task_of_module(built.module) is SCORER:
        texts = built.traffic.texts if built.traffic else []
        if len((texts or samples_for(built.module, entry, entry["text"]))[0]) == 1:
            yield "its lines were read as single texts: a reranker needs a tab between query and passage"


def output_of(workload: Workload, precision: str, inputs: Any) -> Any:
    if precision != "native":
        workload.device.use_arithmetic(precision)
    (batch,) = workload.place([map_inputs(torch.clone, inputs)], None)
    return map_inputs(lambda tensor: dense(tensor).clone(), workload.run(batch))


def rating(measure: Measure, batches: Iterable[Evaluated]) -> tuple[float, Evaluated]:
    """The measure over all samples, and the last batch. It raises where the value would say nothing."""
    rows, sides = [], set()
    for batch in batches:
        rows.append(torch.as_tensor(measure.of_batch(batch), dtype=torch.float64).flatten())
        if measure.of_batch is top1:
            sides |= sides_of_zero(batch)
    if not any(map(len, rows)):
        raise ValueError("there is no sample to measure it on")
    if not (values := torch.cat(rows)).isfinite().all():
        raise ValueError("it is not a finite number")
    if len(sides) == 1:
        raise ValueError("all scores lie on one side of 0, so top1 tells none apart: write `quality: rank`")
    return measure.of_all(values), batch


def measure_quality(spec: Spec, workload: Workload) -> tuple[float, list[str]]:
    """The measure over all samples, and notes. The timed code runs each, and so does a new model in eager."""
    name = str(spec.quality)
    measure = MEASURES.get(name) or Measure(own_measure(resolve(name, spec.model["folder"])))
    plain = replace(spec, precision=FALLBACK_TRUTH, own_precision=None)
    built = build_model(plain)
    eager = workload_for(plain, built, PRECISIONS[FALLBACK_TRUTH], open_device(spec.reference_device))
    pooling = own["mode"] if name == "cosine" and (own := pooling_of(spec.model)) else USUAL_POOLING
    seed_everything(spec.seed)

    def evaluated(given: Given) -> Evaluated:
        output = output_of(workload, spec.precision, given.inputs)
        expected = None if name == "perplexity" else output_of(eager, FALLBACK_TRUTH, given.inputs)
        batch = Evaluated(output, expected, given.inputs, given.labels, pooling)
        return without_fillers(batch, given.fillers, spec.cell.batch_size)

    quality, last = rating(measure, map(evaluated, evaluation_data(spec, built)))
    return quality, list(caveats(spec, built, last))
