"""A backend that runs Dynamo's graphs as they are, but for the fault that the variable FAULT describes."""

import json
import os
import re
import time
from typing import Any

import torch


def shapes_of(node: torch.fx.Node) -> list[list[int]]:
    values = (each.meta.get("example_value") for each in node.all_input_nodes)
    return [list(value.shape) for value in values if isinstance(value, torch.Tensor)]


def traits_of(node: torch.fx.Node) -> dict[str, Any]:
    """By which a fault picks its nodes."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    words = re.findall(r"\w+", re.sub(r"^.*?L\['\w+'\](\[\d\])?", "", paths[-1])) if paths else []
    return {
        "call": str(getattr(node.target, "__name__", node.target)),
        "shapes": shapes_of(node),
        "module": ".".join(word for word in words if word != "_modules"),
    }


def spoilt(result: torch.Tensor, kind: str, size: float) -> torch.Tensor:
    if kind == "slow":
        until = time.perf_counter() + size / 1000
        while time.perf_counter() < until:
            pass
        return result
    if kind == "wrong gradient":
        return result * size + (result * (1 - size)).detach()
    if kind == "dropped write":
        flat = result.flatten().clone()
        flat[-max(len(flat) // 64, 1) :] = 0
        return result.clone().copy_(flat.view(result.shape))
    return result * size


def compile_graph(graph: torch.fx.GraphModule, example: Any) -> Any:
    fault = json.loads(os.environ.get("FAULT", "null"))
    for node in list(graph.graph.nodes) if fault else []:
        if node.op.startswith("call") and fault["where"].items() <= traits_of(node).items():
            with graph.graph.inserting_after(node):
                after = graph.graph.call_function(spoilt, (node, fault["kind"], fault["size"]))
            node.replace_all_uses_with(after, lambda user, after=after: user is not after)
    graph.recompile()
    return graph.forward
