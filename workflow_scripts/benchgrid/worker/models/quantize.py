"""The transform of the precision `int8`: linear layers with int8 weights, inputs and products."""

from __future__ import annotations

import torch

from benchgrid.worker.internals.kernels import int8_product
from benchgrid.worker.models.weight_only import as_linear

LARGEST = 127


def quantized_rows(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = matrix.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / LARGEST
    return (matrix / scale).round().to(torch.int8), scale


class Int8Linear(torch.nn.Module):
    """One scale for each output of the weight, and one for each row of the input, found at every call."""

    def __init__(self, weight: torch.Tensor, bias: torch.nn.Parameter | None) -> None:
        super().__init__()
        values, scale = quantized_rows(weight.detach())
        self.register_buffer("weight", values.contiguous())
        self.register_buffer("scale", scale.t())
        self.bias = bias

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows, scale = quantized_rows(input.reshape(-1, input.shape[-1]))
        output = (int8_product(rows, self.weight) * scale * self.scale).view(*input.shape[:-1], -1)
        return output if self.bias is None else output + self.bias


def int8(module: torch.nn.Module) -> torch.nn.Module:
    torch.backends.mha.set_fastpath_enabled(False)  # it would read the layers' weights itself
    module = as_linear(module)
    if type(module) is torch.nn.Linear:
        return Int8Linear(module.weight, module.bias)
    for name, child in module.named_children():
        setattr(module, name, int8(child))
    return module
