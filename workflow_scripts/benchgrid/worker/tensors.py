"""Turns a tensor of any layout or device into a plain, contiguous one on the CPU."""

from __future__ import annotations

import torch


def dense(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu()
    if tensor.is_nested:
        return tensor.to_padded_tensor(0.0)
    plain = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    if plain.is_contiguous() and 0 not in plain.stride() and plain.stride()[-1:] in ((), (1,)):
        return plain.resolve_conj()
    return plain.resolve_conj().clone(memory_format=torch.contiguous_format)
