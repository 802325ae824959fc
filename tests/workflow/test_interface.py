"""What users type, through real Snakemake."""

import json
import os
import shutil
import subprocess
from datetime import datetime

import pytest

from benchgrid.core.host import memory_mb
from benchgrid.grid.memory import LIBRARIES_MB, weights_mb
from projects import ROOT, read_csv


def typed(project, *words, **env):
    return project.call(["snakemake", "-s", str(ROOT / "Snakefile"), "--cores", "1", *words], **env)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("backend=eager", "--config: unknown key 'backend'. Did you mean 'backends'?"),
        ("models=resnet81", "Did you mean 'resnet18'?"),
        ("baseline=absent.csv", "there is no absent.csv"),
    ],
)
def test_bad_input_gets_one_message_and_no_job(project, setting, message):
    done = typed(project, "--config", setting)
    assert done.returncode == 1
    assert message in done.stdout.splitlines()[-1]
    assert "Snakefile" not in done.stdout
    assert not (project.folder / "results").exists()


def test_the_scheduler_sleeps_while_a_cell_works(project):
    done = project.suite("linear", "sleeps").snakemake("--verbose", measure="counts")
    # Seven jobs, and so about as many passes. With the rate limiter's timers there are more in every second.
    assert 1 < done.stdout.count("Resources before job selection") <= 7


def test_a_sweep_leaves_only_the_hosts_folder_among_the_temporary_files(project, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    assert (
        project.call(project.suite("keeps_a_temporary_folder").command(), TMPDIR=str(temporary)).returncode
        == 0
    )
    assert [path.name for path in temporary.iterdir() if any(path.iterdir())] == [f"benchgrid-{os.getuid()}"]


def test_models_that_do_not_fit_in_memory_together_take_turns(project):
    millions = (0.6 * memory_mb() - LIBRARIES_MB["host"]) / weights_mb(1)
    entries = {name: {"factory": "models.py:linear", "parameters": millions} for name in ("one", "other")}
    assert project.suite(entries=entries).snakemake("--cores", "2", measure="counts").returncode == 0
    first, second = sorted(
        map(project.record, project.results().values()), key=lambda record: record["ended"]
    )
    apart = datetime.fromisoformat(second["ended"]) - datetime.fromisoformat(first["ended"])
    assert apart.total_seconds() > second["wall_s"]


@pytest.mark.parametrize("target", ["plan", "--dry-run"])
def test_planning_imports_neither_torch_nor_a_model_and_needs_no_device(project, target):
    project.suite("linear")
    (project.folder / "models.py").write_text("open('imported', 'w')\ndef linear(n): pass\n")
    settings = [
        "suite=suite.yaml",
        "device=cuda",
        "precisions=BF16, float32",
        "backends=[eager,lazy]",
        "run=2.10",
    ]
    done = typed(project, target, "--config", *settings, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stdout.splitlines()}
    assert done.returncode == 0
    assert "pydantic" in imported
    assert not imported & {"torch", "matplotlib"}
    assert not (project.folder / "imported").exists()
    if target == "plan":
        rows = read_csv(project.folder / "results" / "2.10" / "plan.csv")
        assert [(row["backend"], row["precision"], row["status"]) for row in rows] == [
            ("eager", "bf16", "planned"),
            ("eager", "fp32", "planned"),
            ("lazy", "bf16", "skipped"),
            ("lazy", "fp32", "skipped"),
        ]
    else:
        assert not (project.folder / "results").exists()


@pytest.mark.slow
def test_odd_names_stay_text_and_a_copied_folder_reuses_its_records(project):
    folder, name = "a {b} $(touch harm) é", "=org/my {model}, $HOME é; touch harm"
    (project.folder / folder).mkdir()
    project.suite(entries={name: {"factory": "models.py:linear"}})
    for file in ("suite.yaml", "models.py"):
        shutil.move(project.folder / file, project.folder / folder)
    settings = [f"suite={folder}/suite.yaml", f"results={folder}/{{r}}", f"models={name}"]
    common = ["--config", "device=cpu", "backends=eager", "precisions=fp32"]
    assert typed(project, *common, *settings).returncode == 0
    (row,) = read_csv(project.folder / folder / "{r}" / "mine" / "results.csv")
    assert (row["model"], row["status"], row["accuracy"]) == (f"'{name}", "ok", "pass")
    assert not list(project.folder.rglob("harm"))

    shutil.move(project.folder / folder, project.folder / "moved")
    done = typed(project, *common, "suite=moved/suite.yaml", "results=moved/{r}")
    assert done.returncode == 0
    assert "1 already measured" in done.stdout


def test_a_cell_gets_the_configs_variables_and_not_the_shells(project):
    variables = [{"when": {"precision": "bf16"}, "env": {"ONLY_BF16": "yes"}}]
    entry = {"factory": "models.py:reads_the_environment", "env": {"OWN": "a b"}}
    command = project.suite(entries={"spy": entry}).command(
        precisions="fp32,bf16", variables=variables, pass_env="XLA_PASSED", measure="counts", threads=1
    )
    done = project.call(command, TORCHDYNAMO_DISABLE="1", XLA_PASSED="on", MY_DATA="here")
    assert "Cells do not get TORCHDYNAMO_DISABLE from your shell" in done.stdout
    for precision, row in project.results("precision").items():
        log = (project.run / row["log"]).read_text()
        assert "TORCHDYNAMO_DISABLE" not in log
        for pair in [("XLA_PASSED", "on"), ("MY_DATA", "here"), ("OWN", "a b"), ("OMP_NUM_THREADS", "1")]:
            assert str(pair) in log
        assert ("ONLY_BF16" in log) == (precision == "bf16")
        assert len(project.record(row)["cores"]) == 1


def test_counts_pay_for_no_timing_or_reference_and_repro_runs_one_cell_by_hand(project):
    done = project.suite("no_matmul", "takes_more_threads").snakemake(measure="counts", precisions="bf16")
    rows = project.results()
    assert done.returncode == 1
    assert (rows["no_matmul"]["status"], rows["no_matmul"]["dtype_seen"]) == ("ok", "bf16")
    assert project.record(rows["no_matmul"])["samples_ms"] == []
    assert not (project.run / "references").exists()
    assert rows["takes_more_threads"]["reason"].startswith("torch uses")

    assert "matches 2 cells" in project.benchgrid("repro", project.run, "eager").stdout
    script = project.benchgrid("repro", project.run, "no_matmul/eager/bf16").stdout
    by_hand = subprocess.run(script, shell=True, capture_output=True, text=True, check=True)
    assert json.loads(by_hand.stdout)["checksum"] == project.record(rows["no_matmul"])["checksum"]


def test_report_rebuilds_tables_and_measures_nothing(project):
    project.suite("linear", "other_linear").made_up_run(lambda cell: {} if cell.model == "linear" else None)
    done = project.snakemake("report")
    assert done.returncode == 1
    assert {name: row["status"] for name, row in project.results().items()} == {
        "linear": "ok",
        "other_linear": "missing",
    }
    assert project.launches() == {}


@pytest.mark.slow
def test_a_built_in_model_runs_with_no_download_and_meets_the_shipped_baseline(project):
    settings = ["models=resnet18", "backends=eager", "precisions=fp32", "device=cpu", "steps=2"]
    done = project.call(
        ["benchgrid", "run", "--cores", "1", "--config", *settings], TORCH_HOME=str(project.folder / "hub")
    )
    assert done.returncode == 0
    assert "Passed against torchbench-cpu.csv: 1 unchanged" in done.stdout
    assert not (project.folder / "hub").exists()
