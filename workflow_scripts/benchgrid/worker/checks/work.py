"""Counts arithmetic by type, in dispatched operators and in Inductor's graphs."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch

from benchgrid.worker.internals import optional
from benchgrid.worker.internals.inductor import static_size
from benchgrid.worker.internals.profiler import Event

DTYPES = {torch.float32: "fp32", torch.float64: "fp64", torch.bfloat16: "bf16", torch.float16: "fp16"}
DTYPES |= {torch.int8: "int8", torch.float8_e4m3fn: "fp8", torch.float8_e5m2: "fp8"}
# The position of the left operand. The right one follows it.
PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addbmm": 1, "addmv": 1}
PRODUCTS |= {"_addmm_activation": 1, "addmm_": 1, "baddbmm_": 1, "_int_mm": 0, "_scaled_mm": 0}
# These take (input, weight), with the weight's rows as outputs.
LAYERS = re.compile(r"_linear_pointwise|_mkl_linear|mkldnn_linear|mkldnn_rnn_layer")
WEIGHTS_TO_A_BYTE = {"_weight_int8pack_mm": 1, "_weight_int4pack_mm_for_cpu": 2}
ATTENTION = re.compile(r"_scaled_dot_product_(flash|efficient|cudnn|fused)")
MOVES_DATA = re.compile(
    r"^_?(to|copy|convert|clone|view|unsafe_view|reshape|expand|permute|transpose|t$|slice|select|narrow|alias"
    r"|as_strided|squeeze|unsqueeze|flatten|detach|contiguous|empty|resolve|result_type|item|local_scalar"
    r"|lift|getitem|fill|zero|ones|full|type_as)"
)
# Their weights are packed, so their size is taken to be that of a square layer.
QUANTIZED = re.compile(r"(quantized|onednn)::q?(linear|conv)(?!.*(pack|fp16))")
IN_INDUCTOR = "## Call CompiledFxGraph"


def convolution_size(operator: str, shapes: list[Any], sizes: list[int], constants: list[Any]) -> int:
    """In multiply-adds. One that Inductor has fused with an addition also takes the other summand."""
    given, weight, strides = int(operator == "_convolution_pointwise_"), 1, None
    if operator.startswith("_convolution_pointwise"):
        weight = 2 if len(shapes[2]) == len(shapes[0]) else 1
        strides = constants[weight + 3] if len(constants) > weight + 3 else None
    elif operator == "convolution" and len(constants) > 3:
        strides = constants[3]
    positions = sizes[given] // max(shapes[given][1] * math.prod(strides or [1]), 1)
    return positions * max(sizes[weight], 1)


@dataclass
class Work:
    """Multiply-adds of matmuls and of convolutions, and elements of all other operators, by type."""

    matmul: Counter[str] = field(default_factory=Counter)
    convolution: Counter[str] = field(default_factory=Counter)
    other: Counter[str] = field(default_factory=Counter)

    def add(self, more: Work) -> None:
        for name, counted in vars(more).items():
            getattr(self, name).update(counted)

    def shares(self) -> dict[str, float]:
        counted = (self.matmul + self.convolution) or +self.other
        total = sum(counted.values())
        return {dtype: round(amount / total, 4) for dtype, amount in counted.most_common()}

    def count(self, operator: str, shapes: list[Any], dtypes: list[str | None], constants: list[Any]) -> bool:
        """Adds one operator, and says whether it was a matmul or a convolution."""
        sizes = [math.prod(shape) if all(type(n) is int for n in shape) else 0 for shape in shapes]
        if operator in PRODUCTS:
            left = PRODUCTS[operator]
            columns = shapes[left + 1][-1] if len(shapes[left + 1]) > 1 else 1
            kind, dtype, amount = self.matmul, dtypes[left], sizes[left] * columns
        elif operator == "convolution" or operator.startswith("_convolution_"):
            kind, dtype = self.convolution, dtypes[0]
            amount = convolution_size(operator, shapes, sizes, constants)
        elif operator == "convolution_backward":
            kind, dtype, amount = self.convolution, dtypes[0], 2 * sizes[0] // shapes[0][1] * sizes[2]
        elif ATTENTION.match(operator):
            passes, keys = (4, shapes[2]) if "backward" in operator else (2, shapes[1])
            kind, dtype, amount = self.matmul, dtypes[0], passes * sizes[0] * keys[-2]
        elif LAYERS.match(operator):
            weights = sizes[2 if operator == "_mkl_linear" else 1]  # its first copy is packed, with padding
            kind, dtype, amount = self.matmul, dtypes[0], sizes[0] // shapes[0][-1] * max(weights, 1)
        elif operator in WEIGHTS_TO_A_BYTE:
            weights = sizes[1] * WEIGHTS_TO_A_BYTE[operator]
            kind, dtype, amount = self.matmul, dtypes[0], sizes[0] // shapes[0][-1] * weights
        elif operator == "_cudnn_rnn":
            kind, dtype, amount = self.matmul, dtypes[0], sizes[0] // shapes[0][-1] * max(sizes[3], 1)
        else:
            operands = [(size, dtype) for size, dtype in zip(sizes, dtypes) if dtype and dtype != "int8"]
            if operands and not MOVES_DATA.match(operator):
                self.other[max(operands)[1]] += max(operands)[0]
            return False
        if dtype:
            kind[dtype] += amount
        return True


def is_product(name: str) -> bool:
    """Whether an event of this name is one that `dispatched_work` counts as a matmul or a convolution."""
    operator = name.rpartition("::")[2]
    is_listed = operator in {*PRODUCTS, *WEIGHTS_TO_A_BYTE, "convolution", "_cudnn_rnn"}
    is_a_layer = operator.startswith("_convolution_") or ATTENTION.match(operator) or LAYERS.match(operator)
    return bool(is_listed or is_a_layer or QUANTIZED.match(name))


def is_arithmetic(name: str) -> bool:
    return "::" in name.partition(" ")[0] and not MOVES_DATA.match(name.rpartition("::")[2])


@optional
def dispatched_work(events: list[Event], lowered: Work | None = None) -> Work:
    """`lowered` is the work of Inductor's graphs, and stands for the events inside them."""
    work, counted_until = Work(), 0
    for index, event in enumerate(events):
        if event.start < counted_until:
            continue
        # Autocast calls the same operator again, and the inner call has the types that ran.
        inner = next((later for later in events[index + 1 : index + 64] if later.name == event.name), None)
        if "::" not in event.name.split(" ")[0] or (inner and inner.start < event.end):
            if lowered and event.name.startswith(IN_INDUCTOR):
                counted_until = event.end
        elif QUANTIZED.match(event.name):
            shape = event.shapes[0]
            work.matmul["int8"] += math.prod(shape) * shape[1 if "conv" in event.name else -1]
            counted_until = event.end
        elif work.count(event.name.rpartition("::")[2], event.shapes, event.dtypes, event.constants):
            counted_until = event.end
    work.add(lowered or Work())
    return work


