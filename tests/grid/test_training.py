"""Which cells train on several devices, and what they ask for."""

import pytest

from benchgrid.analysis.results import collect
from benchgrid.cluster.profile import Needs, Site
from benchgrid.core.errors import UsageError
from benchgrid.core.ranks import share_of_cores
from benchgrid.grid.config import load_config
from projects import needs_xla

EIGHT = {"variants": {"eight": {"parallel": "ddp", "devices": 8}}}


def test_what_cannot_be_shared_or_compiled_is_skipped_with_the_fix(project):
    plan = project.suite("linear").plan(modes="train", variants="ddp,eight,whole_step", define=EIGHT)
    assert [each.reason for each in plan.cells] == [
        "",
        "8 devices cannot share a batch of 4 equally: set batch_sizes=8",
        "whole_step applies only to backends of torch.compile",
    ]
    assert "only where mode is train" in project.plan(variants="eight", define=EIGHT).cells[0].reason


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"devices": 4}, "parallel: ddp"),
        ({"parallel": "dpp"}, "ddp"),
        ({"parallel": "ddp", "devices": 1}, "2"),
    ],
)
def test_a_variant_that_makes_no_sense_is_refused(project, given, message):
    with pytest.raises(UsageError, match=rf"define\.variants\.own.*{message}"):
        project.suite("linear").plan(define={"variants": {"own": given}})


@needs_xla
def test_only_ranks_get_a_reference_of_shares_and_the_control_has_the_same_variant(project):
    plan = project.suite("linear").plan(
        modes="train", backends="eager,inductor,lazy", variants="base,ddp,fsdp"
    )
    specs = {(each.cell.backend, each.cell.variant): each.spec for each in plan.cells}
    assert specs["eager", "ddp"].reference == specs["inductor", "fsdp"].reference
    assert (
        specs["lazy", "ddp"].reference == specs["eager", "base"].reference != specs["eager", "ddp"].reference
    )
    assert specs["inductor", "fsdp"].control.cell == specs["eager", "fsdp"].cell
    assert specs["eager", "fsdp"].control.cell == specs["eager", "base"].cell


def test_scaling_efficiency_is_the_gain_over_one_device_for_each_device(project):
    outcomes = {"base": {"ms": 10.0}, "ddp": {"ms": 6.25, "turns": 1.6}}
    run = project.suite("linear").made_up_run(
        lambda cell: outcomes[cell.variant], modes="train", variants="base,ddp"
    )
    assert [each.row.scaling_efficiency for each in collect(run)] == [None, pytest.approx(0.8)]


def test_ranks_get_equal_shares_of_the_cores():
    assert [share_of_cores([3, 4, 5, 6, 7], rank, 2) for rank in range(2)] == [[3, 4], [5, 6]]
    assert [share_of_cores([0, 1], rank, 4) for rank in range(4)] == [[0], [1], [0], [1]]


@pytest.mark.parametrize(
    ("defaults", "devices", "gres", "nodes"),
    [
        ({"gpu": "1"}, 8, "gpu:8", None),
        ({"gpu": "1", "gpu_model": "a100", "devices_per_node": "4"}, 8, "gpu:a100:4", 2),
        ({"gres": "gpu:1", "devices_per_node": "4"}, 6, "gpu:3", 2),
        ({"gpu": "1", "devices_per_node": "4"}, 2, "gpu:2", None),
    ],
)
def test_a_job_asks_for_its_devices_on_the_fewest_nodes(defaults, devices, gres, nodes):
    site = Site({"benchgrid_device": "cuda", **defaults})
    asked = site.request(Needs(1000, 1, False, devices, True), load_config({"device": "cuda"}))
    assert (asked["gres"], asked["gpu"], asked["nodes"]) == (gres, None, nodes)
