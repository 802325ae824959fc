"""A backend gets all of the model's work, its shapes and its state, or the cell says what it did not get."""

import json
import shutil
import sys

import pytest

from projects import ROOT, Project

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("whole_model")]
T5 = {
    "transformers": "T5ForConditionalGeneration",
    "args": {"d_model": 32, "d_ff": 64, "d_kv": 8, "num_heads": 2, "num_layers": 1, "vocab_size": 64},
    "sequence_length": 12,
    "new_tokens": 2,
}
BACKENDS = {"t5": "aot_eager", "disabled": "aot_eager", "unrolled": "onnxruntime", "smoothed": "aoti"}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("whole_model"))
    shutil.copy(ROOT / "tests/cases/whole_models.py", project.folder / "models.py")
    backends = sorted(set(BACKENDS.values()))
    skip = [
        {"model": model, "backend": [each for each in backends if each != backend], "reason": "time"}
        for model, backend in BACKENDS.items()
    ]
    project.suite("disabled", "unrolled", "smoothed", entries={"t5": T5})
    project.snakemake(backends=backends, skip=skip, measure="accuracy", dump="fx,artifact")
    rows = project.results("model", "backend")
    project.rows = {model: rows[model, backend] for model, backend in BACKENDS.items()}
    return project


def dumps_of(project, model):
    return (project.run / project.rows[model]["log"]).with_suffix("")


@pytest.mark.parametrize("model", BACKENDS)
def test_each_is_right_and_proven(swept, model):
    row = swept.rows[model]
    assert (row["status"], row["accuracy"], row["proven"]) == ("ok", "pass", "true")
    assert ("partly compiled" in row["notes"]) == (model == "disabled")


def test_decoding_compiles_the_encoder_too(swept):
    graphs = [path.read_text() for path in dumps_of(swept, "t5").glob("fx_captured_*")]
    # Only a decoder has attention over the encoder's output.
    assert {"EncDecAttention" in graph for graph in graphs if "SelfAttention" in graph} == {False, True}


def test_a_cell_says_which_share_its_backend_ran(swept):
    row = swept.rows["disabled"]
    assert "its backend ran 75% of the model's work" in row["notes"]
    assert swept.record(row)["proofs"]["backend"]["seen"].endswith("with 75% of the model's work")


def test_a_size_that_is_baked_in_gets_a_file_for_each_shape(swept):
    folder = dumps_of(swept, "unrolled")
    files = json.loads((folder / "settings.json").read_text())["files"]
    assert [each["sizes"][0][1] for each in files] == [[3, 3], [5, 5]]
    assert (folder / files[1]["path"]).parent.name == "other_shapes_1"
    assert swept.call([sys.executable, folder / "load.py"]).returncode == 0


def test_the_script_of_a_stateful_package_names_its_state(swept):
    assert (
        "keeps state from call to call, in model.0.mean, model.0.total"
        in (dumps_of(swept, "smoothed") / "settings.json").read_text()
    )
