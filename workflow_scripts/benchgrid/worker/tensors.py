"""Turns a tensor of any layout or device into a plain, contiguous one on the CPU."""

from __future__ import annotations

import numpy as np
import torch


def is_sharded(tensor: torch.Tensor) -> bool:
    """A DTensor, whose module is slow to import."""
    return hasattr(tensor, "full_tensor")


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """All ranks must ask for a sharded one."""
    tensor = (tensor.detach().full_tensor() if is_sharded(tensor) else tensor.detach()).cpu()
    if tensor.is_nested:
        return tensor.to_padded_tensor(0.0)
    plain = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    if plain.is_contiguous() and 0 not in plain.stride() and plain.stride()[-1:] in ((), (1,)):
        return plain.resolve_conj()
    return plain.resolve_conj().clone(memory_format=torch.contiguous_format)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether each element has a place of its own in memory, so that it can be copied and overwritten."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    if tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        return False
    return all(stride or size <= 1 for size, stride in zip(tensor.shape, tensor.stride()))


def bytes_of(tensor: torch.Tensor) -> np.ndarray:
    return dense(tensor).reshape(-1).view(torch.uint8).numpy() if tensor.numel() else np.zeros(0, np.uint8)


def overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    if is_sharded(tensor):
        from torch.distributed.tensor import distribute_tensor

        values = distribute_tensor(values, tensor.device_mesh, tensor.placements, src_data_rank=None)
    with torch.no_grad():
        tensor.copy_(values)