@optional
def graph_work(graph: torch.fx.GraphModule) -> Work:
    work = Work()
    for node in graph.graph.nodes:
        if node.op != "call_function":
            continue
        values = [arg.meta.get("val") if isinstance(arg, torch.fx.Node) else None for arg in node.args]
        tensors = [value if isinstance(value, torch.Tensor) else None for value in values]
        work.count(
            getattr(node.target, "__name__", "").split(".")[0],
            [[] if tensor is None else [static_size(size) for size in tensor.shape] for tensor in tensors],
            [None if tensor is None else DTYPES.get(tensor.dtype) for tensor in tensors],
            list(node.args),
        )
    # Inside a fused kernel Inductor always widens to fp32. What the kernels read and write tells the type.
    work.other.clear()
    for node in graph.graph.nodes:
        value = node.meta.get("val")
        at_the_edge = node.op == "placeholder" or any(user.op == "output" for user in node.users)
        if at_the_edge and isinstance(value, torch.Tensor) and DTYPES.get(value.dtype, "int8") != "int8":
            work.other[DTYPES[value.dtype]] += math.prod(map(static_size, value.shape))
    return work


def fp32_arithmetic(device: torch.device) -> dict[str, str]:
    """How many bits fp32 matmuls and convolutions really keep here. Their operands' types do not say."""
    # The identity passes each value through. tf32 keeps 10 bits of the fraction, and bf16 keeps 7.
    value, size = 1 + 2**-9 + 2**-16, 256 if device.type == "cuda" else 64
    options = {"device": device, "dtype": torch.float32}
    identity = torch.eye(size, **options)
    kernel = torch.nn.functional.pad(identity[:, :, None, None], (1, 1, 1, 1))
    images = torch.full((8 if device.type == "cuda" else 2, size, 32, 32), value, **options)
    results = {
        "matmul": torch.full((size, size), value, **options) @ identity,
        "convolution": torch.nn.functional.conv2d(images, kernel, padding=1),
    }
    errors = {kind: abs(result.double().mean().item() - value) for kind, result in results.items()}
    return {
        kind: "fp32" if error < 2**-17 else "tf32" if error < 2**-10 else "bf16"
        for kind, error in errors.items()
    }
