import importlib
import json
import sys
import threading

import cloudpickle
import pytest
import torch

import benchgrid
from benchgrid.api.request import write_request
from benchgrid.core.errors import UsageError
from benchgrid.grid.config import load_config
from benchgrid.worker.loading import resolve

SCALE = 3


class Scaled(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * SCALE


def request(folder, model, inputs, rewrites=(), **keys):
    config = load_config(write_request(model, inputs, None, dict(rewrites), keys, folder))
    (entry,) = json.loads((folder / "suite.yaml").read_text())["models"].values()
    return config, entry


@pytest.mark.parametrize(
    ("weights", "inputs", "precision"),
    [
        (torch.float32, torch.float32, "fp32"),
        (torch.bfloat16, torch.long, "bf16"),
        (torch.half, torch.float32, "native"),
    ],
)
def test_by_default_it_tries_eager_and_inductor_at_the_models_precision(tmp_path, weights, inputs, precision):
    config, entry = request(tmp_path, Scaled(2, 2).to(weights), {"x": torch.ones(5, 2, dtype=inputs)})
    assert (config.backends, config.precisions, config.device) == (["eager", "inductor"], [precision], "cpu")
    assert entry["batch_size"] == 5


def test_keywords_go_to_the_config_or_the_entry(tmp_path):
    given = {"precisions": [torch.bfloat16], "results": tmp_path, "tolerance": 0.1, "loss": lambda output: 7}
    config, entry = request(tmp_path, Scaled(2, 2), torch.ones(1, 2), {"same": lambda model: model}, **given)
    assert (config.precisions, config.results, config.variants) == (["bf16"], str(tmp_path), ["base", "same"])
    assert (entry["tolerance"], resolve(entry["loss"])(None), "pretrained" in entry) == (0.1, 7, False)


def test_a_later_process_finds_a_class_from_the_callers_folder(tmp_path, monkeypatch):
    (tmp_path / "beside_the_caller.py").write_text("import torch\nclass Net(torch.nn.ReLU): pass")
    with monkeypatch.context() as caller:
        caller.syspath_prepend(tmp_path)
        _, entry = request(tmp_path, importlib.import_module("beside_the_caller").Net(), torch.ones(1))
    monkeypatch.delitem(sys.modules, "beside_the_caller")
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert type(resolve(entry["factory"])(1)[0]).__name__ == "Net"


def test_a_ready_module_keeps_the_weights_that_it_was_made_from(tmp_path):
    config, entry = request(tmp_path, Scaled(2, 2), torch.ones(1, 2), {"ready": torch.nn.ReLU()})
    assert entry["pretrained"]
    assert isinstance(resolve(config.define.variants["ready"].rewrite)(None), torch.nn.ReLU)


def test_a_method_has_the_precision_of_its_module(tmp_path):
    config, _ = request(tmp_path, Scaled(2, 2).bfloat16().forward, torch.ones(1, 2, dtype=torch.long))
    assert config.precisions == ["bf16"]


def test_a_parametrized_layer_is_stored_and_a_slice_without_its_data_set(tmp_path):
    model, data = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 2)), torch.rand(100_000, 2)
    loaded, inputs, _ = resolve(request(tmp_path, model, data[:2])[1]["factory"])(2)
    assert torch.equal(loaded(inputs), model(data[:2]))
    assert (tmp_path / "model.pickle").stat().st_size < data.nbytes / 10


def test_a_class_that_was_patched_in_the_notebook_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.nn.Tanh, "forward", eval("lambda self, x: x", {"__name__": "__main__"}))
    with pytest.raises(UsageError, match=r"Tanh\.forward was replaced"):
        request(tmp_path, torch.nn.Sequential(torch.nn.Tanh()), torch.ones(1))


def test_a_class_that_cannot_be_imported_travels_with_its_globals(tmp_path):
    model, inputs = Scaled(2, 2), torch.ones(1, 2)
    request(tmp_path, model, inputs)
    assert b"callers_" in (tmp_path / "model.pickle").read_bytes()
    assert cloudpickle.list_registry_pickle_by_value() == set()


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (Scaled, {}, "must be a torch module or a function"),
        (torch.relu, {"rewrites": [torch.relu]}, "give each a name"),
        (torch.relu, {"batch_sizes": 2}, "batch_sizes: this is for suites"),
        (torch.relu, {"backend": "eager"}, "unknown key 'backend'. Did you mean 'backends'"),
        (lambda x, lock=threading.Lock(): x, {}, "cannot be pickled"),  # noqa: B008
    ],
)
def test_a_bad_argument_is_named(tmp_path, monkeypatch, model, keys, message):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(UsageError, match=message):
        benchgrid.measure(model, torch.ones(1), **keys)
