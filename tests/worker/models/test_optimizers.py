import copy

import pytest
import torch

from benchgrid.worker.devices import Device
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.optimizers import forget_steps, make_optimizer
from benchgrid.worker.workloads.choice import workload_for


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        *({"name": name} for name in ("AdamW", "NAdam", "Adagrad", "Rprop", "RMSprop", "ASGD", "Adafactor")),
        {"name": "SGD", "momentum": 0.9},
        {"name": "SGD", "momentum": 0.9, "dampening": 0.5},
    ],
    ids=str,
)
def test_after_forgetting_an_optimizer_takes_its_first_steps_again(options, in_place):
    module = torch.nn.Linear(3, 2)
    first = copy.deepcopy(module.state_dict())
    optimizer = make_optimizer({"optimizer": options}, module, "cpu", in_place)

    def trained():
        module.load_state_dict(first)
        for _ in range(2):
            optimizer.zero_grad()
            module(torch.ones(3)).square().sum().backward()
            optimizer.step()
        return module.weight.detach().clone()

    with torch.enable_grad():
        once, tensors = trained(), list(optimizer.state[module.weight].values())
        forget_steps(optimizer, in_place)
        assert torch.equal(trained(), once)
    if in_place and "dampening" not in options:
        assert list(map(id, optimizer.state[module.weight].values())) == list(map(id, tensors))


def test_micro_batches_are_averaged_and_then_clipped(project):
    def step(**keys):
        entry = {"factory": "models.py:linear", **keys}
        spec = project.suite(entries={"linear": entry}).plan(modes="train").cells[0].spec
        torch.manual_seed(0)
        module, calls = torch.nn.Linear(4, 4), []
        module.register_forward_hook(lambda *call: calls.append(1))
        workload_for(spec, Built(module, torch.randn(2, 4)), spec.precision_row, Device()).step()
        return len(calls), float(torch.nn.utils.get_total_norm([each.grad for each in module.parameters()]))

    _, norm = step()
    assert step(accumulate=3) == (3, pytest.approx(norm))
    assert step(accumulate=3, clip_grad_norm=norm / 10) == (3, pytest.approx(norm / 10, 1e-4))
