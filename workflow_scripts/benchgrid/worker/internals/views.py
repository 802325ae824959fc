"""What autograd notes about views and about writes in place."""

from __future__ import annotations

import torch


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def version_of(tensor: torch.Tensor) -> int:
    """Grows with each write in place, also through a view."""
    return 0 if tensor.is_inference() else tensor._version
