import pytest

from benchgrid.analysis.deploy import advise
from benchgrid.analysis.results import collect
from benchgrid.core.settings import DeployLimits
from benchgrid.report.advice import figures_of


def over_a_list(steps, long_ms=41):
    calls = [1] * 9 + [long_ms]
    return {"samples_ms": [sum(calls) / 10] * steps, "calls_ms": calls * steps, "batches": 10}


def result_of(project, *replicates):
    run = project.suite("linear").made_up_run(lambda cell: list(replicates), replicates=len(replicates))
    return collect(run)[0]


def is_advised(result, latency_ms):
    return next(advise([result], [], DeployLimits(latency_ms=latency_ms))).best is not None


def test_the_calls_of_all_replicates_are_pooled_and_throughput_is_the_lists(project):
    result = result_of(project, over_a_list(10), over_a_list(10, long_ms=71))
    assert (result.row.step_ms_p95, result.row.step_ms_p99) == (41, 71)
    assert result.row.samples_per_s == pytest.approx(4000 / (5 * 8) ** 0.5)
    assert figures_of(result).endswith(" ms on average, p95 41.0 ms")


@pytest.mark.parametrize("record", [over_a_list(1), over_a_list(3), {"samples_ms": [1, 1, 41, 1, 1]}])
def test_with_too_few_calls_for_a_percentile_the_slowest_must_keep_to_the_limit(project, record):
    result = result_of(project, record)
    assert result.row.step_ms_p95 is None
    assert (is_advised(result, 40), is_advised(result, 41)) == (False, True)


def test_one_replicate_with_only_means_withholds_the_latency(project):
    result = result_of(project, over_a_list(40), {**over_a_list(40), "calls_ms": []})
    assert (result.row.step_ms, result.row.step_ms_p95) == (pytest.approx(5), None)
    assert (is_advised(result, 1000), is_advised(result, None)) == (False, True)
