import pytest

from benchgrid.core.errors import UsageError

GPT = {"huggingface": "some/gpt", "new_tokens": 4}


def test_what_a_runtime_cannot_do_is_skipped_with_the_reason(project):
    project.suite("linear", entries={"gpt": GPT})
    plan = project.plan(backends="aoti,onnxruntime", precisions="fp32,bf16", modes="eval,train")
    reasons = {each.cell.label.rpartition(" ")[0]: each.reason for each in plan.cells}
    assert reasons["linear eval aoti bf16"] == reasons["linear eval onnxruntime fp32"] == ""
    assert "no train step" in reasons["linear train aoti fp32"]
    assert "no bf16 kernels" in reasons["linear eval onnxruntime bf16"]
    assert reasons["gpt eval aoti fp32"] == reasons["gpt eval onnxruntime fp32"] == ""


def test_an_env_without_the_package_names_the_extra(project):
    (project.folder / "bare.txt").write_text("torch==2.9.0\n")
    define = {"envs": {"bare": {"requirements": "bare.txt"}}}
    plan = project.suite("linear").plan(
        backends="eager,openvino", precisions="int8_weights", envs="bare", define=define
    )
    assert [each.reason.rpartition(" ")[2] for each in plan.cells] == [
        "benchgrid[torchao]",
        "benchgrid[openvino]",
    ]


def test_a_users_own_definitions_of_the_new_names_stand(project):
    own = {"transform": "models.py:linear", "expect": "fp32", "tolerance": 0.1}
    define = {"precisions": {"int8_weights": own}, "backends": {"aoti": {"compiler": "aot_eager"}}}
    spec = (
        project.suite("linear").plan(backends="aoti", precisions="int8_weights", define=define).cells[0].spec
    )
    assert (spec.backend.runtime, spec.backend.compiler, spec.weight_bits) == (None, "aot_eager", None)


def test_an_entry_sweeps_lengths_and_its_name_selects_them_all(project):
    project.suite("linear", entries={"gpt": {**GPT, "sequence_lengths": [16, 64]}})
    lengths = {
        each.cell.model: each.spec.model["sequence_length"] for each in project.plan(models="gpt").cells
    }
    assert lengths == {"gpt@16": 16, "gpt@64": 64}
    skipping = project.plan(skip=[{"model": "gpt", "reason": "slow"}])
    assert [each.reason for each in skipping.cells] == ["", "slow", "slow"]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"quality": "cosin"}, "Did you mean 'cosine'"),
        ({"quality": "models.py:absent"}, "models.gpt.quality: models.py has no 'absent'"),
        ({"quality_data": "text.txt"}, "say what to measure"),
        ({"text": "absent.txt"}, "models.gpt.text: there is no file"),
        ({"text": "blank.txt"}, "blank.txt: it has no text"),
        ({"huggingface": None, "timm": "resnet18", "text": "blank.txt"}, "needs the tokenizer"),
    ],
)
def test_a_bad_entry_is_refused_before_any_cell(project, keys, problem):
    (project.folder / "blank.txt").write_text(" \n\n")
    with pytest.raises(UsageError, match=problem):
        project.suite(entries={"gpt": {**GPT, **keys}}).plan()
