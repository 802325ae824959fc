"""Models for several devices, and faults of their ranks. Copied into a project as models.py."""

import os
import signal
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook


class Net(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(16, 16), norm(16), nn.Tanh()) for _ in range(2))
        self.head = nn.Linear(16, 3)

    def forward(self, batch):
        for block in self.blocks:
            batch = block(batch)
        return self.head(batch)


def plain(batch_size):
    return Net(nn.LayerNorm), torch.randn(batch_size, 16), torch.randint(3, (batch_size,))


def awkward(batch_size):
    """Its statistics are each share's, it draws masks, and one layer is never used."""
    model = Net(nn.BatchNorm1d)
    model.blocks[0].append(nn.Dropout(0.2))
    model.unused = nn.Linear(2, 2)
    return model, torch.randn(batch_size, 16, requires_grad=True), torch.randint(3, (batch_size,))


def with_hook(hook):
    real = nn.parallel.DistributedDataParallel.__init__

    def init(self, *args, **kwargs):
        real(self, *args, **kwargs)
        self.register_comm_hook(None, hook)

    nn.parallel.DistributedDataParallel.__init__ = init


def no_all_reduce(batch_size):
    with_hook(noop_hook)
    return plain(batch_size)


def sums(batch_size):
    def add_up(state, bucket):
        return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda done: done.value()[0])

    with_hook(add_up)
    return plain(batch_size)


def in_the_last_rank(batch_size, fault):
    """In its fourth call, when the other rank is well into the same step."""
    model, *rest = plain(batch_size)
    calls = []

    def strike(*call):
        calls.append(1)
        if dist.is_initialized() and dist.get_rank() == 1 and len(calls) == 4:
            fault()

    model.head.register_forward_hook(strike)
    return model, *rest


def raises(batch_size):
    return in_the_last_rank(batch_size, lambda: 1 / 0)


def dies(batch_size):
    return in_the_last_rank(batch_size, lambda: os.kill(os.getpid(), signal.SIGKILL))


def hangs(batch_size):
    return in_the_last_rank(batch_size, lambda: time.sleep(3600))
