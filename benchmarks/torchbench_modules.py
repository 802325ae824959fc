"""A TorchBench model's module alone, so that all contenders train it with the peer's step and not its own."""

import importlib
import sys
from typing import Any

import torch


def module_of(batch_size: int, mode: str, name: str, checkout: str) -> tuple[torch.nn.Module, Any]:
    sys.path.insert(0, checkout)
    model_class = importlib.import_module(f"torchbenchmark.models.{name}").Model
    module, inputs = model_class(mode, "cpu", batch_size).get_module()
    return module, tuple(inputs)


def mean(output: torch.Tensor) -> torch.Tensor:
    return output.mean()
