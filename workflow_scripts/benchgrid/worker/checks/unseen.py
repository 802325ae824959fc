"""Values that the compiled code has not seen, the same in every process: other inputs, and moved weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from benchgrid.worker.checks.sketch import MASK_BELOW, signs
from benchgrid.worker.models.inputs import map_inputs
from benchgrid.worker.tensors import is_plain

WEIGHT_MOVE, ZERO_WEIGHT_MOVE = 0.1, 0.01


def is_mask(tensor: torch.Tensor) -> bool:
    return bool(
        ((tensor == 0) | (tensor == 1)).all() or tensor.min() < MASK_BELOW or not tensor.isfinite().all()
    )


def is_continuous(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and not torch.equal(tensor, tensor.round())


def is_sorted(tensor: torch.Tensor) -> bool:
    """As positions, offsets and lengths are."""
    steps = tensor.double().diff()
    return bool((steps >= 0).all() or (steps <= 0).all())


def shifted(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.roll(tensor.shape[-1] // 3 + 1, -1) if tensor.dim() else tensor


def new_floats(tensor: torch.Tensor) -> torch.Tensor:
    """Each in another's place and nearer to zero, within the range that they had."""
    if is_mask(tensor) or not is_continuous(tensor):
        return tensor
    if tensor.min() == tensor.max():
        return scaled(tensor)
    anchor = min(max(0.0, tensor.min().item()), tensor.max().item())
    factors = 0.25 + 0.75 * torch.rand(tensor.shape, generator=torch.Generator().manual_seed(0))
    moved = shifted(tensor.reshape(-1)).view(tensor.shape)
    return anchor + (moved - anchor) * factors.to(tensor)


def new_rows(tensor: torch.Tensor) -> torch.Tensor:
    """Whole numbers may be indices, so they only change places, and whole rows do where there are several."""
    if is_continuous(tensor):
        return new_floats(tensor)
    if is_mask(tensor) or not tensor.dim() or is_sorted(tensor):
        return tensor
    rows = tensor.roll(1, 0)
    return shifted(tensor) if tensor.dim() == 1 or torch.equal(rows, tensor) else rows


def new_values(tensor: torch.Tensor) -> torch.Tensor:
    """A mean loss does not depend on the order of the rows, so their numbers change places too."""
    changed = new_rows(tensor)
    return changed if changed is tensor or is_continuous(tensor) else shifted(tensor.roll(1, 0))


def scaled(tensor: torch.Tensor) -> torch.Tensor:
    """This keeps order, symmetry and definiteness."""
    if not tensor.is_floating_point():
        return tensor
    return tensor * 0.75 if tensor.any() else tensor + 0.25


# The reference takes the first with which eager runs, stays finite and gives another answer.
CHANGES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "values": new_values,
    "rows": new_rows,
    "floats": new_floats,
    "scale": scaled,
    "order": shifted,
}


def other_inputs(given: Any, change: str | None) -> tuple[Any, bool]:
    """In new tensors of the same shapes and strides, and whether any value differs."""
    differs = False

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        nonlocal differs
        if not is_plain(tensor) or not tensor.numel():
            return tensor
        old = tensor.detach()
        if not change:
            new = old
        elif old.is_complex():
            new = torch.view_as_complex(CHANGES[change](torch.view_as_real(old.resolve_conj())).contiguous())
        else:
            new = CHANGES[change](old)
        differs = differs or not torch.equal(new, old)
        return old.new_empty_strided(old.shape, old.stride()).copy_(new).requires_grad_(tensor.requires_grad)

    return map_inputs(convert, given), differs


def moved_weight(weight: torch.Tensor) -> torch.Tensor:
    """Far enough that a copy from before cannot pass, even in bf16."""
    pattern, flat = torch.from_numpy(signs()), weight.reshape(-1)
    is_zero, factors = not (flat[:64].any() or flat.any()), 1 + WEIGHT_MOVE * pattern[: len(flat)]
    moved = torch.empty_like(flat)
    # In pieces that stay in the cache: this runs for every weight in every other checked step.
    for piece, target in zip(flat.split(len(pattern)), moved.split(len(pattern))):
        target.copy_(ZERO_WEIGHT_MOVE * pattern[: len(piece)] if is_zero else piece * factors[: len(piece)])
    return moved.view(weight.shape)
