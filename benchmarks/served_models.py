"""A model whose service time is known, and a small encoder to tune."""

import time

import torch
from torch import nn


class Waits(nn.Module):
    """A call lasts a tenth of a millisecond for each element of its input."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.randn(1))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        end = time.perf_counter() + values.shape[1] / 10_000
        time.sleep(values.shape[1] / 10_000 * 0.9)
        result = values.sum(1) * self.scale
        while time.perf_counter() < end:
            pass
        return result


def waits(batch_size: int) -> tuple[nn.Module, torch.Tensor]:
    return Waits(), torch.randn(batch_size, 16)


class Encoder(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.embedding = nn.Embedding(1000, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )
            for _ in range(4)
        )

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.embedding(tokens)
        for block in self.blocks:
            states = states + block(states)
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def encoder(batch_size: int) -> tuple[nn.Module, dict[str, torch.Tensor]]:
    tokens = torch.randint(1000, (batch_size, 256))
    return Encoder(), {"tokens": tokens, "mask": torch.ones_like(tokens)}
