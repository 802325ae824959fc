import copy

import torch
from torch import nn
from transformers.modeling_outputs import BaseModelOutput

from benchgrid.worker.models.losses import loss_of
from benchgrid.worker.models.placement import compile_in_place, floats_as, layers_matching


def test_a_copy_of_a_module_compiled_in_place_runs_its_own_weights():
    module = nn.Linear(2, 2)
    compile_in_place(module, lambda forward: lambda *args: forward(*args))
    twin = copy.deepcopy(module)
    twin(torch.ones(2)).sum().backward()
    assert (module.weight.grad, twin.weight.grad.tolist()) == (None, [[1, 1], [1, 1]])


def test_a_layer_tied_to_one_in_fp32_stays_in_fp32_too():
    module = nn.Sequential(nn.Embedding(4, 2), nn.Linear(2, 2), nn.Linear(2, 4))
    module[2].weight = module[0].weight
    assert layers_matching(module, ["2"]) == [module[0], module[2]]


def test_labels_that_are_not_classes_get_a_squared_error():
    assert loss_of(torch.ones(2, 1, requires_grad=True), torch.full((2, 1), 3.0)) == 4


def test_a_layer_that_is_kept_in_fp32_still_gives_its_kind_of_output():
    output = floats_as(torch.bfloat16, BaseModelOutput(torch.ones(2)))
    assert (output.last_hidden_state.dtype, output[0].dtype) == (torch.bfloat16, torch.bfloat16)
