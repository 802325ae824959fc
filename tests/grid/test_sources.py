"""Planning with the built-in suites, a checkout, and PyTorch's own files."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.baselines.locate import Location, default_path
from benchgrid.core.errors import UsageError
from benchgrid.grid.pytorch_files import read_list
from benchgrid.grid.suite import load_suite
from benchgrid.pipeline import stages
from checkouts import make_checkout
from projects import DATA, ROOT, needs_data


def by_model(plan):
    return {each.cell.model: each for each in plan.cells}


def test_the_built_in_suites_are_whole():
    suites = {path.stem: load_suite(path).models for path in (ROOT / "suites").glob("*.yaml")}
    libraries = Counter((bool(each.torchvision), bool(each.timm)) for each in suites["torchbench"].values())
    assert [libraries[key] for key in ((True, False), (False, True))] == [12, 7]
    assert len(suites["torchbench"]) >= 38
    assert len({each.transformers for each in suites["huggingface"].values()}) >= 25
    assert len(suites["timm"]) >= 18
    for models in suites.values():
        assert all({"small", "medium", "large", "huge"} & set(each.tags) for each in models.values())
        assert sum("quick" in each.tags for each in models.values()) == 3


def test_a_model_too_large_for_the_device_is_skipped_with_that_reason(project):
    config = {"suite": "torchbench", "models": "resnet18,hf_GPT2_large", "device_memory_mb": 8000}
    plan = project.plan(modes="eval,train", **config)
    skipped = {(each.cell.model, each.cell.mode): each.reason for each in plan.cells if not each.spec}
    assert skipped == {("hf_GPT2_large", "train"): "it needs about 9 GB, and the device has 8 GB"}
    assert not all(each.spec for each in project.plan(modes="train", no_skip=True, **config).cells)


def test_a_checkout_is_planned_from_its_files_alone(project):
    checkout = make_checkout(project.folder / "tb")
    (project.folder / "tb" / "torchbenchmark" / "__init__.py").write_text("raise SystemExit")
    config = {"suite": "torchbench", "torchbench_dir": checkout, "precisions": "default"}
    on_cpu, on_cuda = (by_model(project.plan(device=device, **config)) for device in ("cpu", "cuda"))
    assert (on_cpu["trains"].cell.batch_size, on_cuda["trains"].cell.batch_size) == (3, 4)
    assert (on_cpu["trains"].spec.precision, on_cuda["trains"].spec.precision) == ("native", "fp16")
    assert (bool(on_cpu["cuda_only"].spec), bool(on_cuda["cuda_only"].spec)) == (False, True)
    assert [name for name, each in by_model(project.plan(modes="train", **config)).items() if each.spec] == [
        "trains"
    ]
    with pytest.raises(UsageError, match=r"torchbench_dir: .* has no torchbenchmark/models"):
        project.plan(suite="torchbench", torchbench_dir=str(project.folder))


def test_a_checkouts_model_is_not_judged_by_the_built_in_one(project):
    checkout = project.folder / "tb"
    make_checkout(checkout)
    (checkout / "torchbenchmark/models/fixed").rename(checkout / "torchbenchmark/models/resnet18")
    config = {"suite": "torchbench", "models": "resnet18", "backends": "inductor"}
    built_in = project.made_up_run(run="a", **config)
    theirs = project.made_up_run(
        lambda cell: {"breaks": [1]}, run="b", torchbench_dir=str(checkout), **config
    )
    (judged,) = stages.judge_run(theirs, Location(built_in.root)).cells
    assert {each.verdict for each in judged.differences} == {"incomparable"}
    assert "built-in and checkout" in judged.differences[0].why
    assert default_path(theirs.plan.settings) != default_path(built_in.plan.settings)


@needs_data
def test_pytorchs_own_files_are_read_as_they_are(project):
    files = [str(DATA / name) for name in ("huggingface.yaml", "huggingface_models_list.txt")]
    planning = project.planning(suite="huggingface", pytorch_files=files, modes="train", device="cuda")
    cells = by_model(planning.run.plan)
    assert cells["XGLMForCausalLM"].cell.batch_size == 32 / 4
    assert cells["MT5ForConditionalGeneration"].spec.model["tolerance"] == 2e-2
    assert cells["GPTJForCausalLM"].reason == "huggingface.yaml skips it"
    assert cells["M2M100ForConditionalGeneration"].reason == "huggingface.yaml runs it only in inference"
    assert "google/gemma-2-2b" in planning.notices[0]

    files = str(DATA / "torchbench.yaml")
    cells = by_model(project.plan(suite="torchbench", models="all", pytorch_files=files, modes="train"))
    assert cells["densenet121"].cell.batch_size == 4
    assert cells["mobilenet_v3_large"].flaky
    assert not cells["hf_Bert"].spec


@given(
    st.dictionaries(st.from_regex(r"[A-Za-z][\w./-]{0,9}", fullmatch=True), st.integers(1, 999)), st.data()
)
def test_a_model_list_reads_the_same_however_it_is_separated(tmp_path_factory, sizes, data):
    between, end = (
        data.draw(st.sampled_from([",", ", ", " ", "\t"])),
        data.draw(st.sampled_from(["\n", "\r\n\r\n"])),
    )
    path = tmp_path_factory.mktemp("list") / "list.txt"
    path.write_text("".join(f"{name}{between}{size}{end}" for name, size in sizes.items()), "utf-8-sig")
    assert read_list(path) == sizes


def test_a_grid_past_the_limit_is_refused_before_it_is_expanded(project):
    with pytest.raises(UsageError, match="at most 100,000 processes"):
        project.suite("linear").plan(batch_sizes=list(range(1, 1001)), replicates=101)
