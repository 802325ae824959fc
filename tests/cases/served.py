"""Models with traffic of many lengths."""

import json
from pathlib import Path

import torch
from torch import nn


class Scorer(nn.Module):
    """One score for a request, and one state for each of its tokens."""

    def __init__(self, uses_mask=True):
        super().__init__()
        self.embedding, self.uses_mask = nn.Embedding(100, 32), uses_mask
        self.layers = nn.Sequential(nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 32))
        self.head = nn.Linear(32, 1)

    def forward(self, tokens, mask):
        states = self.layers(self.embedding(tokens))
        weights = (mask if self.uses_mask else torch.ones_like(mask))[..., None]
        return {"score": self.head((states * weights).sum(1) / weights.sum(1)), "states": states}


def request(length, rows=1):
    return {
        "tokens": torch.randint(1, 100, (rows, length)),
        "mask": torch.ones(rows, length, dtype=torch.long),
    }


def scorer(batch_size):
    return Scorer(), request(16, batch_size)


def blind_to_padding(batch_size):
    return Scorer(uses_mask=False), request(16, batch_size)


def requests():
    return [request(length) for length in [4, 5, 6, 8] * 10 + [30, 31, 32] * 3 + [400]]


def logged():
    return list(map(request, json.loads(Path(__file__).with_name("lengths.json").read_text())))


def agreement(output, expected):
    return -(output["score"] - expected["score"]).abs().flatten()
