"""Stands for TorchTPU, as torch_tpu.py. The CPU poses as the chip, and rounds as one does."""

import os
import time
from types import SimpleNamespace

import torch

import fake_accelerator  # noqa: F401
from benchgrid.worker import devices

if os.environ.get("FAKE_SLICE"):
    time.sleep(3600)
assert os.environ["TPU_VISIBLE_DEVICES"] == "0"
real_init, real_linear = devices.Accelerator.__init__, torch.nn.functional.linear
devices.Accelerator.__init__ = lambda self, spec: real_init(
    self, SimpleNamespace(cell=spec.cell, device_row=SimpleNamespace(torch_type="cpu"))
)
torch._dynamo.register_backend(lambda graph, inputs: graph.forward, name="tpu")


def rounded_linear(layer, rows):
    return real_linear(rows.bfloat16().float(), layer.weight.bfloat16().float(), layer.bias)


torch.nn.Linear.forward = rounded_linear
