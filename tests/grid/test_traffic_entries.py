import pytest

from benchgrid.core.errors import UsageError
from benchgrid.core.serving import Deployment

SERVED = {"factory": "models.py:linear", "traffic": "lengths.csv"}


@pytest.fixture
def project(project):
    (project.folder / "lengths.csv").write_text("16,3\n")
    return project.suite("linear", entries={"served": SERVED})


def test_shapes_apply_only_to_traffic_in_eval(project):
    plan = project.plan(variants="dynamic,buckets", backends="inductor", modes="eval,train", batch_sizes=1)
    specs = {each.cell.label: each.spec.compile_arguments for each in plan.cells if each.spec}
    assert specs == {
        "served eval inductor fp32 dynamic b1": {"dynamic": True},
        "served eval inductor fp32 buckets b1": {"dynamic": False},
    }


def test_rules_give_deployments_and_serve_an_entry_without_traffic(project):
    assert [each.deployments for each in project.plan().cells] == [[], [Deployment(0, 0, 1, 0)]]
    rules = [{"threads": "1,2", "max_batch": [1, 8], "wait_ms": 5, "when": {"model": "linear"}}]
    linear, served = project.plan(serving=rules).cells
    assert linear.deployments == [(1, 0, 1, 0), (1, 0, 8, 5), (2, 0, 1, 0), (2, 0, 8, 5)]
    assert not served.deployments


def test_other_limits_and_deployments_measure_no_cell_again(project):
    def fingerprint(**config):
        return project.plan(models="served", **config).cells[0].spec.fingerprint

    assert fingerprint() == fingerprint(limits={"latency_ms": 5}, serving={"replicas": 2}, load_budget=1)


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({"traffic": "none.csv"}, "traffic: there is no file"),
        ({"traffic": "suite.yaml"}, "traffic: texts need the tokenizer"),
        ({"traffic": "models.py:none"}, "traffic: .*none"),
        ({"step": "models.py:linear"}, "Take out `step`"),
    ],
)
def test_bad_traffic_is_refused_before_anything_runs(project, entry, problem):
    with pytest.raises(UsageError, match=problem):
        project.suite(entries={"served": {**SERVED, **entry}}).plan()


def test_too_many_deployments_are_refused(project):
    with pytest.raises(UsageError, match="serving: a cell may have 64 deployments"):
        project.plan(serving={"threads": list(range(1, 1000)), "replicas": list(range(1, 1000))})
