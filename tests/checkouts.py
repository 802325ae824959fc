"""A small stand-in with the layout of a TorchBench checkout."""

import os
from pathlib import Path

import pytest

REAL = os.environ.get("BENCHGRID_TORCHBENCH")
needs_checkout = pytest.mark.skipif(not REAL, reason="BENCHGRID_TORCHBENCH names no TorchBench checkout")
BASE = """
import pathlib, torch, yaml
class BenchmarkModel:
    DEFAULT_TRAIN_BSIZE = None
    def __init__(self, test, device, batch_size=None, extra_args=()):
        self.batch_size = batch_size or self.DEFAULT_EVAL_BSIZE
        name = type(self).__module__.rpartition(".")[2]
        self.folder = pathlib.Path(__file__).parent.parent / "models" / name
        self.metadata = yaml.safe_load((self.folder / "metadata.yaml").read_text())
        self.model, self.batch = torch.nn.Linear(8, 2), torch.randn(self.batch_size, 8)
        torch.get_default_device()  # as transformers does
        self.setup()
    def setup(self): pass
    def get_module(self): return self.model, [self.batch]
    def invoke(self): self.train()
class Wrapper(BenchmarkModel):
    DEFAULT_EVAL_CUDA_PRECISION = "fp16"
"""
HEAD = "import torch\nfrom ...util.model import Wrapper\nclass Model(Wrapper):\n    DEFAULT_EVAL_BSIZE = 4\n"
MODELS = {
    "trains": """
    DEFAULT_TRAIN_BSIZE = 6
    def setup(self):
        self.target = torch.randn(self.batch_size, 2)
        self.optimizer = torch.optim.Adam(self.model.parameters())
        (self.folder / "cache.bin").write_text("written by the model")
    def train(self):
        print("its own step")
        (self.model(self.batch) - self.target).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
""",
    "fixed": "    ALLOW_CUSTOMIZE_BSIZE = False\n",
    "needs_grad": """
    def setup(self):
        self.model.register_forward_hook(lambda layer, _, out: torch.autograd.grad(out.sum(), layer.weight))
""",
    "needs_a_package": "    import a_package_that_is_absent\n",
    "needs_data": "    def setup(self): open(self.folder / 'data.bin')\n",
    "cuda_only": "",
}
METADATA = {
    "needs_grad": "eval_nograd: false\n",
    "cuda_only": "not_implemented:\n- device: cpu\n",
    "trains": "devices:\n  cpu:\n    eval_batch_size: 3\n",
}


def make_checkout(root):
    files = {"__init__.py": "", "util/model.py": BASE, "util/env_check.py": ""}
    for name, body in MODELS.items():
        files[f"models/{name}/__init__.py"] = HEAD + body
        files[f"models/{name}/metadata.yaml"] = METADATA.get(name, "eval_nograd: true\n")
    for name, text in files.items():
        path = root / "torchbenchmark" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return str(root)


def state_of(root):
    return {path: path.stat().st_mtime_ns for path in Path(root).rglob("*")}
