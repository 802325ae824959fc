"""Linear layers whose weights have 8 or 4 bits, and whose arithmetic stays in fp32.

torchao chooses the integers and their scales. Every backend gets those same ones, in its own format.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
from typing import Any, NamedTuple

import torch

from benchgrid.worker.internals.inductor import static_size
from benchgrid.worker.internals.kernels import packed_int4
from benchgrid.worker.loading import import_source

# So many inputs of a row share a scale in 4 bits. The kernel also wants rows in blocks.
GROUP, ROWS = 32, 16
# Where releases of torchao have their tensor for 4-bit weights on a CPU, from the oldest on.
INT4_HOMES = ("quantization", "prototype.int4_opaque_tensor", "prototype.quantization.int4")


class Integers(NamedTuple):
    """A weight is (value - zero) * scale. Values are unsigned, and scales are by row and group."""

    values: torch.Tensor
    scales: torch.Tensor
    zeros: torch.Tensor

    def dequantised(self) -> torch.Tensor:
        groups = self.values.view(*self.scales.shape, -1).float() - self.zeros[..., None]
        return (groups * self.scales[..., None]).flatten(1)


def as_linear(layer: torch.nn.Module) -> torch.nn.Module:
    if type(layer).__name__ != "Conv1D" or not hasattr(layer, "nf"):  # transformers' transposed linear layer
        return layer
    linear = torch.nn.Linear(*layer.weight.shape, device="meta")
    linear.weight, linear.bias = torch.nn.Parameter(layer.weight.t().contiguous()), layer.bias
    return linear


def layers_for(module: torch.nn.Module, bits: int) -> list[torch.nn.Linear]:
    """Those that can have so many bits."""
    torch.backends.mha.set_fastpath_enabled(False)  # it would read the layers' weights itself
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            setattr(parent, name, as_linear(child))
    layers = [layer for layer in module.modules() if type(layer) is torch.nn.Linear]
    return [
        each for each in layers if bits == 8 or not (each.in_features % GROUP or each.out_features % ROWS)
    ]


def torchao_int8(weight: torch.Tensor) -> torch.Tensor:
    torchao = import_source("torchao.quantization")
    holder = torch.nn.Linear(*reversed(weight.shape), bias=False, device="meta")
    holder.weight = torch.nn.Parameter(weight.detach().float())
    # By default it also changes Inductor's settings, and lets fp32 matmuls run in TF32.
    torchao.quantize_(holder, torchao.Int8WeightOnlyConfig(set_inductor_config=False))
    return holder.weight


def integers_of(weight: torch.Tensor, bits: int) -> Integers:
    if bits == 8:
        stored = torchao_int8(weight)
        is_plain = hasattr(stored, "qdata")  # older releases keep them one level down
        values, scales = (stored.qdata, stored.scale) if is_plain else stored.tensor_impl.get_plain()[:2]
        scales = scales.view(-1, 1)
        return Integers((values.int() + 128).to(torch.uint8), scales, torch.full_like(scales, 128))
    # With whole zero points, which unlike those of torchao's own recipe fit every runtime's kernels.
    torchao, weight, block = import_source("torchao.quantization"), weight.detach().float(), (1, GROUP)
    scales, zeros = torchao.choose_qparams_affine(
        weight, torchao.MappingType.ASYMMETRIC, block, torch.uint8, 0, 15
    )
    values = torchao.quantize_affine(weight, block, scales, zeros, torch.uint8, 0, 15)
    return Integers(values, scales.view(len(weight), -1), zeros.view(len(weight), -1).float())


def int4_tensor_class() -> Any:
    for home in INT4_HOMES:
        with contextlib.suppress(ImportError, AttributeError):
            return importlib.import_module(f"torchao.{home}").Int4OpaqueTensor
    version = import_source("torchao").__version__
    raise RuntimeError(f"torchao {version} has no Int4OpaqueTensor that we know of: install 0.18 or older")


def torchao_int4(weight: torch.Tensor) -> torch.Tensor:
    values, scales, zeros = integers_of(weight, 4)
    # The kernel computes (value - 8) * scale + offset.
    scales_and_offsets = torch.stack([scales, (8 - zeros) * scales], -1).transpose(0, 1).contiguous()
    return int4_tensor_class()(packed_int4(values), scales_and_offsets, [1, GROUP], weight.shape)


def round_weights(bits: int, module: torch.nn.Module) -> None:
    """The same model with no quantised kernel, for the reference."""
    for layer in layers_for(module, bits):
        layer.weight = torch.nn.Parameter(
            integers_of(layer.weight, bits).dequantised().to(layer.weight.dtype)
        )


round_to_int8, round_to_int4 = functools.partial(round_weights, 8), functools.partial(round_weights, 4)


def store_for_torch(module: torch.nn.Module, bits: int) -> None:
    for layer in layers_for(module, bits):
        layer.weight = torch.nn.Parameter((torchao_int8 if bits == 8 else torchao_int4)(layer.weight), False)


def two_to_a_byte(values: torch.Tensor) -> torch.Tensor:
    values = torch.nn.functional.pad(values.to(torch.uint8), (0, values.shape[-1] % 2))
    return values[..., ::2] | values[..., 1::2] << 4


def matmul_n_bits(layer: torch.nn.Linear, bits: int, input: torch.Tensor) -> torch.Tensor:
    """Stands for ONNX's operator of that name while the model is exported."""
    sizes = {"K": layer.in_features, "N": layer.out_features, "bits": bits, "block_size": GROUP}
    output = torch.onnx.ops.symbolic(
        "com.microsoft::MatMulNBits",
        [input, layer.values, layer.scales, *([layer.zeros] if bits == 4 else [])],
        sizes,
        dtype=input.dtype,
        shape=[*input.shape[:-1], layer.out_features],
        version=1,
    )
    return output if layer.bias is None else output + layer.bias


def store_for_onnx(module: torch.nn.Module, bits: int) -> None:
    for layer in layers_for(module, bits):
        values, scales, zeros = integers_of(layer.weight, bits)
        values = torch.nn.functional.pad(values, (0, -layer.in_features % GROUP), value=128)
        values = values.view(layer.out_features, -1, GROUP)
        layer.register_buffer("values", values if bits == 8 else two_to_a_byte(values))
        layer.register_buffer("scales", scales.expand(values.shape[:2]).contiguous())
        layer.register_buffer("zeros", two_to_a_byte(zeros))
        layer.forward = functools.partial(matmul_n_bits, layer, bits)


def weights_of_products(module: torch.nn.Module) -> list[torch.Tensor]:
    """Those that a layer multiplies its inputs with."""
    layers = (each for each in module.modules() if "Embedding" not in type(each).__name__)
    return [weight for layer in layers for weight in layer.parameters(recurse=False) if weight.dim() > 1]


def converted_weights(module: torch.nn.Module) -> int:
    layers = (each for each in module.modules() if type(each) is torch.nn.Linear)
    return sum(
        each.weight.numel() for each in layers if hasattr(each, "values") or integer_bytes(each.weight)
    )


def integer_bytes(tensor: torch.Tensor) -> int:
    """That it holds, also inside one of torchao's tensors."""
    if hasattr(tensor, "__tensor_flatten__"):
        return sum(integer_bytes(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])
    is_weight = tensor.dtype in (torch.int8, torch.uint8) and tensor.dim() > 1
    return math.prod(map(static_size, tensor.shape)) if is_weight else 0
