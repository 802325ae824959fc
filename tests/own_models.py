"""Models, steps, backends and a device as a user would write them. Copied into a project as own.py."""

import torch
from torch import nn


def mlp(batch_size):
    layers = nn.Linear(64, 128), nn.LayerNorm(128), nn.GELU(), nn.Linear(128, 8)
    return nn.Sequential(*layers), torch.randn(batch_size, 64)


def convolution(batch_size):
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Linear(6, 2)), torch.randn(batch_size, 3, 8, 8)


def three_lengths(batch_size):
    return nn.Linear(16, 4), [torch.randn(batch_size, length, 16) for length in (3, 5, 9)]


def told(batch_size, device, mode, precision="fp32", width=4):
    print("told", device, mode, precision, width)
    return nn.Linear(width, 2), torch.randn(batch_size, width), torch.randn(batch_size, 2)


def with_a_mode_of_its_own(batch_size, mode="bilinear"):
    return nn.Sequential(nn.Conv2d(1, 1, 1), nn.Upsample(scale_factor=2, mode=mode)), torch.randn(1, 1, 4, 4)


class WantsFp32(nn.Linear):
    def forward(self, batch):
        assert self.weight.dtype in (torch.float32, torch.float64)
        return super().forward(batch)


def with_a_delicate_head(batch_size):
    return nn.Sequential(nn.Linear(64, 64), WantsFp32(64, 2), nn.Linear(2, 2)), torch.randn(batch_size, 64)


def own_loss(output, labels):
    print("own loss")
    return (output - labels).abs().mean()


def twice(module, inputs):
    print("own step")
    return module.forward(inputs), module(inputs * 2)


def untouched(module):
    pass


def ruined(module):
    for weight in module.parameters():
        weight.data.mul_(3)
