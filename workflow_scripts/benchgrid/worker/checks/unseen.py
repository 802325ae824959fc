"""Values that the compiled code has not seen, the same in every process: other inputs, and moved weights.

A change looks at an input once, and gives a function that writes a *draw* of it for any number.
It gives None for an input that it leaves alone.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Optional

import torch

from benchgrid.worker.checks.sketch import MASK_BELOW, signs

WEIGHT_MOVE, ZERO_WEIGHT_MOVE = 0.1, 0.01
# A draw of floats is a window into a longer run of them, at one of so many places.
PLACES = 4096
# A power of two, so that scaling rounds nothing.
FAR = 128
Draw = Callable[[int, torch.Tensor], object]
Change = Callable[[torch.Tensor], Optional[Draw]]


def number_of(name: str) -> int:
    return random.Random(name).getrandbits(62)


def amplitude(number: int) -> float:
    """From a half to 1. It moves even an answer that averages over all of its input."""
    return 1 - (number // PLACES % 2**20) / 2**21


def is_flags(tensor: torch.Tensor) -> bool:
    return bool(((tensor == 0) | (tensor == 1)).all())


def is_mask(tensor: torch.Tensor) -> bool:
    return bool(is_flags(tensor) or tensor.min() < MASK_BELOW or not tensor.isfinite().all())


def is_continuous(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and not torch.equal(tensor, tensor.round()) and not is_mask(tensor)


def is_sorted(tensor: torch.Tensor) -> bool:
    """As positions, offsets and lengths are."""
    steps = tensor.double().diff()
    return bool((steps >= 0).all() or (steps <= 0).all())


def shuffled(shape: torch.Size, number: int, like: torch.Tensor) -> torch.Tensor:
    """An order of each row. Inputs of one shape get the same, and so keep their relation."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(number)).argsort(-1).to(like.device)


def scaled(own: torch.Tensor) -> Draw | None:
    """This keeps order, symmetry and definiteness."""
    if not own.is_floating_point():
        return None
    base = own if own.any() else own + 0.25
    return lambda number, out: torch.mul(base, amplitude(number), out=out)


def new_floats(own: torch.Tensor) -> Draw | None:
    """Each in another's place and nearer to zero, within the range that they had."""
    if not is_continuous(own):
        return None
    if own.min() == own.max():
        return scaled(own)
    anchor, flat = min(max(0.0, own.min().item()), own.max().item()), own.reshape(-1)
    longer = torch.cat([flat[torch.arange(PLACES) * 7919 % len(flat)], flat]).sub_(anchor)
    longer *= torch.rand(len(longer), generator=torch.Generator().manual_seed(0)).add_(1).div_(2).to(own)
    shape, strides = own.shape, flat.view(own.shape).stride()

    def draw(number: int, out: torch.Tensor) -> None:
        # Few operators, since this runs between timed steps.
        torch.mul(longer.as_strided(shape, strides, number % PLACES), amplitude(number), out=out)
        if anchor:
            out.add_(anchor)

    return draw


def can_be_shuffled(own: torch.Tensor) -> bool:
    return bool(own.dim()) and not (is_continuous(own) or is_mask(own) or is_sorted(own))


def new_values(own: torch.Tensor) -> Draw | None:
    """Whole numbers may be indices, so they only change places: within their row, and with it."""
    if not can_be_shuffled(own):
        return new_floats(own)
    return lambda number, out: out.copy_(
        own.roll(number % len(own), 0).gather(-1, shuffled(own.shape, number, own))
    )


def new_rows(own: torch.Tensor) -> Draw | None:
    """For whole numbers whose columns have ranges of their own."""
    if not can_be_shuffled(own):
        return new_floats(own)
    if (own == own[:1]).all():
        return None
    return lambda number, out: out.copy_(own[shuffled(own.shape[:1], number, own)])


def shifted(own: torch.Tensor) -> Draw | None:
    if not own.dim() or own.shape[-1] == 1:
        return None
    return lambda number, out: out.copy_(own.roll(1 + number % (own.shape[-1] - 1), -1))


def times(factor: float) -> Change:
    return lambda own: (lambda _, out: torch.mul(own, factor, out=out)) if is_continuous(own) else None


def halved(own: torch.Tensor) -> Draw | None:
    """An index stays in range, and a sorted one sorted. A negative number is often a mark, such as -100."""
    if is_continuous(own) or is_mask(own):
        return None
    return lambda _, out: out.copy_(own.where(own < 0, own // 2))


def flipped(own: torch.Tensor) -> Draw | None:
    """The last quarter of each row of zeros and ones, as padding would be."""
    if own.is_floating_point() or own.dtype == torch.bool or not is_flags(own) or own.min() != own.max():
        return None
    other = torch.atleast_1d(own.clone())
    other[..., other.shape[-1] * 3 // 4 :] ^= 1
    return lambda _, out: out.copy_(other.view(own.shape))


# These stay among the model's own values. The reference takes the first that suits the model.
CHANGES: dict[str, Change] = {
    "values": new_values,
    "rows": new_rows,
    "floats": new_floats,
    "scale": scaled,
    "order": shifted,
}
# These leave them, and are all tried. Their names are those of their trials, and end the reason of a failure.
LARGER = f"its inputs {FAR} times as large"
EXTREMES: dict[str, Change] = {
    "its inputs negated": times(-1),
    LARGER: times(FAR),
    f"its inputs {FAR} times as small": times(1 / FAR),
    "its whole-number inputs halved": halved,
    "some of its inputs of 0 or 1 flipped": flipped,
}


def moved_weight(weight: torch.Tensor) -> torch.Tensor:
    """Far enough that a copy from before cannot pass, even in bf16."""
    pattern, flat = torch.from_numpy(signs()), weight.reshape(-1)
    is_zero, factors = not (flat[:64].any() or flat.any()), 1 + WEIGHT_MOVE * pattern[: len(flat)]
    moved = torch.empty_like(flat)
    # In pieces that stay in the cache.
    for piece, target in zip(flat.split(len(pattern)), moved.split(len(pattern))):
        target.copy_(ZERO_WEIGHT_MOVE * pattern[: len(piece)] if is_zero else piece * factors[: len(piece)])
    return moved.view(weight.shape)
