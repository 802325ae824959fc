"""`threads` as an axis of the grid."""

from unittest import mock

import pytest

from benchgrid.analysis.deploy import advise
from benchgrid.analysis.results import collect
from benchgrid.baselines.table import VARIANT, keys_for
from benchgrid.cluster.profile import Site
from benchgrid.core.errors import UsageError
from benchgrid.grid import plan as planning
from benchgrid.grid.config import load_config
from benchgrid.pipeline.resources import request_of
from benchgrid.tuning import space

ONE, TWO = "base+1_thread", "base+2_threads"


@pytest.fixture(autouse=True)
def four_cores(project):
    project.suite("linear")
    with (
        mock.patch.object(planning, "usable_cores", lambda: [0, 1, 2, 3]),
        mock.patch.object(space, "usable_cores", lambda: [0, 1, 2, 3]),
    ):
        yield


def threads_by_variant(plan):
    return {each.cell.variant: each.spec.threads if each.spec else each.reason for each in plan.cells}


@pytest.mark.parametrize("threads", ["2", [2], "2,2"])
def test_one_count_is_no_axis(project, threads):
    (cell,), (usual,) = project.plan(threads=threads).cells, project.plan(threads=2).cells
    assert (cell.cell.variant, cell.spec.threads) == ("base", 2)
    assert cell.spec.fingerprint == usual.spec.fingerprint


@pytest.mark.parametrize("threads", ["1,2,8", [1, 2, 8], "1,2,1,8"])
def test_each_cell_exists_at_each_count_that_the_host_has_cores_for(project, threads):
    assert threads_by_variant(project.plan(threads=threads)) == {
        ONE: 1,
        TWO: 2,
        "base+8_threads": "8 threads need as many cores, and this host has 4",
    }


def test_another_count_or_the_name_of_one_keeps_a_cells_record(project):
    configs = ({"threads": "1,2"}, {"threads": "4,2,1"}, {"variants": TWO})
    cells = [each for config in configs for each in project.plan(**config).cells if each.cell.variant == TWO]
    assert [each.spec.fingerprint for each in cells] == 3 * [cells[0].spec.fingerprint]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"threads": "1,0"}, "threads: Input should be greater than 0"),
        ({"threads": "1,many"}, "threads: Input should be a valid integer"),
        ({"threads": "1,1.5"}, "threads: Input should be a valid integer"),
        ({"threads": "1,10000000000"}, "threads: Input should be less than"),
        ({"define": {"variants": {"mine+2_threads": {}}}}, "kept for the counts of `threads`"),
        ({"threads": "1,2", "compare": f"base,{TWO}"}, "only one side names a thread count"),
    ],
)
def test_a_mistake_gets_one_line(project, config, message):
    with pytest.raises(UsageError, match=message) as refused:
        project.plan(**config)
    assert "\n" not in str(refused.value)


def test_rules_and_baselines_name_one_count_or_all(project):
    def skipping(variant):
        return threads_by_variant(project.plan(threads="1,2", skip=[{"variant": variant, "reason": "no"}]))

    assert skipping("base") == {ONE: "no", TWO: "no"}
    assert skipping(TWO) == {ONE: 1, TWO: "no"}
    cell = project.plan(threads="1,2", variants="freezing").cells[1].cell
    assert [*dict.fromkeys(key[VARIANT] for key in keys_for(cell))] == [
        "freezing+2_threads",
        "freezing",
        "base",
    ]


def test_pairs_are_at_each_count_or_of_two_counts(project):
    def pairs(compare):
        plan = project.plan(threads="1,2", compare=compare, define={"variants": {"same": {}}})
        sides = plan.settings.compare
        return sides.gates, [(a.variant, b.variant) for a, b in sides.pairs_among(p.cell for p in plan.cells)]

    assert pairs("base,same") == (True, [(ONE, "same+1_thread"), (TWO, "same+2_threads")])
    assert pairs(f"{TWO},{ONE}") == (False, [(TWO, ONE)])


def test_speedups_are_at_one_count_and_the_advice_is_across_them(project):
    ms = {("eager", 1): 12, ("eager", 2): 8, ("inductor", 1): 4, ("inductor", 2): 2}
    run = project.made_up_run(
        lambda cell: {"ms": ms[cell.backend, cell.named_threads], "threads": cell.named_threads},
        backends="eager,inductor",
        threads="1,2",
    )
    results = collect(run)
    assert [each.row.speedup for each in results] == pytest.approx([1, 1, 3, 4])
    assert not any(each.withheld for each in results)
    (advice,) = advise(results, [], run.plan.settings.limits)
    assert (advice.row["backend"], advice.row["threads"]) == ("inductor", 2)
    assert (advice.runner_up.cell.variant, advice.lead) == (ONE, pytest.approx(2))


def test_a_clusters_job_asks_for_the_cores_of_its_cells(project):
    site, config = Site({"benchgrid_device": "cpu", "cpus_per_task": "2"}), load_config({"threads": "1,4"})
    site.settle(config)
    jobs = project.wanted(threads="1,4").jobs
    asked = [(job.rule, request_of(job, site, config)["cpus_per_task"]) for job in jobs]
    assert [each for each in asked if each[0] != "compute_reference"] == [
        ("measure_cell", 1),
        ("measure_cell", 4),
        ("time_model", 4),
    ]


def test_tune_searches_the_counts_that_are_given():
    layouts = space.layouts(load_config({"threads": "1,4,8"}), "cpu")
    assert [(each.threads, each.replicas) for each in layouts] == [(1, 4), (4, 1)]
