import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchgrid.core.errors import UsageError
from benchgrid.grid import envs, source
from projects import cached_probe, real_probe

ALL = "eager,inductor,lazy,openxla"


def holding(**versions):
    """Our env, with other versions. None takes a package away."""

    def probe(python):
        env = cached_probe(python)
        merged = {**env.versions, "torch_xla": "2.9.0", **versions}
        return replace(env, versions={name: version for name, version in merged.items() if version})

    return probe


def fingerprints(plan):
    source.hash_file.cache_clear()
    source.parse.cache_clear()
    return {each.cell: each.spec.fingerprint for each in plan.cells if each.spec}


def touched(before, after):
    return {(cell.model, cell.backend, cell.precision) for cell in after if before.get(cell) != after[cell]}


def test_the_default_grid_is_the_quick_set(project):
    plan = project.plan(suite="torchbench", backends=None, precisions=None, probe=holding())
    assert len([each for each in plan.cells if each.spec]) == 24
    assert {each.cell.model for each in plan.cells} == {
        "resnet18",
        "hf_DistilBert",
        "timm_vision_transformer",
    }


@pytest.mark.parametrize(
    ("config", "models"),
    [
        ({"models": "RESNET*, text"}, ["resnet18", "hf_DistilBert"]),
        ({"models": "quick", "exclude": "vision"}, ["hf_DistilBert"]),
    ],
)
def test_models_are_chosen_by_name_glob_and_tag(project, config, models):
    chosen = [each.cell.model for each in project.plan(suite="torchbench", **config).cells]
    assert [
        name for name in chosen if name in ("resnet18", "hf_DistilBert", "timm_vision_transformer")
    ] == models


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"backends": "inducter"}, "Did you mean 'inductor'?"),
        ({"variants": "stable_hlo"}, "Did you mean 'stablehlo'?"),
        ({"suite": "torchbnch"}, "Did you mean 'torchbench'?"),
        ({"exclude": "all"}, "this leaves no model"),
        ({"envs": "mine", "define": {"envs": {"mine": {"python": "nowhere/python"}}}}, "is not a Python"),
    ],
)
def test_names_that_name_nothing_are_refused(project, config, message):
    with pytest.raises(UsageError) as refusal:
        project.suite("linear").plan(**config)
    assert message in str(refusal.value)


def test_every_backend_that_torch_compile_knows_is_known():
    import torch

    assert {"aot_eager", "cudagraphs", "openxla"} <= set(torch.compiler.list_backends(())) & set(
        cached_probe(sys.executable).backends
    )
    assert set(torch.compiler.list_backends()) <= set(cached_probe(sys.executable).backends)


@pytest.mark.parametrize(
    ("config", "versions", "planned", "reason"),
    [
        ({"device": "cuda"}, {}, ["eager", "inductor"], "torch_xla 2.9.0 has no CUDA device"),
        ({"device": "tpu"}, {}, ["lazy", "openxla"], "cannot run on a TPU"),
        ({"precisions": "tf32"}, {}, [], "tf32 exists only on cuda"),
        ({}, {"torch_xla": None}, ["eager", "inductor"], "torch_xla"),
        ({"variants": "fullgraph"}, {}, ["inductor", "openxla"], "only to backends of torch.compile"),
        ({"device": "cuda"}, {"torch_xla": "2.7.0"}, ALL.split(","), ""),
    ],
)
def test_impossible_cells_keep_a_row_with_the_reason(project, config, versions, planned, reason):
    cells = (
        project.suite("linear").plan(backends=ALL, no_skip=True, probe=holding(**versions), **config).cells
    )
    assert len(cells) == 4
    assert [each.cell.backend for each in cells if each.spec] == planned
    assert all(reason in each.reason for each in cells if not each.spec)


def test_a_platform_without_an_xla_wheel_says_so(project, monkeypatch):
    monkeypatch.setattr(envs.platform, "machine", lambda: "aarch64")
    (cell,) = project.suite("linear").plan(backends="lazy", probe=holding(torch_xla=None)).cells
    assert "has no wheel" in cell.reason


def test_rules_skip_until_told_not_to(project):
    project.suite("linear", "varied", skip=[{"model": "lin*", "precision": "BFloat16", "reason": "slow"}])
    reasons = [each.reason for each in project.plan(precisions="fp32,bf16").cells]
    assert reasons == ["", "slow", "", ""]
    assert all(each.spec for each in project.plan(precisions="fp32,bf16", no_skip="true").cells)


@settings(max_examples=15)
@given(st.integers(1, 7), st.integers(1, 5))
def test_shards_deal_the_models_in_turn_and_cover_the_grid_once(project, models, shards):
    project.suite(entries={f"m{index}": "models.py:linear" for index in range(models)})
    dealt = [
        [each.cell for each in project.plan(shard=f"{k + 1}/{shards}", modes="eval,train").cells]
        for k in range(shards)
    ]
    assert sorted(cell for cells in dealt for cell in cells) == sorted(
        each.cell for each in project.plan(modes="eval,train").cells
    )
    assert all(int(cell.model[1:]) % shards == k for k, cells in enumerate(dealt) for cell in cells)


def test_a_change_touches_exactly_its_cells(project):
    (project.folder / "net.py").write_text("from layers import block\ndef net(n): pass\n")
    (project.folder / "layers.py").write_text("block = 1\n")
    project.suite(entries={"net": "net.py:net", "vit": {"timm": "vit_small_patch16_224"}})

    def changed(probe=holding(), **config):  # noqa: B008
        return touched(
            before,
            fingerprints(project.plan(backends="eager,lazy", precisions="fp32,bf16", probe=probe, **config)),
        )

    before = {}
    everything = changed()
    before = fingerprints(project.plan(backends="eager,lazy", precisions="fp32,bf16", probe=holding()))
    assert len(everything) == 8
    assert changed(gate="graphs", timeout=5, baseline="none", speedup_over="lazy", run="other") == set()
    assert changed(holding(ruff="99")) == set()
    assert changed(holding(torch="9")) == changed(seed=1) == changed(threads=1) == everything
    assert changed(holding(torch_xla="2.8")) == {cell for cell in everything if "lazy" in cell}
    assert changed(holding(timm="9")) == {cell for cell in everything if "vit" in cell}
    rule = {"when": {"precision": "bf16"}, "env": {"A": 1}}
    assert changed(variables=[rule]) == {cell for cell in everything if "bf16" in cell}
    (project.folder / "layers.py").write_text("block = 2\n")
    assert changed() == {cell for cell in everything if "net" in cell}


def test_a_source_build_changes_with_its_edits_and_its_libraries(project, monkeypatch):
    tree = project.folder / "pytorch"
    (tree / "torch" / "lib").mkdir(parents=True)
    (tree / "torch" / "__init__.py").write_text("raise SystemExit('imported')\n")
    project.call(
        "cd pytorch && git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm one"
    )
    monkeypatch.setenv("PYTHONPATH", str(tree))
    seen = [real_probe(sys.executable).versions["torch"]]
    for name in ("__init__.py", "lib/libtorch.so"):
        (tree / "torch" / name).write_text("changed")
        seen.append(real_probe(sys.executable).versions["torch"])
    assert len(set(seen)) == 3
