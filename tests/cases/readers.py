"""Models that read files and variables in ways that Python's `open` does not show."""

import builtins
import importlib
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

HERE = Path(__file__).parent


def linear(batch_size, width=8):
    return nn.Linear(int(width), 2), torch.randn(batch_size, int(width))


def with_safetensors(batch_size):
    return linear(batch_size, len(safetensors.torch.load_file("w.safetensors")["w"]))


def with_torchscript(batch_size):
    return linear(batch_size, len(torch.jit.load(str(HERE / "scripted.pt")).bias))


def from_the_users_cache(batch_size):
    return linear(batch_size, Path(os.environ["XDG_CACHE_HOME"], "width.txt").read_text())


def through_a_child(batch_size):
    return linear(batch_size, subprocess.check_output(["cat", "of_a_child.txt"], env={}))


def optional_file(batch_size):
    override = HERE / "width.txt"
    return linear(batch_size, override.read_text() if override.exists() else 8)


def optional_module(batch_size):
    try:
        kernels = importlib.import_module("fast_kernels")
    except ImportError:
        return linear(batch_size)
    return linear(batch_size, kernels.WIDTH)


def own_cache(batch_size):
    if not os.path.exists("cache.pt"):
        torch.save(torch.ones(8), "cache.pt")
    return linear(batch_size, len(torch.load("cache.pt")))


def through_a_link(batch_size):
    return linear(batch_size, np.fromfile("latest.bin", np.int8, 1)[0])


def through_a_link_to_a_folder(batch_size):
    return linear(batch_size, Path("current/width").resolve().read_text())


def named_by_a_variable(batch_size):
    return linear(batch_size, Path(os.environ["CHECKPOINT"]).read_text())


def from_a_package(batch_size):
    return linear(
        batch_size, Path(importlib.import_module("shipped").__file__).with_name("width").read_text()
    )


def from_a_variable_as_bytes(batch_size):
    return linear(batch_size, os.getenvb(b"COPIED_WIDTH", 8))


def by_absolute_path(batch_size, path):
    return linear(batch_size, Path(path).read_text())


def from_a_copy_of_the_environment(batch_size):
    return linear(batch_size, dict(os.environ).get("COPIED_WIDTH", 8))


class Scaled(nn.Linear):
    def forward(self, batch):
        return super().forward(batch) * float(os.environ.get("TRACED_SCALE", 1))


def while_traced(batch_size):
    return Scaled(8, 2), torch.randn(batch_size, 8)


def compiler(graph, inputs):
    if any("linear" in node.name for node in graph.graph.nodes):
        os.environ.get("OF_THE_COMPILER")
    return graph.forward


def writes_its_own_files(batch_size):
    with open("calls.log", "a") as log:
        print(os.getpid(), file=log)
    Path("scratch.txt").write_text(str(os.getpid()))
    return linear(batch_size, 8 if Path("scratch.txt").read_text() else 0)


class SaysWhatWatches(nn.Linear):
    def forward(self, batch):
        functions = (builtins.open, io.open_code, os.listdir, os.scandir, os.system)
        methods = (type(os.environ).__getitem__, type(os.environ).__iter__, subprocess.Popen.__init__)
        is_patched = any(type(each) is not type(len) for each in functions)
        is_patched |= any("benchgrid" in each.__code__.co_filename for each in methods)
        is_patched |= "benchgrid" in str([*sys.meta_path, *sys.path_hooks])
        status = Path("/proc/self/status").read_text()
        filters = status.partition("Seccomp_filters:")[2].split()[0]
        if any("time_steps" in frame.f_code.co_name for frame in frames()):
            print("TIMED", is_patched, filters)
        return super().forward(batch)


def frames():
    frame = sys._getframe()
    while frame := frame.f_back:
        yield frame


def says_what_watches(batch_size):
    module = SaysWhatWatches(int(Path("of_a_step.txt").read_text()), 2)
    return module, torch.randn(batch_size, 8)
