"""Exported runtimes, quantised weights, quality, the warm cache and the advice, in real sweeps."""

import json
import re
import shutil
import sys

import pytest

from benchgrid.core.host import cpu_flags
from projects import ROOT, Project, read_csv

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("shipping")]
ENCODER = {"factory": "shipped.py:encoder", "batch_size": 2}
WEIGHTS = ("int8_weights", "int4_weights")


def with_cases(project, **entries):
    for name in ("shipped.py", "lowering_runtime.py"):
        shutil.copy(ROOT / "tests" / "cases" / name, project.folder)
    return project.suite(entries=entries)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    entry = {**ENCODER, "quality": "cosine", "quality_data": "shipped.py:longer_texts"}
    project = with_cases(Project(tmp_path_factory.mktemp("shipping")), encoder=entry)
    project.config = {
        "backends": "eager,aoti,onnxruntime,openvino",
        "precisions": ["fp32", *WEIGHTS],
        "skip": [
            {"backend": "aoti", "precision": ["fp32", "int8_weights"], "reason": "time"},
            {"backend": "onnxruntime", "precision": "int8_weights", "reason": "time"},
            {"backend": "openvino", "precision": "int4_weights", "reason": "time"},
        ],
        "dump": "artifact",
    }
    project.done = project.snakemake(**project.config, limits={"quality": 0.999}, plots=True)
    project.rows = {
        key: row for key, row in project.results("backend", "precision").items() if row["status"] != "skipped"
    }
    return project


def test_each_runtime_is_right_proven_and_timed_in_turns(swept):
    assert swept.done.returncode == 0
    for (backend, _), row in swept.rows.items():
        assert (row["accuracy"], row["proven"], row["dtype_seen"]) == ("pass", "true", "fp32")
        if backend != "eager":
            assert row["graphs"] == "1", "one file serves all three lengths"
            assert min(float(row[name]) for name in ("compile_s", "artifact_mb", "load_s")) > 0
            assert "had the checked one's graphs" in swept.record(row)["proofs"]["timed_code"]["seen"]


def test_accuracy_is_the_backends_and_quality_the_precisions(swept):
    quality = {key: float(row["quality"]) for key, row in swept.rows.items()}
    assert 0.98 < quality["eager", "int4_weights"] < 0.999 < quality["eager", "int8_weights"] < 1
    assert quality["eager", "fp32"] == 1
    for (backend, precision), row in swept.rows.items():
        assert quality[backend, precision] == pytest.approx(quality["eager", precision], abs=2e-6)
        assert float(row["error_vs_eager"]) < 1e-5
        assert (float(row["error"]) > 1e-3) == (precision in WEIGHTS)


def test_weights_are_proven_to_be_stored_in_their_bits(swept):
    for (backend, precision), row in swept.rows.items():
        if precision in WEIGHTS:
            seen = swept.record(row)["proofs"]["quantised"]["seen"]
            assert seen == f"100% of the 16,384 weights outside embeddings are stored in {precision[3]} bits"
            assert ("MatMulNBits" in row["notes"]) == (backend in ("onnxruntime", "openvino"))


@pytest.mark.parametrize(
    "cell",
    [("eager", "int8_weights"), ("aoti", "int4_weights"), ("onnxruntime", "fp32"), ("openvino", "fp32")],
)
def test_a_folder_loads_from_anywhere_without_benchgrid_at_any_batch_size(swept, cell, tmp_path):
    moved = shutil.copytree((swept.run / swept.rows[cell]["log"]).with_suffix(""), tmp_path / "it's moved")
    script = f"""
import sys
sys.modules["benchgrid"] = sys.modules["shipped"] = None
sys.path.insert(0, {str(moved)!r})
import load
model = load.Model()
print([answer["last_hidden_state"].shape for answer in model([model.example(rows, 7) for rows in (1, 4)])])
"""
    assert "[(1, 7, 64), (4, 7, 64)]" in swept.call([sys.executable, "-c", script]).stdout
    assert "last_hidden_state (2, 5, 64)" in swept.call([sys.executable, moved / "load.py"]).stdout


