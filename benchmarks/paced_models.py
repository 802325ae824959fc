"""Models whose whole step, on any backend, can be made slower by an exact share, or keep its inputs."""

import os
import time
from typing import Any

import torch
from torch import nn

from benchgrid.worker.timing.series import Series
from benchgrid.worker.workloads.base import Workload

SLOWDOWN = float(os.environ.get("SLOWDOWN_PERCENT", 0)) / 100
real_step = Workload.step


def slowed_step(workload: Workload) -> Any:
    """Spins for a share of the time that the step took. At 0 the spin ends at once."""
    start = time.perf_counter()
    result = real_step(workload)
    end = time.perf_counter()
    while time.perf_counter() < end + (end - start) * SLOWDOWN:
        pass
    return result


Workload.step = slowed_step
if os.environ.get("FIXED_INPUTS"):
    Series._write_new_values = Series.begin_turn = lambda *given: None


def tiny(batch_size: int) -> tuple[nn.Module, torch.Tensor]:
    layers = [layer for _ in range(3) for layer in (nn.Linear(32, 32), nn.ReLU())]
    return nn.Sequential(*layers), torch.randn(batch_size, 32)


def mlp(batch_size: int) -> tuple[nn.Module, torch.Tensor]:
    layers = [layer for _ in range(4) for layer in (nn.Linear(512, 512), nn.GELU())]
    return nn.Sequential(*layers), torch.randn(batch_size, 512)


def resnet18(batch_size: int) -> tuple[nn.Module, torch.Tensor]:
    import torchvision

    return torchvision.models.resnet18(), torch.randn(batch_size, 3, 224, 224)
