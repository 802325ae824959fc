"""Two small networks for trying XLA's variants."""

import torch
from torch import nn


def mnist(batch_size: int) -> tuple[nn.Module, torch.Tensor]:
    def block(channels_in: int, channels_out: int) -> list[nn.Module]:
        return [nn.Conv2d(channels_in, channels_out, 5), nn.MaxPool2d(2), nn.ReLU()]

    head = [nn.Flatten(), nn.Linear(320, 50), nn.ReLU(), nn.Linear(50, 10), nn.LogSoftmax(1)]
    return nn.Sequential(*block(1, 10), *block(10, 20), *head), torch.randn(batch_size, 1, 28, 28)


def transformer(batch_size: int) -> tuple[nn.Module, tuple[torch.Tensor, torch.Tensor]]:
    source, target = (torch.randn(length, batch_size, 512) for length in (10, 20))
    return nn.Transformer(), (source, target)