def test_a_folder_takes_any_number_of_rows_unless_they_depend_on_each_other(project):
    kinds = {
        "two_sizes": {"sizes": [4, 7]},
        "softmax": {"sizes": [4], "mixing": "softmax"},
        "only_on_earlier_rows": {"sizes": [4, 7], "mixing": "cumsum"},
    }
    entry = {"factory": "shipped.py:in_batches", "batch_size": 4}
    with_cases(project, **{name: {**entry, "args": args} for name, args in kinds.items()})
    project.snakemake(backends="onnxruntime", measure="accuracy", dump="artifact")
    for name, row in project.results("model").items():
        folder = (project.run / row["log"]).with_suffix("")
        assert (folder / "load.py").exists(), row["notes"]
        assert json.loads((folder / "settings.json").read_text())["can_batch"] == (name == "two_sizes")
        rows = 1 if name == "two_sizes" else 4
        script = f"import load, numpy; print(load.Model()([numpy.ones(({rows}, 8))])[0]['output_0'].shape)"
        script = f"import sys; sys.path.insert(0, {str(folder)!r}); {script}"
        assert f"({rows}, 4)" in project.call([sys.executable, "-c", script]).stdout


def test_the_advice_keeps_to_the_quality_and_another_limit_measures_nothing(swept):
    (advice,) = read_csv(swept.run / "deploy.csv")
    assert advice["precision"] != "int4_weights" and float(advice["quality"]) >= 0.999
    assert f"  {advice['backend']} {advice['precision']} b2: " in swept.done.stdout
    assert (swept.run / "plots" / "quality_vs_speed.png").exists()
    before, rows = swept.launches(), read_csv(swept.run / "results.csv")
    withheld = {swept.run / row["log"] for row in rows if "kept disturbing" in row["notes"]}  # on a busy host
    done = swept.snakemake(**swept.config, limits={"quality": 1.5})
    assert "nothing can be advised: no accurate cell keeps to quality=1.5." in done.stdout
    assert {log for log, time in swept.launches().items() if time != before[log]} <= withheld


def test_a_runtime_that_silently_lowers_the_precision_is_invalid(project):
    backends = {"lowering": {"runtime": "onnxruntime", "module": "lowering_runtime.py"}}
    if "avx512_bf16" in cpu_flags():
        backends["as_it_ships"] = {"runtime": "openvino", "options": {"INFERENCE_PRECISION_HINT": "bf16"}}
    with_cases(project, encoder=ENCODER).snakemake(
        backends=list(backends), define={"backends": backends}, measure="counts"
    )
    seen = {name: (row["status"], row["dtype_seen"]) for name, row in project.results("backend").items()}
    assert seen == {name: ("invalid", "int8" if name == "lowering" else "bf16") for name in backends}


@pytest.mark.long
def test_a_model_that_cannot_be_exported_names_its_operator_and_gets_a_script(project):
    with_cases(project, net={"factory": "shipped.py:unconvertible"}).snakemake(
        backends="onnxruntime", measure="counts"
    )
    row = project.results()["net"]
    assert row["status"] == "error" and re.search(r"at shipped.py:\d+: .*bessel_j0", row["reason"])
    done = project.benchgrid("explain", project.run, "net")
    assert "bessel_j0 in 1 (shipped.py:" in done.stdout and "To reproduce: python" in done.stdout


def test_with_a_quality_a_costly_transform_is_rated_and_not_failed(project):
    rated = {**ENCODER, "quality": "shipped.py:largest_gap"}
    coarse = {"transform": "shipped.py:coarse", "expect": "fp32", "tolerance": 0.001}
    unrated = {**ENCODER, "quality": "shipped.py:coarse"}  # which raises
    with_cases(project, plain=ENCODER, rated=rated, unrated=unrated).snakemake(
        precisions="int8_weights", define={"precisions": {"int8_weights": coarse}}, measure="accuracy"
    )
    rows = project.results()
    assert [row["accuracy"] for row in rows.values()] == ["fail", "pass", "fail"]
    assert float(rows["rated"]["quality"]) < -0.01
    assert rows["rated"]["quality_measure"] == "shipped.py:largest_gap"


@pytest.mark.long
def test_a_second_process_finds_the_first_ones_graphs(project):
    no_cache = [{"when": {"model": "uncached"}, "env": {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0"}}]
    project.suite("linear", entries={"uncached": {"factory": "models.py:linear"}}).snakemake(
        backends="inductor", variants="warm_cache", measure="counts", variables=no_cache
    )
    rows = project.results()
    assert (rows["linear"]["status"], rows["linear"]["proven"]) == ("ok", "true")
    assert "cache had 1 graph, and 0" in project.record(rows["linear"])["proofs"]["variant"]["seen"]
    assert rows["uncached"]["status"] == "invalid" and "cache had 0 graphs" in rows["uncached"]["reason"]
