import copy

import pytest
import torch
from torch import nn

from benchgrid.worker.models.initial_values import move_initial_values, noting_loaded_modules


def fresh():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.LayerNorm(4), nn.Linear(4, 2)
    )
    nn.init.zeros_(model[4].weight)
    model.register_buffer("cache", torch.zeros(3))
    model.mask = nn.Parameter(torch.ones(3), requires_grad=False)
    return model


def moved_names(model, loaded=()):
    before = copy.deepcopy(model.state_dict())
    count = move_initial_values(model, list(loaded))
    names = [name for name, value in model.state_dict().items() if not torch.equal(value, before[name])]
    assert count == len(names)
    return names


def test_constant_weights_and_statistics_move_and_nothing_else_does():
    of_norms = ["1.weight", "1.bias", "1.running_mean", "1.running_var", "3.weight", "3.bias"]
    assert moved_names(fresh()) == [*of_norms, "4.weight"]


def test_they_move_alike_in_every_process_and_draw_nothing_from_the_models_generator():
    one = fresh()
    other, state = copy.deepcopy(one), torch.get_rng_state()
    moved_names(one)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(5)
    moved_names(other)
    assert all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def test_what_was_loaded_or_trained_stays():
    model = fresh()
    with noting_loaded_modules() as loaded:
        model[1].load_state_dict(model[1].state_dict())
    assert moved_names(model, loaded) == ["3.weight", "3.bias", "4.weight"]
    moved_names(model)
    nn.init.zeros_(model[4].weight)
    assert moved_names(model) == []


@pytest.mark.parametrize(
    "name", ["mobilenet_v2", "efficientnet_b0", "mnasnet1_0", "resnet101", "convnext_tiny"]
)
def test_a_deep_model_stays_within_fp16_and_its_answer_still_depends_on_its_input(name):
    torch.manual_seed(0)
    model = pytest.importorskip("torchvision").models.get_model(name).eval()
    move_initial_values(model, [])
    with torch.no_grad():
        one, other = model(torch.randn(2, 3, 64, 64))
    assert one.abs().max() < 1000
    assert 1e-3 < (one - other).norm() / one.norm() < 2
