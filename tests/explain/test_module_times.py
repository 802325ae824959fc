"""Where a rewrite's time went."""

import random
from unittest import mock

import pytest
import torch
from torch import nn

from benchgrid.core.findings import STEP, Findings, SharedModule
from benchgrid.explain.module_times import culprits_among, differences
from benchgrid.report.findings import findings_text
from benchgrid.timing.participant import Turn
from benchgrid.worker.devices import Device
from benchgrid.worker.explain import module_clock
from benchgrid.worker.models.built import Built
from benchgrid.worker.workloads.choice import workload_for

NAMES = [f"blocks.{number}.{layer}" for number in range(30) for layer in ("norm", "mlp")]


def found_with(factor, seed=0):
    """Each module takes 1 ms, on a host whose speed changes from round to round."""
    chance, sets = random.Random(seed), []
    for _ in range(2):
        host = [chance.uniform(1, 1.5) for _ in range(12)]
        sets.append(
            [
                [
                    (Turn(at, []), {name: [of(name) * slow * chance.gauss(1, 0.05)] for name in NAMES})
                    for at, slow in enumerate(host)
                ]
                for of in (factor, lambda name: 1)
            ]
        )
    return differences([SharedModule(name, name) for name in NAMES], sets)


@pytest.mark.parametrize("seed", range(5))
def test_noise_names_nothing(seed):
    assert found_with(lambda name: 1, seed) == []


def test_what_every_block_loses_or_wins_is_added_up():
    lost, won = found_with(lambda name: 1.5 if "norm" in name else 0.8)
    assert (lost.module, lost.uses, won.module) == ("blocks.*.norm", 30, "blocks.*.mlp")
    assert lost.own_ms[0] / lost.own_ms[1] == pytest.approx(1.5, rel=0.03)
    assert [each.module for each in culprits_among([lost, won], 10)] == ["blocks.*.norm"]
    text = findings_text(Findings("", "slow", step_ms=[70, 60], gap_ms=[10, 9, 11], modules=[lost, won]))
    assert [line.split()[7] for line in text.splitlines() if "30 layers" in line] == ["loses", "wins"]


def test_one_slow_layer_is_named_alone():
    assert [each.module for each in found_with(lambda name: 5 if name == NAMES[14] else 1)] == [NAMES[14]]


class Costs(nn.Module):
    """Moves a clock on, in each pass."""

    def __init__(self, clock, forward_ms, backward_ms, inner=None):
        super().__init__()
        self.clock, self.ms, self.inner = clock, (forward_ms, backward_ms), inner or nn.Linear(2, 2)

    def spend(self, ms):
        self.clock.return_value += ms * 10**6

    def forward(self, x):
        self.spend(self.ms[0])
        result = self.inner(x) * 2
        if result.requires_grad:
            result.grad_fn.register_hook(lambda *_: self.spend(self.ms[1]))
        return result


@pytest.mark.parametrize(("mode", "outer_ms", "inner_ms"), [("eval", 1 + 100, 10), ("train", 3 + 300, 30)])
def test_a_module_is_charged_for_both_passes_but_not_for_the_timed_ones_within(
    project, mode, outer_ms, inner_ms
):
    spec, clock = project.suite("linear").plan(modes=mode).cells[0].spec, mock.Mock(return_value=0)
    model = Costs(clock, 1, 2, Costs(clock, 100, 200, Costs(clock, 10, 20)))
    with torch.enable_grad(), mock.patch.object(module_clock, "time", mock.Mock(perf_counter_ns=clock)):
        workload = workload_for(spec, Built(model, torch.randn(2, 2)), spec.precision_row, Device())
        timed = module_clock.ModuleClock(workload, ["", "inner.inner"])
        for _ in range(3):
            timed.step()
    assert timed.take_last(2) == {STEP: [0, 0], "": [outer_ms] * 2, "inner.inner": [inner_ms] * 2}
