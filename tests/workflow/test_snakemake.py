"""What a Snakemake user tries does what it does in any workflow."""

import json
import os
import re
import shutil
import subprocess

import pytest

from projects import ROOT, read_csv

pytestmark = pytest.mark.xdist_group("snakemake")
TABLE = "results/mine/results.csv"
RELEASED = "eb7b6dc"


@pytest.fixture(scope="module")
def measured(shared_project):
    assert shared_project.suite("linear").snakemake("--no-hooks").returncode == 0
    return shared_project


@pytest.fixture
def finished(measured, project):
    """A copy of a finished run, without .snakemake/."""
    shutil.copytree(measured.run, project.suite("linear").run)
    return project


def times(project, pattern="**/*.*"):
    return {path: path.stat().st_mtime_ns for path in project.run.glob(pattern)}


def kill_jobs_of(project, rule):
    """As a node does that dies before the job can write."""
    (project.folder / "sitecustomize.py").write_text(
        f"import os, sys\nif {rule!r} in sys.orig_argv[2:3]:\n    os.kill(os.getpid(), 9)\n"
    )
    project.env["PYTHONPATH"] = str(project.folder)


def test_without_hooks_there_are_tables(measured):
    assert measured.results()["linear"]["status"] == "ok"
    assert (measured.run / "report.html").exists()


def test_without_hooks_a_failed_cell_keeps_its_row_and_fails_the_run(project):
    assert project.suite("raises").snakemake("--no-hooks", measure="counts").returncode == 1
    assert project.results()["raises"]["status"] == "error"


def test_the_graphs_of_a_finished_run_show_its_measuring(measured):
    before = times(measured)
    for flag in ("--dag", "--rulegraph"):
        graph = measured.snakemake(flag).stdout
        rules = dict(re.findall(r'(\d+)\[label = "(\w+)', graph))
        edges = {(rules[start], rules[end]) for start, end in re.findall(r"(\d+) -> (\d+)", graph)}
        flow = "compute_reference measure_cell time_model aggregate_records diff_baseline plot_results"
        flow += " write_page pass_gate"
        assert set(zip(flow.split(), flow.split()[1:], strict=False)) <= edges
    assert times(measured) == before


def test_the_summary_lists_the_runs_files_as_up_to_date(measured):
    rows = [line.split("\t") for line in measured.snakemake("--summary").stdout.splitlines()]
    states = {row[0]: row[-2:] for row in rows if row[0].startswith("results/")}
    assert all(state == ["ok", "no update"] for state in states.values())
    flags = {str(path.relative_to(measured.folder)) for path in measured.run.glob(".tasks/*/**/*.done")}
    assert len(flags) == 3
    assert {TABLE, "results/mine/report.html", *flags} <= set(states)


def test_a_table_is_a_target_and_follows_the_grid(finished):
    before = finished.launches()
    assert finished.suite("linear", "other_linear").snakemake(TABLE, measure="counts").returncode == 0
    assert (list(finished.results()), finished.models_launched_since(before)) == (
        ["linear", "other_linear"],
        ["other_linear"],
    )
    assert "Nothing to be done" in finished.snakemake(TABLE, measure="counts").stdout
    assert finished.suite("linear").snakemake(TABLE, measure="counts").returncode == 0
    assert list(finished.results()) == ["linear"]


@pytest.mark.slow
def test_a_deleted_output_is_made_again_without_measuring(finished):
    launches = finished.launches()
    for name, plots in [
        ("results.csv", False),
        ("junit.xml", False),
        ("summary.csv", True),
        ("deploy.csv", True),
        ("plots/memory.png", True),
    ]:
        (finished.run / name).unlink()
        assert finished.snakemake(plots=plots).returncode == 0
        assert (finished.run / name).exists(), name
    assert finished.models_launched_since(launches) == []
    assert "Nothing to be done" in finished.snakemake("-n", plots=True).stdout


def test_forcerun_measures_again_and_until_stops_there(finished):
    before, references = times(finished, "results.csv"), times(finished, "references/**/*.*")
    launches = finished.launches()
    assert finished.snakemake("--forcerun", "measure_cell", "--until", "measure_cell").returncode == 0
    assert finished.models_launched_since(launches) == ["linear"]
    assert times(finished, "references/**/*.*") == references
    assert times(finished, "results.csv") == before

    step_ms, done = finished.results()["linear"]["step_ms"], finished.snakemake()
    assert (done.returncode, "1 already measured" in done.stdout) == (0, True)
    assert finished.results()["linear"]["step_ms"] != step_ms


