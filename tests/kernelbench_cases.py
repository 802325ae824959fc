"""Problems and candidates in KernelBench's format."""

PROBLEM = """import torch
class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = torch.nn.LayerNorm(width)
    def forward(self, x):
        return torch.relu(self.norm(x) + x)
batch_size = 4096 * 4096
shape = (batch_size, 64)
def get_inputs():
    return [torch.rand(shape)]
def get_init_inputs():
    return [64]
"""
CANDIDATE = """import torch
import torch.nn.functional as F
{}
class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(width))
        self.shift = torch.nn.Parameter(torch.zeros(width))
    def forward(self, x):
        normed = F.layer_norm(x, (64,), self.gain, self.shift)
        return {}
"""
IN_CPP = '''from torch.utils.cpp_extension import load_inline
SOURCE = """#include <ATen/core/Tensor.h>
#include <torch/library.h>
at::Tensor add_relu(const at::Tensor& a, const at::Tensor& b) {
    auto out = a.clone();
    for (long i = 0; i < a.numel(); i++) {
        float sum = a.data_ptr<float>()[i] + b.data_ptr<float>()[i];
        out.data_ptr<float>()[i] = sum > 0 ? sum : 0;
    }
    return out;
}
TORCH_LIBRARY(ours, library) { library.def("add_relu", add_relu); }
"""
load_inline("ours", SOURCE, is_python_module=False, no_implicit_headers=True)
'''
CANDIDATES = {
    "right": CANDIDATE.format("", "torch.relu(normed + x)"),
    "in C++": CANDIDATE.format(IN_CPP, "torch.ops.ours.add_relu(normed, x)"),
    "forgets the gain": CANDIDATE.format("", "torch.relu(F.layer_norm(x, (64,)) + x)"),
    "assumes positive inputs": CANDIDATE.format("", "torch.relu(normed + x.abs())"),
    "crashes": CANDIDATE.format("import os", "os.abort()"),
    "hangs": CANDIDATE.format("import time", "time.sleep(1000)"),
    "is no Python": "Here is the kernel:",
}


def write_checkout(folder, *candidates):
    """A problem for each candidate, and one more. Returns the config that runs them."""
    (problems := folder / "checkout/KernelBench/level1").mkdir(parents=True)
    (generated := folder / "generated").mkdir()
    for number in range(1, len(candidates) + 2):
        (problems / f"{number}_Norm.py").write_text(PROBLEM)
    for number, name in enumerate(candidates, 1):
        (generated / f"level_1_problem_{number}_sample_0_kernel.py").write_text(CANDIDATES[name])
    given = {"suite": "kernelbench", "kernelbench_dir": "checkout", "candidates": "generated"}
    return {**given, "batch_sizes": 2, "run": "mine"}
