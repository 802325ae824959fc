"""With a list of inputs, latency is that of single calls, and throughput that of the whole list."""

import json
import shutil
import statistics

import pytest

from cases.uneven import LONG_MS
from projects import ROOT, Project, read_csv

pytestmark = pytest.mark.xdist_group("single_calls")
CONFIG = {"precisions": "fp32,bf16", "threads": 1, "limits": {"latency_ms": LONG_MS - 1}}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("single_calls"))
    shutil.copy(ROOT / "tests/cases/uneven.py", project.folder / "models.py")
    project.done = project.suite("one_long_request").snakemake(steps=4, **CONFIG)
    return project


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_each_sample_that_counts_has_its_own_calls(swept, precision):
    row = swept.results("precision")[precision]
    record = swept.record(row)
    steps = [record["calls_ms"][start : start + 10] for start in range(0, len(record["calls_ms"]), 10)]
    for sample, calls in zip(record["samples_ms"], steps, strict=True):
        assert calls[-1] >= LONG_MS and sample >= statistics.fmean(calls)
    assert float(row["step_ms_mean"]) < 2 * max(record["samples_ms"])
    assert float(row["samples_per_s"]) == pytest.approx(4000 / float(row["step_ms_mean"]), rel=1e-4)


def test_the_long_call_is_the_percentile_and_breaks_the_limit(swept):
    assert float(swept.results("precision")["fp32"]["step_ms_p95"]) >= LONG_MS
    assert f"no accurate cell keeps to latency_ms={LONG_MS - 1}." in swept.done.stdout


def test_a_stored_run_with_only_means_opens_without_a_latency(swept, tmp_path):
    stored = shutil.copytree(swept.run, tmp_path / "stored")
    for path in stored.glob("cells/*/*/*.r1.json"):
        record = json.loads(path.read_text())
        del record["calls_ms"], record["code"], record["timed_as"]
        path.write_text(json.dumps({**record, "samples_ms": [5.0] * 200}))
    assert swept.benchgrid("report", stored).returncode == 0
    row = swept.results("precision", run=stored)["fp32"]
    assert (row["step_ms"], row["samples"], row["step_ms_p95"], row["step_ms_p99"]) == ("5", "200", "", "")
    assert "its latency is unknown" in row["notes"]
    assert "keeps to latency_ms" in read_csv(stored / "deploy.csv")[0]["why"]