@pytest.mark.long
def test_a_failed_cell_does_not_carry_a_call_past_its_last_rule(project):
    config = {"measure": "counts", "baseline": "expected.csv", "history": "history"}
    done = project.suite("raises").snakemake("update_baseline", "--until", "aggregate_records", **config)
    assert (done.returncode, project.results()["raises"]["status"]) == (0, "error")
    assert not [name for name in ("expected.csv", "history") if (project.folder / name).exists()]
    assert project.snakemake("update_baseline", **config).returncode == 0
    assert (project.run / "passed.txt").exists()


def test_a_table_that_is_asked_for_beside_the_plan_is_measured(finished):
    done = finished.suite("linear", "other_linear").snakemake("plan", TABLE, "--dry-run")
    assert re.search(r"^measure_cell +1$", done.stdout, re.MULTILINE)


def test_forcing_time_model_compiles_nothing_and_forcing_measure_cell_times_too(finished):
    for forced, rules in [("time_model", ["time_model"]), ("measure_cell", ["measure_cell", "time_model"])]:
        done = finished.snakemake("--dry-run", "--forcerun", forced)
        assert re.findall(r"rule (measure_cell|time_model):", done.stdout) == rules


def test_a_failure_at_a_higher_level_costs_no_record_of_a_lower_one(project):
    (record,) = project.suite("raises").made_up_run(measure="counts").root.glob("cells/*/*/*.json")
    content = record.read_bytes()
    assert project.snakemake(measure="accuracy").returncode == 1
    assert (project.results()["raises"]["status"], record.read_bytes()) == ("error", content)


def test_touch_marks_the_tables_as_up_to_date(measured):
    table = measured.folder / TABLE
    content = table.read_bytes()
    os.utime(table, (10**9, 10**9))
    assert "aggregate_records" in measured.snakemake("--dry-run").stdout
    done = measured.snakemake("--touch")
    assert (done.returncode, table.read_bytes()) == (0, content)
    assert "not touched" not in done.stdout
    assert "Nothing to be done" in measured.snakemake("--dry-run").stdout


def test_a_forced_job_that_dies_is_not_answered_by_the_old_record(finished):
    kill_jobs_of(finished, "measure_cell")
    done = finished.snakemake("--forcerun", "measure_cell")
    assert (done.returncode, (finished.run / "diff.md").exists()) == (1, False)
    assert "2 jobs did not end, so the tables hold earlier records" in done.stdout


def test_a_call_whose_timing_dies_does_not_pass_on_the_earlier_times(finished):
    kill_jobs_of(finished, "time_model")
    done = finished.snakemake("--forcerun", "time_model")
    assert (done.returncode, (finished.run / "passed.txt").exists()) == (1, False)
    assert "1 job did not end" in done.stdout.splitlines()[-1]


def test_forceall_fails_when_its_cells_are_never_reached(finished):
    kill_jobs_of(finished, "compute_reference")
    done = finished.snakemake("--forceall")
    assert done.returncode == 1
    assert "Passed" not in done.stdout
    assert "3 jobs did not end" in done.stdout.splitlines()[-1]


def test_a_baseline_that_is_swapped_for_an_older_file_is_judged_by(finished):
    assert finished.snakemake("update_baseline", baseline="expected.csv").returncode == 0
    baseline = finished.folder / "expected.csv"
    baseline.write_text(baseline.read_text().replace(",ok,", ",error,"))
    os.utime(baseline, (10**9, 10**9))
    assert "IMPROVED" in finished.snakemake(baseline="expected.csv").stdout


