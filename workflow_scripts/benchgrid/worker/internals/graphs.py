"""What the nodes of Dynamo's graphs are, and the settings and timers of torch's compilers."""

from __future__ import annotations

import operator
from contextlib import AbstractContextManager
from typing import Any

import torch

from benchgrid.worker.internals import optional

MODE_SWITCHES = {"_set_grad_enabled", "_enter_autocast", "_exit_autocast"}
MODE_SWITCHES |= {"_enter_inference_mode", "_exit_inference_mode"}
PYTHON_OPERATORS = {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "getitem": "index"}
PYTHON_OPERATORS |= {"setitem": "index_put_", "invert": "bitwise_not", "and_": "bitwise_and"}
PYTHON_OPERATORS |= {"or_": "bitwise_or", "iadd": "add_", "isub": "sub_", "imul": "mul_", "itruediv": "div_"}


def target_name(node: torch.fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def switches_a_mode(node: torch.fx.Node) -> bool:
    return node.op == "call_function" and target_name(node) in MODE_SWITCHES


def operator_name(node: torch.fx.Node) -> str:
    """ATen's, such as `aten.silu`, for any call that has one."""
    if isinstance(node.target, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return str(getattr(node.target, "overloadpacket", node.target))
    name = target_name(node)
    if getattr(operator, name, None) is node.target:
        name = PYTHON_OPERATORS.get(name, name)
    return f"aten.{name}" if hasattr(torch.ops.aten, name) else name


def weights_as_inputs() -> AbstractContextManager[Any]:
    """With freezing, Dynamo would hide whole layers in single nodes."""
    from torch._inductor import config

    return config.patch(freezing=False)


@optional
def compiler_settings() -> dict[str, Any]:
    import torch._dynamo.config
    import torch._functorch.config
    import torch._inductor.config

    return {
        f"{config.__name__}.{name}": value
        for config in (torch._dynamo.config, torch._functorch.config, torch._inductor.config)
        for name, value in config.get_config_copy().items()
        if not name.startswith("_")
    }


@optional
def compile_seconds_by_phase() -> dict[str, float]:
    """Since the process began. A phase includes those that it calls."""
    return {name: sum(seconds) for name, seconds in torch._dynamo.utils.compilation_time_metrics.items()}
