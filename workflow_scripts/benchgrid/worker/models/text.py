"""A file of text, as the inputs that a Hugging Face model's tokenizer makes of it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import torch

from benchgrid.core.samples import Sample
from benchgrid.worker.gc_pause import gc_paused
from benchgrid.worker.workloads.decoding import Inputs


def in_groups(items: list[Any], size: int) -> Iterator[list[Any]]:
    """The last is filled from the start."""
    for start in range(0, len(items), size):
        yield [items[place % len(items)] for place in range(start, start + size)]


class Text:
    def __init__(self, entry: dict[str, Any], samples: list[Sample]) -> None:
        with gc_paused():
            from transformers import AutoTokenizer

        name, trusted = entry["huggingface"], bool(entry.get("trust_remote_code"))
        self.tokenizer = AutoTokenizer.from_pretrained(
            name, revision=entry.get("revision"), trust_remote_code=trusted
        )
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):  # what it makes up where there is none
            raise ValueError(
                f"{name} has no tokenizer: save one beside it, or take the text out of the entry"
            )
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.samples, self.has_one_length = samples, bool(entry["sequence_length"])

    def batches(self, batch_size: int, most_tokens: int, names: Collection[str]) -> Iterator[Inputs]:
        """Each is as long as its longest sample, unless the entry sets a length.

        A pair that is too long loses tokens from its longer text.
        """
        padding = "max_length" if self.has_one_length else "longest"
        for samples in in_groups(self.samples, batch_size):
            sides = map(list, zip(*samples))
            made = self.tokenizer(
                *sides, padding=padding, truncation=True, max_length=most_tokens, return_tensors="pt"
            )
            yield {name: tensor for name, tensor in made.items() if name in names}

    def prompts(self, batch_size: int, most_tokens: int, new_tokens: int) -> Iterator[Inputs]:
        """Stretches of the whole text, each with the tokens that follow it. A short text repeats."""
        tokens = self.tokenizer(" ".join(text for (text,) in self.samples), verbose=False)["input_ids"]
        length = most_tokens if self.has_one_length else min(most_tokens, max(len(tokens) - new_tokens, 1))
        for rows in in_groups(list(in_groups(tokens, length + new_tokens)), batch_size):
            prompt, script = torch.tensor(rows).split([length, new_tokens], 1)
            yield {"input_ids": prompt.clone(), "script": script.clone()}
