"""Reads an entry's `traffic`: texts, a table of lengths, a function's requests, or its own inputs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.quality import is_function
from benchgrid.core.samples import Sample
from benchgrid.core.traffic import MOST_REQUESTS, OWN_INPUTS, is_table, lengths_in, with_both_ends
from benchgrid.worker.loading import parameters_of, resolve
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.huggingface import Entry, for_its_task, samples_for, takes_text, token_count
from benchgrid.worker.models.text import Text
from benchgrid.worker.models.traffic import Traffic, at_lengths, rows_of
from benchgrid.worker.seeding import seed_everything


def of_texts(module: Any, entry: Entry, samples: Sequence[Sample]) -> Traffic:
    if not (entry.get("huggingface") and takes_text(module)):
        raise ValueError("texts as traffic need a `huggingface` model that reads text")
    kept = with_both_ends(sorted(samples, key=lambda sample: sum(map(len, sample))), MOST_REQUESTS)
    text, most_tokens = Text(entry, kept), token_count(module, entry)
    names = parameters_of(module)
    tokens = text.tokenizer(*map(list, zip(*kept)), truncation=True, max_length=most_tokens)
    requests = [
        for_its_task(
            module, entry, {n: torch.tensor([tokens[n][at]]) for n in tokens if n in names}, 1, "eval"
        )
        for at in range(len(kept))
    ]
    return Traffic(requests, kept, text.tokenizer)


def of_a_table(built: Built, entry: Entry, batch_size: int, path: Path) -> Traffic:
    lengths, inputs = lengths_in(path), built.inputs
    if (entry.get("huggingface") or entry.get("transformers")) and takes_text(built.module):
        if lengths[-1] > (most := token_count(built.module, entry)):
            raise ValueError(f"{path.name} has the length {lengths[-1]}: raise `sequence_length` from {most}")
        if entry.get("text"):  # so that the folder gets the tokenizer, and takes all that it makes
            real = of_texts(built.module, entry, samples_for(built.module, entry, entry["text"]))
            return Traffic(at_lengths(list(map(real.fill, real.tensors)), 1, lengths), (), real.tokenizer)
        if isinstance(inputs, dict) and "attention_mask" in parameters_of(built.module):
            inputs = {**inputs, "attention_mask": torch.ones_like(inputs["input_ids"])}
    return Traffic(at_lengths(inputs, batch_size, lengths), common_length=lengths[0])


def of_a_function(built: Built, entry: Entry, target: str, seed: int) -> Traffic:
    function = resolve(target, entry["folder"])
    seed_everything(seed)
    if not isinstance(requests := function(), list) or not requests:
        raise TypeError(f"{target.rpartition('/')[2]} must return a list of requests")
    samples = [tuple(each) if isinstance(each, (tuple, list)) else (each,) for each in requests]
    are_texts = all(isinstance(part, str) for sample in samples for part in sample)
    return of_texts(built.module, entry, samples) if are_texts else Traffic(requests)


def read_traffic(built: Built, entry: Entry, batch_size: int, seed: int) -> Traffic:
    source = entry["traffic"]
    if source == OWN_INPUTS:
        return Traffic(list(rows_of(built.inputs, batch_size)))
    if is_function(source):
        return of_a_function(built, entry, source, seed)
    if is_table(path := Path(entry["folder"], source)):
        return of_a_table(built, entry, batch_size, path)
    return of_texts(built.module, entry, samples_for(built.module, entry, source))


def with_traffic(built: Built, entry: Entry, batch_size: int, seed: int) -> Built:
    """Its inputs are then those batches of the traffic that a step calls it on."""
    traffic = read_traffic(built, entry, batch_size, seed)
    if entry["traffic"] == OWN_INPUTS:
        return built._replace(traffic=traffic)
    timed = list(map(traffic.batch, traffic.timed_groups(batch_size)))
    return built._replace(inputs=timed if timed[1:] else timed[0], labels=None, traffic=traffic)
