"""Small models for `benchgrid doctor --prove`, some of which fail on purpose."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable

import torch
from torch import Tensor, nn

WIDTH = 256


class Mlp(nn.Module):
    def __init__(self, between: Callable[[Tensor], Tensor] = torch.tanh) -> None:
        super().__init__()
        self.first, self.between, self.last = nn.Linear(WIDTH, WIDTH), between, nn.Linear(WIDTH, WIDTH)

    def forward(self, rows: Tensor) -> Tensor:
        return self.last(self.between(self.first(rows)))


def mlp(batch_size: int) -> tuple[nn.Module, Tensor]:
    return Mlp(), torch.randn(batch_size, WIDTH)


def convnet(batch_size: int) -> tuple[nn.Module, Tensor]:
    layers = nn.Conv2d(16, 32, 3, stride=2), nn.Tanh(), nn.Flatten(), nn.Linear(32 * 7 * 7, 64)
    return nn.Sequential(*layers), torch.randn(batch_size, 16, 16, 16)


def batches(batch_size: int) -> tuple[nn.Module, list[Tensor]]:
    return Mlp(), [torch.randn(batch_size, WIDTH) for _ in range(3)]


def branches(batch_size: int) -> tuple[nn.Module, Tensor]:
    return Mlp(lambda rows: rows.tanh() if rows.abs().sum() >= 0 else rows), torch.randn(batch_size, WIDTH)


def killed(batch_size: int) -> tuple[nn.Module, Tensor]:
    def kill(rows: Tensor) -> Tensor:
        os.kill(os.getpid(), signal.SIGKILL)
        return rows

    return Mlp(kill), torch.randn(batch_size, WIDTH)


def too_large(batch_size: int) -> tuple[nn.Module, Tensor]:
    """It asks for more than an address space holds, so nothing is ever allocated."""
    return Mlp(lambda rows: rows + rows.new_empty(2**57)[0]), torch.randn(batch_size, WIDTH)
