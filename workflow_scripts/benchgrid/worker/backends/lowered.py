"""What Inductor's graphs show as they are lowered, for torch.compile and for AOTInductor."""

from __future__ import annotations

import torch

from benchgrid.worker.checks.work import Work, graph_work
from benchgrid.worker.models.weight_only import integer_bytes


class LoweredGraphs:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.work = Work()
        self.autotuned = False
        self.integer_bytes = 0
        """Of the weights that they read. Folding constants may have turned others back into floats."""

    def add(self, graph: torch.fx.GraphModule, autotuned: bool) -> None:
        self.autotuned |= autotuned
        self.work.add(graph_work(graph) or Work())
        self.texts.append(str(graph.graph))
        read = (node for node in graph.graph.nodes if node.op in ("placeholder", "get_attr") and node.users)
        values = (node.meta.get("val", getattr(graph, node.target, None)) for node in read)
        self.integer_bytes += sum(integer_bytes(each) for each in values if isinstance(each, torch.Tensor))
