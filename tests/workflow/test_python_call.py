"""benchgrid.measure, from a script and from a test."""

import os
import sys

import pytest
import torch

import benchgrid

SCRIPT = """
import os, torch, benchgrid
GAIN = 2.0
def scaled(x): return x * GAIN
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.head = torch.nn.LayerNorm(8), torch.nn.Linear(8, 2)
    def forward(self, x): return scaled(self.head(self.norm(x)))
def without_gain(model):
    assert isinstance(model, Net)
    return lambda x: scaled(model.head(torch.nn.functional.layer_norm(x, (8,))))

model, inputs = Net(), torch.randn(4, 8)
def state():
    return str([model.state_dict(), model.training, inputs, torch.get_rng_state().sum(), os.environ])
before = state()
keys = {"backends": "aot_eager", "measure": "accuracy"}
result = benchgrid.measure(model, inputs, rewrites={"wrong": without_gain}, **keys)
print("FOUND", result.passed, state() == before, *result.table.accuracy, *result.table.graph_breaks)
print(result)
"""


@pytest.mark.slow
def test_a_script_measures_its_own_class_and_is_left_as_it_was(project, tmp_path_factory):
    (project.folder / "script.py").write_text(SCRIPT)
    before = set(project.folder.iterdir())
    done = project.call([sys.executable, "script.py"], XDG_CACHE_HOME=str(tmp_path_factory.mktemp("cache")))
    assert "FOUND False True pass fail 0 0" in done.stdout
    assert "[2/2]" in done.stdout
    assert "INACCURATE  Net eval aot_eager fp32 wrong b4" in done.stdout
    assert set(project.folder.iterdir()) == before


class Doubled(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.long
def test_a_test_times_a_ready_module_against_its_own_class(project):
    model, ready = Doubled(8, 8), torch.nn.Linear(8, 8)
    ready.load_state_dict({name: 2 * each for name, each in model.state_dict().items()})
    keys = {"backends": "eager", "steps": 20, "results": "kept"}
    result = benchgrid.measure(model, torch.randn(4, 8), rewrites={"ready": ready}, **keys)
    assert result
    assert result.folder == project.folder / "kept/Doubled"
    assert list(result.table.variant) == ["base", "ready"]
    assert (result.table.step_ms > 0).all()
    assert {"report.html", "passed.txt"} <= set(os.listdir(result.folder))
    assert "<pre" in result._repr_html_()
