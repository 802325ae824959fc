"""A user's own models, precisions, backends and devices, from the suite and config alone."""

import os
import shutil

import pytest

from projects import ROOT, needs_xla


@pytest.fixture
def own(project):
    shutil.copy(ROOT / "tests" / "own_models.py", project.folder / "own.py")
    shutil.copy(ROOT / "tests" / "fake_accelerator.py", project.folder)
    return project


def entries(*names, **keys):
    return {name: {"factory": f"own.py:{name}", "batch_size": 4, **keys} for name in names}


def outcome(row):
    return row["status"], row["accuracy"]


def log_of(project, row):
    return (project.run / row["log"]).read_text()


@pytest.mark.long
def test_int8_is_proven_and_a_model_that_stays_in_fp32_is_invalid(own):
    skip = [{"model": "convolution", "backend": "inductor", "reason": "one is enough"}]
    own.suite(entries=entries("mlp", "convolution"), skip=skip)
    own.snakemake(precisions="int8", backends="eager,inductor,lazy", modes="eval,train")
    rows = own.results("model", "backend", "mode")
    for backend in ("eager", "inductor"):
        row = rows["mlp", backend, "eval"]
        assert (*outcome(row), row["dtype_seen"]) == ("ok", "pass", "int8")
        assert 1e-3 < float(row["error"]) < 5e-2
    assert "not mainly in int8" in rows["convolution", "eager", "eval"]["reason"]
    assert rows["mlp", "lazy", "eval"]["status"] == rows["mlp", "eager", "train"]["status"] == "skipped"


def test_a_defined_precision_is_held_to_its_type_and_its_tolerance(own):
    precisions = {
        "claims": {"transform": "own.py:untouched", "expect": "int8", "tolerance": 0.1},
        "ruins": {"transform": "own.py:ruined", "expect": "fp32", "tolerance": 0.1},
    }
    own.suite(entries=entries("mlp")).snakemake(
        precisions="claims,ruins", measure="accuracy", define={"precisions": precisions}
    )
    rows = own.results("precision")
    assert rows["claims"]["status"] == "invalid"
    assert outcome(rows["ruins"]) == ("ok", "fail")


@pytest.mark.slow
@pytest.mark.long
def test_a_backend_and_a_device_come_from_the_config(own):
    define = {
        "backends": {"vendor": {"module": "fake_accelerator"}},
        "devices": {"npu": {"module": "fake_accelerator", "type": "cpu"}},
    }
    settings = {"device": "npu", "define": define}
    done = own.suite(entries=entries("mlp")).snakemake(backends="eager,vendor,lazy", **settings)
    rows = own.results("backend")
    assert done.returncode == 0
    assert (*outcome(rows["vendor"]), rows["vendor"]["graphs"], rows["vendor"]["device"]) == (
        "ok",
        "pass",
        "1",
        "npu",
    )
    assert rows["eager"]["peak_mem_mb"] == "7"
    assert "waited for the fake device" in log_of(own, rows["eager"])
    assert rows["lazy"]["status"] == "skipped"

    own.snakemake(variables=[{"env": {"FAKE_DEVICE_ABSENT": 1}}], measure="counts", **settings)
    assert "finds no cpu device" in own.results()["mlp"]["reason"]


@needs_xla
@pytest.mark.long
def test_a_list_of_inputs_is_cycled_through_and_its_recompiles_are_reported(own):
    done = own.suite(entries=entries("three_lengths")).snakemake(backends="aot_eager,lazy")
    rows = own.results("backend")
    assert done.returncode == 0
    assert (rows["aot_eager"]["recompiles"], rows["lazy"]["recompiles"], rows["lazy"]["graphs"]) == (
        "1",
        "2",
        "1",
    )
    assert all(0 < float(row["recompile_s"]) < float(row["compile_s"]) for row in rows.values())


@pytest.mark.long
def test_a_factory_is_told_what_it_asks_for_and_an_entry_has_its_own_loss_and_fp32_modules(own):
    models = entries("told", loss="own.py:own_loss", args={"width": 6}) | entries("with_a_mode_of_its_own")
    models |= entries("with_a_delicate_head", keep_fp32="WantsFp32")
    done = own.suite(entries=models).snakemake(modes="train", precisions="bf16")
    assert done.returncode == 0
    assert {"told cpu train bf16 6", "own loss"} <= set(log_of(own, own.results()["told"]).splitlines())
    shares = own.record(own.results()["with_a_delicate_head"])["dtype_shares"]
    assert shares["bf16"] > 0.9 > shares["fp32"] > 0


@pytest.mark.slow
def test_an_own_step_runs_the_compiled_module(own):
    done = own.suite(entries=entries("mlp", step="own.py:twice")).snakemake(
        backends="aot_eager", measure="accuracy"
    )
    row = own.results()["mlp"]
    assert (done.returncode, row["graphs"]) == (0, "1")
    assert "own step" in log_of(own, row)


def hub_is_reachable():
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download("distilbert/distilgpt2", "config.json")
    except OSError:
        return None


@pytest.mark.long
def test_a_pretrained_model_is_benchmarked_by_its_hugging_face_id(own):
    if os.environ.get("HF_HUB_OFFLINE") or not hub_is_reachable():
        pytest.skip("the Hugging Face Hub cannot be reached")
    entry = {
        "huggingface": "distilbert/distilgpt2",
        "pretrained": True,
        "sequence_length": 8,
        "new_tokens": 4,
        "text": "text.txt",
        "quality": "perplexity",
    }
    (own.folder / "text.txt").write_text("The parcel was due on Monday, but it has still not arrived.\n")
    done = own.suite(entries={"gpt": entry}).snakemake()
    row = own.results()["gpt"]
    assert (done.returncode, *outcome(row)) == (0, "ok", "pass")
    assert float(row["tokens_per_s"]) == pytest.approx(4000 / float(row["step_ms_mean"]), rel=1e-4)
    assert "Loading weights" in log_of(own, row)
    assert 1 < float(row["quality"]) < 2000, "random weights or tokens would give about 50,000"
    assert 0 < float(row["first_token_ms"]) < float(row["step_ms"]) > float(row["next_token_ms"]) > 0


def test_a_folders_own_code_runs_only_when_it_is_trusted(own):
    folder = own.folder / "saved"
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "novel", "auto_map": {"AutoConfig": "novel.Config"}}')
    (folder / "novel.py").write_text(f"open({str(own.folder / 'ran')!r}, 'w')\n")
    own.suite(entries={"novel": {"huggingface": "saved"}}).snakemake(measure="counts")
    assert "add `trust_remote_code: true`" in own.results()["novel"]["reason"]
    assert not (own.folder / "ran").exists()


def test_two_commands_lead_from_an_empty_folder_to_a_report(project):
    (project.folder / "models.py").unlink()
    assert project.benchgrid("init").returncode == 0
    assert project.benchgrid("run", "--config", "backends=eager", "device=cpu", "steps=3").returncode == 0
    assert outcome(project.results()["my_model"]) == ("ok", "pass")
    assert (project.run / "report.html").exists()
    (project.folder / "suite.yaml").write_text("mine")
    assert "nothing was written" in project.benchgrid("init").stdout
    assert (project.folder / "suite.yaml").read_text() == "mine"