def test_a_record_that_is_replaced_reaches_the_tables(measured):
    (path,) = measured.run.glob("cells/*/*/*.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "notes": ["from another copy"]}))
    assert measured.snakemake().returncode == 0
    assert measured.results()["linear"]["notes"] == "from another copy"


def test_a_stage_that_fails_shows_its_log(finished):
    (finished.folder / "matplotlib.py").write_text("raise ImportError('this matplotlib is broken')")
    done = finished.call(finished.command(plots=True), PYTHONPATH=str(finished.folder))
    assert done.returncode == 1
    assert "plot_results failed. results/mine/logs/plot_results.log ends:" in done.stdout
    assert "this matplotlib is broken" in done.stdout


@pytest.mark.slow
@pytest.mark.long
def test_a_run_of_the_released_commit_is_measured_anew_and_keeps_its_records(project, tmp_path_factory):
    released = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASED], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy lacks the commit {RELEASED}")
    subprocess.run(["tar", "-x", "-C", released], input=archive.stdout, check=True)
    command = project.suite("linear", "raises").command()
    theirs = [word.replace(str(ROOT / "Snakefile"), str(released / "Snakefile")) for word in command]
    assert project.call(theirs).returncode == 1
    assert not (project.run / "verdict.json").exists()
    records = {path: path.read_bytes() for path in project.run.glob("cells/*/*/*.json")}
    before = project.launches()
    (project.folder / "mended").touch()
    assert project.call(command).returncode == 0
    assert project.models_launched_since(before) == ["linear", "raises"]  # its method had no controls
    assert [path.read_bytes() == content for path, content in records.items()] == [True, True]


PARENT = """
import benchgrid

settings = {"suite": "suite.yaml", "backends": "eager", "precisions": "fp32", "device": "cpu", "plots": False}

rule both:
    input: "first.csv", "second.csv"

module first:
    snakefile: benchgrid.snakefile()
    config: {**settings, "steps": 5, **config}

module second:
    snakefile: benchgrid.snakefile()
    config: {**settings, "measure": "counts", "cells_per_job": 2}
    prefix: "other"

use rule * from first as first_*
use rule * from second as second_*
use rule measure_cell from second as second_measure_cell with:
    threads: 1

rule keep_first:
    input: "results/mine/results.csv"
    output: "first.csv"
    run: shell("cp {input} {output}")

rule keep_second:
    input: rules.second_all.input
    output: "second.csv"
    run: shell("cp other/results/mine/results.csv {output}")
"""


@pytest.mark.slow
def test_another_workflow_imports_ours_twice_gets_the_tables_built_and_rests(finished):
    (finished.folder / "Snakefile").write_text(PARENT)
    shutil.rmtree(finished.run / "cells")
    assert finished.call(["snakemake", "--cores", "2"]).returncode == 0
    first, second = (read_csv(finished.folder / name)[0] for name in ("first.csv", "second.csv"))
    assert (first["status"], bool(first["step_ms"]), second["status"], second["step_ms"]) == (
        "ok",
        True,
        "ok",
        "",
    )
    assert "Nothing to be done" in finished.call(["snakemake", "--cores", "2"]).stdout
    launches = finished.launches()
    assert finished.call(["snakemake", "--cores", "2", "--config", "measure=counts"]).returncode == 0
    assert finished.models_launched_since(launches) == []


@pytest.mark.parametrize("has_a_failure", [False, True])
@pytest.mark.long
def test_a_sweep_ends_as_usual_when_nobody_reads_its_output(finished, has_a_failure):
    (finished.run / "passed.txt").unlink()
    broken = {"broken": {"factory": "models.py:linear", "args": {"no_such": 1}}} if has_a_failure else {}
    command = finished.suite("linear", entries=broken).command()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = ["timeout", "-s", "KILL", "120", *command]
    with subprocess.Popen(command, cwd=finished.folder, env=finished.env, **pipes) as done:
        assert any(line.startswith(b"benchgrid: ") for line in done.stdout)
        done.stdout.close()
    assert (done.returncode, (finished.run / "passed.txt").exists()) == (has_a_failure, not has_a_failure)
    assert {name: row["status"] for name, row in finished.results().items()} == {
        "linear": "ok",
        **dict.fromkeys(broken, "error"),
    }


@pytest.mark.long
def test_without_our_profile_a_failed_cell_holds_nothing_up_and_nothing_is_measured_twice(project):
    command = project.suite("raises", "linear").command("--workflow-profile", "none", measure="counts")
    done = project.call(command)
    assert (done.returncode, "conda" in done.stdout) == (1, False)
    assert [row["status"] for row in project.results().values()] == ["error", "ok"]
    before = project.launches()
    (project.folder / "mended").touch()
    assert project.call(command).returncode == 0
    assert project.models_launched_since(before) == ["raises"]
