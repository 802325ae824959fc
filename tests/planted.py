"""Small models, sound and faulty. Tests copy this file as a user's models.py."""

import dataclasses
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn


def in_the_cell():
    """Tests set FAULT by backend, and the reference gets no such variable."""
    return bool(os.environ.get("FAULT"))


class Then(nn.Module):
    """A linear layer, and then a function of the module and its output."""

    def __init__(self, function):
        super().__init__()
        self.layer, self.function, self.faulty, self.calls = nn.Linear(16, 16), function, in_the_cell(), 0

    def forward(self, batch):
        return self.function(self, self.layer(batch))


def then(function):
    return lambda batch_size: (Then(function), torch.randn(batch_size, 16))


linear = then(lambda self, y: y.relu())
other_linear = then(lambda self, y: y.tanh())


def keeps_a_temporary_folder(batch_size):
    """As torch.distributed does from its import on."""
    sys.kept_folder = tempfile.TemporaryDirectory()
    Path(sys.kept_folder.name, "generated.py").touch()
    return linear(batch_size)


@dataclasses.dataclass
class Prediction:
    scores: torch.Tensor
    extra: dict


class Varied(nn.Module):
    """Convolution, batch norm, dropout, tied weights, a little fp32, and a nested output."""

    def __init__(self):
        super().__init__()
        self.convolution, self.norm, self.dropout = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(0.1)
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight

    def forward(self, image, scale):
        features = self.dropout(self.norm(self.convolution(image)).relu()).mean((2, 3))
        scores = self.second(nn.functional.dropout(self.first(features), 0.3, self.training))
        return Prediction(scores * scale, {"gram": [scores.float() @ scores.float().T], "nothing": None})


def varied(batch_size):
    return Varied(), {"image": torch.randn(batch_size, 3, 12, 12), "scale": torch.ones(8)}


class StaysFp32(nn.Linear):
    def forward(self, batch):
        return nn.functional.linear(batch.float(), self.weight.float()).to(batch.dtype)


def stays_fp32(batch_size):
    return StaysFp32(16, 16), torch.randn(batch_size, 16)


def no_matmul(batch_size):
    return nn.Sequential(nn.LayerNorm(16), nn.GELU(), nn.Softmax(1)), torch.randn(batch_size, 16)


TABLE = torch.randn(16)


class Caches(nn.Module):
    """Makes a buffer in its first call, from a tensor that was drawn on import."""

    def __init__(self):
        super().__init__()
        self.register_buffer("positions", None)
        self.register_buffer("table", TABLE.clone())

    def forward(self, batch):
        if self.positions is None:
            self.positions = torch.arange(16).to(batch) * self.table
        return batch + self.positions


def caches(batch_size):
    return Caches(), torch.randn(batch_size, 16)


def grow(self, y):
    self.history = getattr(self, "history", "") + "x"
    return y.repeat(len(self.history), 1).mean(0)


class Amplified(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor):
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * 1.05


never_stops_compiling = then(grow)
wrong_output = then(lambda self, y: y * 1.01 if self.faulty else y)
wrong_gradient = then(lambda self, y: Amplified.apply(y) if self.faulty else y)
nan = then(lambda self, y: y * float("nan") if self.faulty else y)
nan_in_eager_too = then(lambda self, y: y * float("nan"))
allocates_on_its_device = then(lambda self, y: y.new_ones(2**45))
noisy = then(lambda self, y: y + torch.randn_like(y))
falls_back = then(lambda self, y: torch.histc(y, 4, -1, 1))
reads_the_environment = then(lambda self, y: print("saw", sorted(os.environ.items())) or y)


def crashes_in_fp64(batch_size):
    return then(lambda self, y: os.abort() if y.dtype == torch.float64 else y)(batch_size)


def fails_in_the_reference(batch_size):
    assert in_the_cell() or Path("mended").exists(), "only the cell can build me"
    return linear(batch_size)


def unseeded(batch_size):
    torch.manual_seed(os.getpid())
    return linear(batch_size)


def takes_more_threads(batch_size):
    torch.set_num_threads(torch.get_num_threads() + 1)
    return linear(batch_size)


def compiles_late(batch_size):
    def change(self, y):
        self.calls += 1
        return y.sin() if self.calls > 100 else y.cos()

    return then(change)(batch_size)


def branch(self, y):
    y = y.sin()
    if y.sum() > 1e9:  # the planted break
        y = y + 1
    return y.cos()


branches = then(branch)


def failing(fail):
    """Fails until a file named `mended` exists."""

    def factory(batch_size):
        if not Path("mended").exists():
            fail()
        return linear(batch_size)

    return factory


def hang():
    for own_session in (False, True):
        child = subprocess.Popen(["sleep", "600"], start_new_session=own_session)
        with open("children", "a") as file:
            print(child.pid, file=file)
    Path("hanging").write_text(str(os.getpid()))
    time.sleep(600)


def print_garbage():
    os.write(1, b"\xff\xfe\x00\x1b[2J{'status': 'ok'}\n" * 400_000)
    raise ValueError("\x1b[31mgarbled\x00 \udcff\nsecond line")


def eat_memory():
    hoard = []
    for _ in range(40):
        hoard.append(torch.ones(2**24))
        time.sleep(0.02)
    time.sleep(600)


raises = failing(lambda: 1 / 0)
exits = failing(lambda: sys.exit(0))
segfaults = failing(lambda: os.kill(os.getpid(), signal.SIGSEGV))
hangs = failing(hang)
asks = failing(lambda: input("licence key: "))
garbles = failing(print_garbage)
allocates = failing(lambda: torch.ones(2**50))
grows = failing(eat_memory)


def raises_when_faulty(batch_size):
    assert not in_the_cell(), "broken by the patch"
    return linear(batch_size)


def sleeps(batch_size):
    ms = float(os.environ.get("SLEEP_MS", 20))
    if unlucky := os.environ.get("SLOW_IN_PROCESS"):
        folder = Path("processes")
        folder.mkdir(exist_ok=True)
        (folder / str(os.getpid())).touch()
        ms *= 1.5 if len(os.listdir(folder)) == int(unlucky) else 1
    return then(lambda self, y: time.sleep(ms / 1000) or y)(batch_size)


def uses_kernels(batch_size):
    import kernels

    return then(lambda self, y: time.sleep(kernels.MS / 1000) or y)(batch_size)


def many_parameters(batch_size):
    return nn.Sequential(*(nn.Linear(4, 4) for _ in range(6))), torch.randn(batch_size, 4)


class ScalarPerParameter(torch.optim.Optimizer):
    """With FAULT it makes its rate on the host, once for each parameter."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            rate = torch.tensor([0.01]).to(weight.device) if in_the_cell() else 0.01
            weight.sub_(weight.grad * rate)
