"""Models and data for exported runtimes, quantised weights and quality."""

import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 64)
        self.layers = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64))

    def forward(self, input_ids, attention_mask, scale=1.0):
        hidden = self.layers(self.embedding(input_ids)) * attention_mask[..., None] * scale
        return {"last_hidden_state": hidden, "sizes": (attention_mask.sum(1), 3)}


def tokens(batch_size, length):
    ids = torch.randint(50, (batch_size, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "scale": 0.5}


def encoder(batch_size):
    return Encoder(), [tokens(batch_size, length) for length in (5, 9, 7)]


def longer_texts(batch_size):
    return [tokens(batch_size, length) for length in (12, 30)]


def convolution(batch_size):
    return nn.Sequential(nn.Conv2d(3, 32, 3), nn.Flatten(2), nn.Linear(4, 4)), torch.randn(
        batch_size, 3, 4, 4
    )


class Branches(nn.Module):
    def forward(self, x):
        if x.sum() > 0:  # the branch
            return x.sin()
        return x.cos()


class Unconvertible(nn.Module):
    def forward(self, x):
        return torch.special.bessel_j0(x)  # the operator


def unconvertible(batch_size):
    return nn.Sequential(nn.Linear(4, 4), Unconvertible(), nn.Tanh()), torch.randn(batch_size, 4)


def coarse(module):
    """A transform that costs far more than its tolerance."""
    for weight in module.parameters():
        weight.data = (weight.data * 16).round() / 16


def largest_gap(output, expected):
    return -(output["last_hidden_state"] - expected["last_hidden_state"]).abs().max()


class AcrossRows(torch.nn.Linear):
    def __init__(self, mixing):
        super().__init__(8, 4)
        self.mixing = mixing

    def forward(self, batch):
        rows = super().forward(batch)
        return getattr(rows, self.mixing)(0) if self.mixing else rows


def in_batches(batch_size, sizes, mixing=None):
    return AcrossRows(mixing), [torch.randn(size, 8) for size in sizes]
