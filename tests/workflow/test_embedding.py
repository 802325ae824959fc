"""benchgrid inside other things: another workflow, Snakemake's report, and a nightly job."""

import re
import shutil
import subprocess

import pytest

import benchgrid
from projects import read_csv

PARENT = """
import benchgrid

rule mine:
    input: "table.csv"

module bench:
    snakefile: benchgrid.snakefile()
    config: {"suite": "suite.yaml", "backends": "eager", "precisions": "fp32", "measure": "counts"}

use rule * from bench as bench_*

rule keep:
    input: rules.bench_report.input
    output: "table.csv"
    shell: "cp results/mine/results.csv {output}"
"""


@pytest.mark.slow
def test_another_workflow_uses_ours_as_a_module(project):
    (project.suite("linear", "raises").folder / "Snakefile").write_text(PARENT)
    assert project.call(["snakemake", "--cores", "1", "--config", "its_own=key"]).returncode == 0
    assert [row["status"] for row in read_csv(project.folder / "table.csv")] == ["ok", "error"]
    assert project.call(["snakemake", "bench_all", "--cores", "1"]).returncode == 1


def test_snakemakes_own_report_has_the_plots_with_captions(project):
    project.suite("linear", "other_linear").made_up_run(backends="eager,inductor")
    assert project.snakemake("report", backends="eager,inductor", plots=True).returncode == 0
    assert project.snakemake("--report", "theirs.html", backends="eager,inductor").returncode == 0
    page = (project.folder / "theirs.html").read_text()
    assert "speedup_curves.png" in page
    assert "in ascending order" in page


@pytest.mark.slow
@pytest.mark.long
def test_a_nightly_job_adds_a_point_only_for_what_it_measured(project):
    nightly = {"history": "history", "baseline": "previous"}
    assert "no comparable run yet" in project.suite("linear").snakemake(label="one", **nightly).stdout
    first = project.results()["linear"]["step_ms"]
    assert "no comparable run yet" in project.snakemake(**nightly).stdout
    assert project.snakemake(label="two", fresh=True, **nightly).returncode == 0
    history = benchgrid.load(project.folder / "history")
    assert list(history.label) == ["one", "two"]
    assert [row["baseline"] for row in read_csv(project.run / "diff.csv") if row["metric"] == "step_ms"] == [
        first
    ]
    (earlier,) = (project.run / "earlier").iterdir()
    assert benchgrid.load(earlier).step_ms[0] == history.step_ms[0] != history.step_ms[1]


def test_a_full_disk_loses_no_earlier_record(project):
    disk = project.folder / "results"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        project.suite("linear").made_up_run()
        before = {path: path.read_bytes() for path in disk.rglob("*.json")}
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(5 * 2**20))
        done = project.snakemake("--forceall")
        assert done.returncode == 1
        assert "No space left" in done.stdout
        assert "Traceback" not in done.stdout
        assert {path: path.read_bytes() for path in before} == before
    finally:
        subprocess.run(["umount", disk], check=True)


def test_doctor_says_what_to_fix(project):
    assert project.benchgrid("doctor").returncode == 0
    done = project.call(
        [shutil.which("benchgrid", path=project.env["PATH"]), "doctor"], CXX="absent++", XLA_USE_BF16="1"
    )
    assert done.returncode == 1
    assert "there is no absent++" in done.stdout
    assert re.search("Cells do not get .*XLA_USE_BF16", done.stdout)  # torch sets one in this process too
