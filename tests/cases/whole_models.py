"""Models of which a backend may run only a part, bake a size in, or lose the state."""

import torch
from torch import nn
from torch.nn import functional as F


class Quarters(nn.Module):
    """Four equal layers, of which the subclasses keep some from the compiler."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(256, 256) for _ in range(4))

    def forward(self, x):
        for layer in self.layers[:3]:
            x = layer(x)
        return self.last(x)

    def last(self, x):
        return self.layers[3](x)


class Disabled(Quarters):
    last = torch.compiler.disable(Quarters.last)


class Skipped(Quarters):
    """A break in a loop makes Dynamo skip the frame, and compile only what that calls."""

    def forward(self, x):
        for layer in self.layers[:3]:
            x = F.linear(x, layer.weight, layer.bias)
            if x.isnan().any():
                break
        return self.last(x)


def quarters(batch_size):
    return Quarters(), torch.randn(batch_size, 256)


def disabled(batch_size):
    return Disabled(), torch.randn(batch_size, 256)


def skipped(batch_size):
    return Skipped(), torch.randn(batch_size, 256)


class RefusesEager(Disabled):
    def forward(self, x):
        assert torch.compiler.is_compiling()
        return super().forward(x)


def refuses_eager(batch_size):
    return RefusesEager(), torch.randn(batch_size, 256)


def half_by_hand(module, x):
    for layer in module.layers[:2]:
        x = F.linear(x, layer.weight, layer.bias)
    return module.last(module.layers[2](x))


class Codec(nn.Module):
    """It has more layers of one class than Dynamo recompiles a function."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width + 1) for width in range(16, 26))
        self.mix, self.head = nn.Parameter(torch.randn(16, 16)), nn.Linear(16, 16)
        self.calls = nn.Buffer(torch.zeros(16))

    def encode(self, x):
        return self.head(x @ self.mix)

    def forward(self, x):
        return self.encode(x).tanh()

    def count(self):
        self.calls += 1

    def sample(self, x):
        for _ in range(3):
            x = self(x)
        return x


def codec(batch_size):
    return Codec(), torch.randn(batch_size, 16)


def by_methods(module, x):
    module.count()
    return module.sample(module.encode(x + module.calls))


def by_layers(module, x):
    for layer in module.layers:
        x = layer(x)
    return x


class Unrolled(nn.Linear):
    def forward(self, x):
        h = x[:, 0]
        for t in range(1, x.shape[1]):
            h = super().forward(h + x[:, t]).tanh()
        return h


def unrolled(batch_size):
    return Unrolled(8, 8), [torch.randn(batch_size, length, 8) for length in (3, 5)]


class Smoothed(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)
        self.mean, self.total = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.zeros(width))

    def forward(self, x):
        self.mean = 0.5 * self.mean + x.mean(0)
        self.total.add_(x.sum(0))
        return super().forward(x - self.mean) + self.total


def smoothed(batch_size):
    """A size of 1 needs a package of its own, and the two must share their state."""
    return Smoothed(16), [torch.randn(rows, 16) for rows in (1, batch_size)]


def smoothed_once(batch_size):
    return Smoothed(16), torch.randn(batch_size, 16)


def forgets_state(graph, inputs):
    """A compiler whose graphs write the state, but always start from its first values."""
    first = {place: each.clone() for place, each in enumerate(inputs) if not each.any()}

    def run(*given):
        for place, values in first.items():
            given[place].copy_(values)
        return graph(*given)

    return run
