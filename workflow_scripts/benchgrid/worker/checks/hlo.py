"""Reads the HLO that XLA was given to compile."""

from __future__ import annotations

import math
import re

from benchgrid.worker.checks.work import Work

DTYPES = {"f32": "fp32", "f64": "fp64", "bf16": "bf16", "f16": "fp16"}
OPERAND_TYPES = {**DTYPES, "s8": "int8", "f8e4m3fn": "fp8", "f8e5m2": "fp8"}
INSTRUCTION = re.compile(
    r"^\s*(?:ROOT )?%?([\w.-]+) = (\w+)\[([\d,<=]*)\]\S* ([\w-]+)\((.*?)\)(, .*)?$", re.MULTILINE
)
OPERAND = re.compile(r"%([\w.-]+)")
MOVES_DATA = {
    *("parameter", "constant", "convert", "broadcast", "reshape", "transpose", "copy", "slice"),
    *("get-tuple-element", "bitcast", "iota", "custom-call"),
}
# f32 operands prove nothing on an accelerator: it rounds them unless the operator says otherwise.
ROUNDED = "rounded fp32"
RAISED = "operand_precision={highest"


def arithmetic(dtype: str, attributes: str, device: str) -> str:
    if dtype != "fp32" or device == "cpu" or RAISED in attributes:
        return dtype
    return "tf32" if device == "cuda" else ROUNDED


def hlo_work(text: str, device: str) -> Work:
    work = Work()
    defined: dict[str, tuple[str | None, list[int]]] = {}
    for name, element, dimensions, operator, operands, attributes in INSTRUCTION.findall(text):
        shape = [int(size) for size in re.findall(r"\d+", dimensions)]
        defined[name] = (OPERAND_TYPES.get(element), shape)
        if operator not in ("dot", "convolution"):
            if element in DTYPES and operator not in MOVES_DATA:
                work.other[DTYPES[element]] += math.prod(shape)
            continue
        (dtype, left), (_, right) = (defined[operand] for operand in OPERAND.findall(operands)[:2])
        if dtype is None:
            continue
        if operator == "dot":
            contracted = "".join(re.findall(r"lhs_contracting_dims=\{([\d,]*)\}", attributes))
            depth = math.prod(left[int(axis)] for axis in contracted.split(",") if axis)
            work.matmul[arithmetic(dtype, attributes, device)] += math.prod(shape) * depth
        else:
            kernel_axes = re.findall(r"dim_labels=\w+_(\w+)->", attributes)[0]
            depth = math.prod(right) // max(right[kernel_axes.index("o")], 1)
            work.convolution[arithmetic(dtype, attributes, device)] += math.prod(shape) * depth
    return work


def resolve_rounded(work: Work, raised: bool) -> float:
    """Names a TPU's rounded fp32, and returns its share of the work if it is what could not be raised."""
    share = work.shares().get(ROUNDED, 0.0)
    for kind in (work.matmul, work.convolution):
        kind["fp32" if raised else "bf16"] += kind.pop(ROUNDED, 0)
    return share if raised else 0.0


def without_names(text: str) -> str:
    """The computation alone, without the source positions and serial numbers that vary between runs."""
    body = re.sub(r", metadata=\{[^}]*\}", "", text.partition("\n")[2])
    return re.sub(r"(%[A-Za-z_][\w-]*)(\.\d+)+", r"\1", body)


def collectives_in(optimised: str) -> list[str]:
    return re.findall(
        r" (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\(", optimised
    )
