import pytest

from benchgrid.analysis.results import collect
from benchgrid.report.reruns import before_and_now_lines


@pytest.mark.parametrize(("before", "warns"), [({"status": "error"}, False), ({"step_ms": 5.0}, True)])
def test_drift_is_mentioned_only_beside_times(project, before, warns):
    run = project.suite("linear").made_up_run()
    result = collect(run)[0]
    result.before = {"reference": "none", **before}
    heading, _ = before_and_now_lines([result], run.root)
    assert ("drifted" in heading) == warns
