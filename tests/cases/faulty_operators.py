"""A small model, and compilers that spoil one or two of its operators."""

import ctypes
import itertools
import os
import time

import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.nn import functional as F

aten = torch.ops.aten


class Block(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.norm, self.up, self.act, self.down = (
            nn.LayerNorm(64),
            nn.Linear(64, 256),
            act,
            nn.Linear(256, 64),
        )

    def forward(self, x):
        wide = self.up(self.norm(x))
        return x + self.down(self.act(wide))


class Net(nn.Module):
    def __init__(self, *activations):
        super().__init__()
        self.blocks = nn.ModuleList(map(Block, activations))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x.transpose(1, 2).cumsum(1)


class Broken(Net):
    def forward(self, x):
        for block in self.blocks:
            x = block(x) * (1 + 0 * x.sum().item())
        return x


def net(batch_size):
    return Net(nn.GELU(), nn.Tanh(), nn.SiLU(), nn.GELU()), torch.randn(batch_size, 32, 64)


def with_graph_breaks(batch_size):
    return Broken(nn.GELU(), nn.SiLU(), nn.GELU()), torch.randn(batch_size, 32, 64)


def deep(batch_size):
    return nn.Sequential(*[nn.Softsign() for _ in range(24)]), torch.randn(batch_size, 64) / 1000


def with_selu(batch_size):
    return Net(nn.GELU(), nn.SELU()), torch.randn(batch_size, 32, 64)


def with_dropout(batch_size):
    return Net(nn.GELU(), nn.Dropout(0.1)), torch.randn(batch_size, 32, 64)


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        padded = F.pad(x, (0, self.calls))
        return padded.median() * x.max().item()


def grows_and_falls_back(batch_size):
    return Counting(), torch.randn(batch_size, 8)


def replacing(replacements, when=lambda node: True):
    """MENDED in the environment takes the fault away."""

    def compile_graph(graph, example):
        for node in graph.graph.nodes:
            if node.target in replacements and when(node) and "MENDED" not in os.environ:
                node.op, node.target = "call_function", replacements[node.target]
        graph.recompile()
        return graph.forward

    return compile_graph


def in_aten(compile_graph):
    return aot_autograd(fw_compiler=lambda *given: make_boxed_func(compile_graph(*given)))


def _refuse(*args, **kwargs):
    raise NotImplementedError("no kernel for this")


def _slow_silu(x, inplace=False):
    until = time.perf_counter() + 0.02
    while time.perf_counter() < until:
        pass
    return F.silu(x)


_CALLS = itertools.count(1)
wrong_silu = replacing({F.silu: F.relu})
wrong_gelu_and_silu = replacing({F.silu: F.relu, F.gelu: lambda x, **options: x.relu()})
wrong_after_a_view = replacing(
    {"cumsum": lambda x, dim: x.cumsum(2)}, lambda node: node.args[0].target == "transpose"
)
wrong_backward = in_aten(replacing({aten.tanh_backward.default: lambda gradient, y: gradient * (1 - y)}))
wrong_in_every_tenth_step = replacing({F.silu: lambda x, inplace: F.silu(x) * (next(_CALLS) % 10 > 0)})
raises_and_is_wrong = replacing({torch.tanh: _refuse, F.silu: F.relu})
crashes = replacing({F.silu: lambda x, inplace: ctypes.string_at(0)})
slow_silu = replacing({F.silu: _slow_silu})
rounds_badly = replacing({F.softsign: lambda x: F.softsign(x) * (1 + 1e-5)})
