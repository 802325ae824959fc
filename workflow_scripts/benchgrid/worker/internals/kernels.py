"""Kernels that torch offers only under a private name."""

from __future__ import annotations

import torch


def int8_product(rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """rows @ weight.T, summed in int32."""
    if rows.device.type != "cuda":
        return torch._int_mm(rows, weight.t())
    # cuBLAS wants over 16 rows, and the other two sizes in multiples of 8.
    pad, (count, depth), outputs = torch.nn.functional.pad, rows.shape, weight.shape[0]
    if count <= 16 or depth % 8 or outputs % 8:
        rows = pad(rows, (0, -depth % 8, 0, max(17 - count, 0)))
        weight = pad(weight, (0, -depth % 8, 0, -outputs % 8))
    return torch._int_mm(rows, weight.t())[:count, :outputs]


def packed_int4(values: torch.Tensor) -> torch.Tensor:
    """Numbers from 0 to 15, as the CPU's kernel for 4-bit weights reads them."""
    return torch._convert_weight_to_int4pack_for_cpu(values.int(), 1)
