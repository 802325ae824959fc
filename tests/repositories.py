"""A user's git repository, whose model imports a package from src/."""

import subprocess

LAYERS = """import torch.nn.functional as F


def activation(x):
    return F.gelu(x)
"""
MODELS = """from pathlib import Path

import torch
from ours.layers import activation


class Net(torch.nn.Linear):
    def forward(self, x):
        return activation(super().forward(x)) * self.scale


def net(batch_size):
    model = Net(8, 8)
    gain = Path(__file__).parent / "data/gain"
    model.scale = float(Path("scale.txt").read_text()) * float(gain.read_text())
    return model, torch.randn(batch_size, 8)
"""


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.git("init", "--initial-branch=main")
        self.write(
            {"src/ours/__init__.py": "", "src/ours/layers.py": LAYERS, "models.py": MODELS, "scale.txt": "2"}
        )
        self.write({"suite.yaml": "{name: mine, models: {net: {factory: 'models.py:net', batch_size: 4}}}"})
        self.write(
            {".gitignore": "data/\nresults/\n.snakemake/\n__pycache__/\ntest.yaml\n", "data/gain": "1"}
        )
        self.commit()

    def git(self, *words):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *words]
        return subprocess.run(
            command, cwd=self.folder, check=True, capture_output=True, text=True
        ).stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def commit(self, files=()):
        self.write(dict(files))
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=edit")
        return self.git("rev-parse", "--short", "HEAD")

    def state(self):
        return {path: path.read_bytes() for path in (self.folder / ".git").rglob("*") if path.is_file()}
