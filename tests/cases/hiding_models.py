"""Models whose own weights or inputs would hide a fault, and models that are choosy about their inputs."""

import os
import random

import torch
from torch import nn


def fresh_norms(batch_size):
    layers = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1)
    return nn.Sequential(*layers), torch.randn(batch_size, 3, 8, 8)


def normalises(batch_size):
    return nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 8)), torch.randn(batch_size, 32)


def attends(batch_size):
    return nn.Sequential(nn.Softmax(1), nn.Linear(32, 8)), torch.randn(batch_size, 32)


def positive(batch_size):
    return nn.Sequential(nn.ReLU(), nn.Linear(32, 8)), torch.rand(batch_size, 32)


class Calling(nn.Linear):
    def __init__(self, function):
        super().__init__(8, 8)
        self.function = function

    def forward(self, *inputs):
        features = self.function(*inputs)
        return nn.functional.linear(features, self.weight, self.bias)


def timestep(batch_size):
    model = Calling(lambda x, t: x + torch.sin(t[:, None] * torch.linspace(0.01, 1, 8)))
    return model, (torch.randn(batch_size, 8), torch.full((batch_size,), 500))


def masked(batch_size):
    return Calling(torch.mul), (torch.randn(batch_size, 8), torch.ones(batch_size, 8, dtype=torch.long))


def takes_a_root(batch_size):
    return Calling(lambda x: x.sqrt() + (20 * x).exp().log()), torch.rand(batch_size, 8) + 0.1


def selects(batch_size):
    """Its work depends on the signs of its input."""
    return Calling(lambda x: x[x[:, 0] > 0].sum(0, keepdim=True)), torch.randn(16 * batch_size, 8)


def odd_types(batch_size):
    model = Calling(lambda x, counts: x + counts.float())
    return model, (torch.randn(batch_size, 8), torch.arange(8).to(torch.uint16))


def overlapping(batch_size):
    series = torch.randn(batch_size, 9)
    return Calling(torch.mul), (series[:, 1:], series[:, :-1])


def tokens(batch_size):
    return nn.Sequential(nn.Embedding(100, 8), nn.Linear(8, 8)), torch.randint(100, (batch_size, 16))


def few_tokens(batch_size):
    return tokens(batch_size)[0], torch.tensor([5, 90, 2])


def hardly_listens(batch_size):
    return Calling(lambda x: 1 + x * 1e-5), torch.randn(batch_size, 8)


def several_lengths(batch_size):
    return nn.Linear(8, 8), [torch.randn(length, 8) for length in (3, 5)]


def writes_a_list(batch_size):
    return nn.Sequential(nn.ReLU(inplace=True), nn.Linear(8, 8)), several_lengths(batch_size)[1]


def seldom_random(batch_size):
    flips = torch.compiler.disable(lambda x: x.flip(-1) if random.random() < 0.1 else x)
    return Calling(flips), torch.randn(batch_size, 8)


def dies_of_negative_inputs(batch_size):
    return Calling(lambda x: os.abort() if x.min() < 0 else x), torch.rand(batch_size, 8)


def slow(batch_size):
    return nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512)), torch.randn(
        64 * batch_size, 512
    )
