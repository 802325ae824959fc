"""Other tools' files, in and out."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchgrid
from benchgrid.analysis.results import collect
from benchgrid.baselines import locate
from benchgrid.core.errors import UsageError
from benchgrid.formats.exporting import export
from benchgrid.formats.importing import read_files, write_run
from benchgrid.pipeline import stages
from projects import DATA, needs_data, read_csv, settings_with

TITLES = {"Inductor": "inductor", "XLA+Dynamo": "openxla", "XLA+LazyTensor": "lazy"}
PEERS = {name: os.environ.get(f"BENCHGRID_{name}") for name in ("XLA_AGGREGATE", "CHECK_GRAPH_BREAKS")}


def imported(folder, *paths, **options):
    runs = [write_run(run, folder) for run in read_files(list(paths), options)[0]]
    return benchgrid.load(folder), runs


def expected(report):
    lines = [
        line
        for line in (DATA / f"v100.inference.{report}.test").read_text().splitlines()
        if "ARGS" not in line
    ]
    return list(csv.reader(lines))


@needs_data
def test_pytorch_xlas_own_figures_are_reproduced(project):
    (other := project.folder / "other.csv").write_text(
        "dev,name,batch_size,speedup,abs_latency\ncpu,a,1,2,3\n"
    )
    assert project.benchgrid("import", DATA / "v100.jsonl", other, "--to", "in").returncode == 0
    trends, lines = (read_csv(project.folder / "in" / f"{name}.csv") for name in ("trends", "model_trends"))
    ours = {(row["time"][:19], row["backend"]): row for row in trends if row["mode"] == "eval"}
    checked = 0
    for report in ("speedup", "histogram"):
        header, *rows = expected(report)
        for time, column, value in (
            (row[0], *pair) for row in rows for pair in zip(header[1:], row[1:], strict=True)
        ):
            if column != "StdDev":
                title, figure = (
                    column.split() if report == "histogram" else (column[8:].split("/")[0], "geomean")
                )
                found = ours[time[:19].replace(" ", "T"), TITLES[title]][figure]
                assert float(found) == pytest.approx(float(value), abs=1e-7)
                checked += 1
    latest = {(row["backend"], row["model"]): float(row["speedup"]) for row in lines if row["mode"] == "eval"}
    for row in expected("latest")[1:]:
        for backend, value, model in zip(TITLES.values(), row[1::3], row[3::3], strict=True):
            if value:
                assert latest[backend, model] == pytest.approx(float(value), abs=1e-7)
                checked += 1
    assert checked == 21
    frame = benchgrid.load(project.folder / "in")
    failed = frame[frame.status != "ok"]
    assert (len(frame), len(failed), failed.step_ms.count()) == (18, 2, 0)
    assert set(frame[frame.status == "ok"].proven) == {"false"}


@needs_data
def test_every_file_of_the_data_is_read_or_refused_with_a_cause(tmp_path):
    rows = {}
    for path in DATA.iterdir():
        try:
            rows[path.name] = len(imported(tmp_path / path.name, path)[0])
        except UsageError as refusal:
            assert str(refusal).startswith(f"{path}: it ")
    assert rows == {
        "v100.jsonl": 17,
        "perf_inductor_torchbench.csv": 54,
        "expected_inductor_torchbench_inference.csv": 94,
        "expected_xpu_torchbench_training.csv": 5 * 104,
    }


def test_a_row_of_zeros_is_a_failure_and_both_passes_make_one_run(tmp_path):
    stem = tmp_path / "inductor_timm_models_amp_training_cuda"
    timing, checking = Path(f"{stem}_performance.csv"), Path(f"{stem}_accuracy.csv")
    timing.write_text(
        "dev,name,batch_size,speedup,abs_latency\ncuda,a,64,9,9\ncuda,a,64,1.5,20\ncuda,b,0,0,0\ncuda,c,0,0,0\n"
        "cuda,c,8,3,1\n"
    )
    checking.write_text(
        "dev,name,batch_size,accuracy,graph_breaks\ncuda,a,8,pass,2\ncuda,c,8,fail_accuracy,0\n"
    )
    frame = imported(tmp_path / "in", timing, checking)[0].set_index("model")
    columns = ["suite", "mode", "precision", "batch_size", "accuracy", "speedup", "step_ms", "graph_breaks"]
    assert list(frame.loc["a", columns]) == ["timm", "train", "amp", 64, "pass", 1.5, 20, 2]
    assert (frame.status["b"], frame.accuracy["c"]) == ("error", "fail")
    assert frame.loc[["b", "c"], ["speedup", "step_ms"]].isna().all(axis=None)


@given(
    st.text('abc,;\n#"{}[]:01 ', max_size=60), st.sampled_from(["", "name,accuracy\n", "name,speedup\n", "{"])
)
def test_any_text_is_read_or_refused_by_name(tmp_path_factory, text, head):
    path = tmp_path_factory.mktemp("any") / "file"
    path.write_text(head + text)
    try:
        assert all(run.cells for run in read_files([path], {})[0])
    except UsageError as refusal:
        assert str(refusal).startswith(str(path))


def test_an_expected_accuracy_csv_is_a_baseline(project):
    path = project.folder / "inductor_torchbench_inference.csv"
    path.write_text("name,accuracy,graph_breaks\n\n\nlinear,pass,1\n\n\nraises,fail_to_run,0\n")

    def fails(breaks):
        def outcome(cell):
            return (
                {"status": "error"}
                if (cell.model, cell.backend) == ("raises", "inductor")
                else {"breaks": breaks}
            )

        run = project.suite("linear", "raises", "other_linear").made_up_run(
            outcome, backends="eager,inductor"
        )
        return [each.result.cell.label for each in stages.judge_run(run, locate.at(path)).cells if each.fails]

    assert (fails([1]), fails([1, 2])) == ([], ["linear eval inductor fp32 b4"])
    run = project.made_up_run(modes="train", backends="inductor")
    with pytest.raises(UsageError, match="is about inductor eval, and no cell is"):
        stages.judge_run(run, locate.at(path))
    with pytest.raises(UsageError, match="PyTorch's format"):
        locate.to_write(settings_with(baseline=str(path)))


@pytest.fixture
def exported(project):
    def outcome(cell):
        if (cell.model, cell.backend) == ("raises", "inductor"):
            return {"status": "oom", "reason": "out of memory"}
        return {"ms": {"eager": 12, "inductor": 6, "openxla": 4}[cell.backend], "breaks": [1, 2]}

    run = project.suite("linear", "raises").made_up_run(
        outcome, backends="eager,inductor,openxla", speedup_over="inductor"
    )
    export(collect(run), ["xla", "pytorch", "database"], project.folder / "out", "NVIDIA A100-SXM4-40GB")
    return project.folder / "out"


@pytest.mark.parametrize("files", ["*.jsonl", "inductor*.csv"])
def test_an_export_comes_back_with_its_figures_and_its_failures(exported, files):
    frame = (
        imported(exported / "in", *exported.glob(files))[0].set_index(["backend", "model"]).loc["inductor"]
    )
    assert list(frame.loc["linear", ["precision", "accuracy"]]) == ["fp32", "pass"]
    assert list(frame.loc["linear", ["step_ms", "compile_s"]]) == pytest.approx([6, 2])
    assert frame.status["raises"] == "oom"


def test_an_export_has_every_key_that_xlas_result_analyzer_reads(exported):
    first = json.loads((exported / "results_fp32.jsonl").read_text().splitlines()[0])
    keys = {
        "accelerator",
        "accelerator_model",
        "xla",
        "xla_flags",
        "dynamo",
        "torch_xla2",
        "test",
        "batch_size",
    }
    assert keys <= set(first["experiment"])


def test_an_exported_speed_up_is_over_eager(exported):
    assert [row["speedup"] for row in read_csv(next(exported.glob("inductor*performance.csv")))] == ["2", "0"]


def test_two_files_that_give_one_cell_are_refused_and_sizes_stay_apart(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("name,batch_size,speedup,abs_latency\nm,32,2,5\nm,64,0,0\n")
    assert list(imported(tmp_path / "in", tmp_path / "a.csv")[0].status) == ["ok", "error"]
    with pytest.raises(UsageError, match="both give m on inductor"):
        read_files(sorted(tmp_path.glob("*.csv")), {})


def test_the_database_gets_no_figure_that_was_not_measured(exported):
    entries = json.loads((exported / "benchmark_database.json").read_text())
    names = {
        (each["model"]["name"], each["metric"]["name"])
        for each in entries
        if each["model"]["backend"] == "inductor"
    }
    assert ("linear", "speedup") in names
    assert {metric for model, metric in names if model == "raises"} == {"accuracy"}


@pytest.mark.skipif(
    not all(PEERS.values()),
    reason="BENCHGRID_XLA_AGGREGATE and BENCHGRID_CHECK_GRAPH_BREAKS name no scripts of the peers",
)
def test_the_peers_own_scripts_accept_an_export(exported):
    def run(script, *arguments):
        return subprocess.run([sys.executable, PEERS[script], *arguments], capture_output=True, text=True)

    done = run("XLA_AGGREGATE", "--accelerator=a100", exported / "results_fp32.jsonl")
    assert float(done.stdout.splitlines()[1].split(",")[3]) == pytest.approx(1.5)
    (folder := exported / "analysed").mkdir()
    shutil.copy(exported / "results_fp32.jsonl", folder)
    analyzer = Path(PEERS["XLA_AGGREGATE"]).with_name("result_analyzer.py")
    options = [f"--output-dirname={folder}", f"--database={folder / 'database.csv'}"]
    subprocess.run([sys.executable, analyzer, *options], check=True)
    rows = {(row["model_name"], row["dynamo"]): row for row in read_csv(folder / "metric_report.csv")}
    assert float(rows["linear", "openxla"]["median_total_time"]) == pytest.approx(0.004)
    assert rows["raises", "inductor"]["error_message"] == "out of memory"
    actual, wanted = next(exported.glob("inductor*accuracy.csv")), exported / "expected.csv"
    for breaks, status in ((2, 0), (1, 1)):
        wanted.write_text(f"name,accuracy,graph_breaks\nlinear,pass,{breaks}\nraises,OOM,0\n")
        assert run("CHECK_GRAPH_BREAKS", "--actual", actual, "--expected", wanted).returncode == status
