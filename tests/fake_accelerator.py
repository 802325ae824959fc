"""Stands for a vendor's package: it makes the CPU torch's accelerator, and registers a compiler."""

import os
import sys
from types import SimpleNamespace

import torch

waits = []


def synchronize():
    waits.append(1)
    if len(waits) == 1:
        print("waited for the fake device", file=sys.stderr)


torch._dynamo.register_backend(lambda graph, inputs: graph.forward, name="vendor")
if not os.environ.get("FAKE_DEVICE_ABSENT"):
    torch.accelerator.current_accelerator = lambda check_available=False: torch.device("cpu")
    torch.accelerator.is_available = lambda: True
    torch.accelerator.synchronize = synchronize
    torch.accelerator.current_stream = lambda *device: SimpleNamespace(query=lambda: True)
    torch.accelerator.max_memory_allocated = lambda: 7 * 2**20
