"""An entry's sample of requests, as the tensors that its model takes, and batches of them."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from benchgrid.core.traffic import MOST_REQUESTS, spread, with_both_ends
from benchgrid.worker.backends.export import Flat, filler_of

Tensors = list[torch.Tensor]
# A step calls the model on so many batches, which are spread over the traffic's lengths.
TIMED_CALLS = 8


def flat(nest: Any) -> Tensors:
    return list(Flat.of(nest).tensors.values())


def has_rows(tensors: Tensors, rows: int) -> bool:
    return bool(tensors) and all(each.shape[:1] == (rows,) for each in tensors)


class Traffic:
    """`inputs` has what the model is given for each request. `texts` has their texts, if they have any.

    `common_length` is the length of each request, if they all have the same shapes.
    """

    def __init__(
        self, inputs: Sequence[Any], texts: Sequence[Any] = (), tokenizer: Any = None, common_length: int = 1
    ) -> None:
        first = Flat.of(inputs[0])
        self.names, self.fill, self.tokenizer = first.names("input"), filler_of(inputs[0]), tokenizer
        self.most_tokens: int = tokenizer.backend_tokenizer.truncation["max_length"] if tokenizer else 0
        """To which the tokenizer cuts a longer text."""
        requests = [Flat.of(each) for each in inputs]
        ranks = [tensor.dim() for tensor in first.tensors.values()]
        for number, each in enumerate(requests, 1):
            if each.constants != first.constants or list(map(len, each.shapes)) != ranks or not ranks:
                raise ValueError(f"request {number} of its traffic must have the same tensors as the first")
        sizes = [list(zip(*shapes)) for shapes in zip(*(each.shapes for each in requests))]
        self.free_axes = [
            [1] if tokenizer else [axis for axis, seen in enumerate(own) if len(set(seen)) > 1]
            for own in sizes
        ]
        """For each input, those along which requests differ."""
        along = [own[axis] for own, axes in zip(sizes, self.free_axes) for axis in axes]
        lengths = along[0] if along else [common_length] * len(requests)
        kept = with_both_ends(sorted(range(len(requests)), key=lengths.__getitem__), MOST_REQUESTS)
        self.tensors = [[each.detach() for each in requests[at].tensors.values()] for at in kept]
        self.lengths = [lengths[at] for at in kept]
        self.texts = [texts[at] for at in kept] if texts else []
        """These three go from the shortest request to the longest."""
        self.longest = max(self.lengths[-1], self.most_tokens)
        """A text may come that is longer than any request in the sample."""
        self.can_batch = all(has_rows(each, 1) for each in self.tensors)
        self.can_pad = len(set(along)) == 1 and all(
            len(axes) <= 1 and 0 not in axes for axes in self.free_axes
        )
        self.length_axes = [axes[0] if axes and self.can_pad else None for axes in self.free_axes]
        self.padding = [
            tokenizer.pad_token_id or 0 if tokenizer and name.endswith("input_ids") else 0
            for name in self.names
        ]

    def length_of(self, tensors: Tensors) -> int:
        return next(
            (each.shape[axes[0]] for each, axes in zip(tensors, self.free_axes) if axes), self.lengths[0]
        )

    def padded(self, tensors: Tensors, length: int) -> Tensors:
        def one(tensor: torch.Tensor, axis: int | None, value: int) -> torch.Tensor:
            if axis is None or tensor.shape[axis] == length:
                return tensor
            widths = [0, 0] * (tensor.dim() - axis - 1) + [0, length - tensor.shape[axis]]
            return torch.nn.functional.pad(tensor, widths, value=value)

        return list(map(one, tensors, self.length_axes, self.padding))

    def batch(self, requests: Sequence[int]) -> Any:
        """As long as its longest request."""
        if len(requests) == 1:
            return self.fill([each.clone() for each in self.tensors[requests[0]]])
        if not self.can_batch or not (self.can_pad or not any(self.free_axes)):
            raise ValueError("the requests of its traffic cannot share a batch: set batch_sizes=1")
        length = self.lengths[max(requests)]
        return self.fill(
            list(map(torch.cat, zip(*(self.padded(self.tensors[at], length) for at in requests))))
        )

    def groups(self, batch_size: int) -> list[list[int]]:
        """All requests in batches, as they might arrive, and then ordered by length."""
        order = random.Random(0).sample(range(len(self.lengths)), len(self.lengths))
        endless = itertools.cycle(order)
        groups = (list(itertools.islice(endless, batch_size)) for _ in range(0, len(order), batch_size))
        return sorted(groups, key=max)

    def batch_lengths(self, batch_size: int) -> list[int]:
        return [self.lengths[max(group)] for group in self.groups(batch_size)]

    def timed_groups(self, batch_size: int) -> list[list[int]]:
        groups = self.groups(batch_size)
        return spread(groups, min(TIMED_CALLS if any(self.free_axes) else 1, len(groups)))


def rows_of(inputs: Any, batch_size: int) -> Iterator[Any]:
    """Each as a request of its own. A batch that has no rows is one request."""
    for batch in inputs if isinstance(inputs, list) else [inputs]:
        tensors = flat(batch)
        if has_rows(tensors, batch_size):
            yield from map(filler_of(batch), zip(*(each.split(1) for each in tensors)))
        else:
            yield batch


def at_lengths(inputs: Any, batch_size: int, lengths: Sequence[int]) -> list[Any]:
    """Requests made from the entry's own inputs, which are cut or repeated along their second axis."""
    rows = list(rows_of(inputs, batch_size))
    own = next((each.shape[1] for each in flat(rows[0]) if each.dim() > 1), None)
    if own is None:
        raise ValueError("a table of lengths needs inputs whose second axis is the length: use a function")

    def resized(number: int, length: int) -> Any:
        row = rows[number % len(rows)]
        tensors = flat(row)
        size = next(each.shape[1] for each in tensors if each.dim() > 1)
        places = (torch.arange(length) + number) % size
        return filler_of(row)([each[:, places] if each.shape[1:2] == (size,) else each for each in tensors])

    return [resized(number, length) for number, length in enumerate(lengths)]
