"""A list of inputs whose calls take unequal times, which a busy host can only make longer."""

import time

import torch
from torch import nn

LONG_MS = 50


class WaitsOnLongRequests(nn.Linear):
    def forward(self, request):
        if len(request) > 2:
            time.sleep(LONG_MS / 1000)
        return super().forward(request)


def one_long_request(batch_size):
    return WaitsOnLongRequests(8, 8), [torch.randn(length, 8) for length in [2] * 9 + [4]]
