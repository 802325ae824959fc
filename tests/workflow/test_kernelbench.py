"""Candidates in real processes."""

import pytest

from kernelbench_cases import write_checkout
from projects import read_csv

pytestmark = pytest.mark.long


def candidates(project):
    return [row for (_, variant), row in project.results("model", "variant").items() if variant == "sample_0"]


def test_a_bad_candidate_costs_one_row(project):
    names = ("right", "forgets the gain", "assumes positive inputs", "crashes", "hangs", "is no Python")
    done = project.snakemake(**write_checkout(project.folder, *names), measure="accuracy", timeout=20)
    outcomes = [row["accuracy"] or row["status"] for row in candidates(project)]
    assert outcomes == ["pass", "fail", "fail", "crash", "timeout", "error"]
    assert "of 6 problems: fast_0 17%" in done.stdout
    assert read_csv(project.run / "summary.csv")[1]["fast_1"] == ""


def test_a_kernel_in_cpp_is_built_once_and_that_is_its_compile_time(project):
    assert project.snakemake(**write_checkout(project.folder, "in C++")).returncode == 0
    (row,) = candidates(project)
    phases = project.record(row)["phases_s"]
    assert (row["accuracy"], bool(row["step_ms"])) == ("pass", True)
    assert float(row["compile_s"]) == pytest.approx(phases["rewriting the model"], rel=0.2)
    assert "fresh_inputs" in project.record(row)["proofs"]
