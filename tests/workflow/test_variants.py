"""Variants show that they took effect, and profiles and dumps leave their files."""

import json

import pytest
import torch

from projects import HAS_XLA, needs_xla


def evidence(project, row):
    return project.record(row)["proofs"]["variant"]["seen"]


@needs_xla
@pytest.mark.slow
def test_xla_variants_take_effect(project):
    variants = "stablehlo,no_special_scalars,no_functionalization"
    done = project.suite("linear").snakemake(backends="eager,lazy", variants=variants, measure="counts")
    rows = project.results("backend", "variant")
    assert done.returncode == 0
    assert rows["eager", "stablehlo"]["reason"] == "stablehlo applies only to XLA backends"
    assert "StableHloCompile fired" in evidence(project, rows["lazy", "stablehlo"])
    assert "as a parameter" in evidence(project, rows["lazy", "no_special_scalars"])
    assert "not functionalized" in evidence(project, rows["lazy", "no_functionalization"])


@needs_xla
@pytest.mark.slow
def test_xla_variants_without_their_variables_are_invalid(project):
    names = ("XLA_NO_SPECIAL_SCALARS", "XLA_DISABLE_FUNCTIONALIZATION")
    undo = f"import os\nfor name in {names}: os.environ.pop(name, None)\n"
    (project.folder / "sitecustomize.py").write_text(undo)
    command = project.suite("linear").command(
        backends="lazy", variants="no_special_scalars,no_functionalization", measure="counts"
    )
    project.call(command, PYTHONPATH=str(project.folder))
    assert [row["status"] for row in project.results("variant").values()] == ["invalid", "invalid"]


@pytest.mark.slow
@pytest.mark.long
def test_torch_variants_take_effect(project):
    skip = [
        {"backend": "inductor", "variant": ["fullgraph", "channels_last", "mine"], "reason": "time"},
        {"model": "branches", "variant": ["dynamic", "max_autotune", "freezing", "mine"], "reason": "time"},
    ]
    project.suite("varied", "branches").snakemake(
        backends="inductor,aot_eager",
        variants="dynamic,fullgraph,max_autotune,freezing,channels_last,mine",
        define={"variants": {"mine": {"env": {"ANY": 1}, "counter": "stats.never"}}},
        skip=[*skip, {"backend": "aot_eager", "variant": "dynamic", "reason": "time"}],
        measure="counts",
    )
    rows = project.results("model", "backend", "variant")
    for key, status, seen in [
        (("varied", "inductor", "dynamic"), "ok", "batch size 5 caused no recompile"),
        (("varied", "inductor", "max_autotune"), "ok", "autotuning on"),
        (("varied", "inductor", "freezing"), "ok", "holds the weights as constants"),
        (("varied", "aot_eager", "fullgraph"), "ok", "0 graph breaks"),
        (("varied", "aot_eager", "channels_last"), "ok", "2 of 2"),
        (("varied", "aot_eager", "mine"), "invalid", "stats.never fired 0 times"),
        (("branches", "aot_eager", "channels_last"), "invalid", "0 of 0"),
    ]:
        assert rows[key]["status"] == status
        assert seen in evidence(project, rows[key])
    assert rows["branches", "aot_eager", "fullgraph"]["status"] == "error"


@pytest.mark.long
def test_a_slow_cell_says_why_and_can_be_looked_at(project):
    backends = ["inductor", *["lazy", "openxla"] * HAS_XLA]
    skip = [{"model": "falls_back", "backend": ["inductor", "openxla"], "reason": "time"}]
    done = project.suite("branches", "falls_back").snakemake(
        backends=backends, skip=skip, profile=True, dump="all", measure="counts"
    )
    rows = project.results("model", "backend")
    assert done.returncode == 0
    lines = (project.folder / "models.py").read_text().splitlines()
    dumps = {"inductor": ["fx_captured_1.py", "inductor_0.py"], "lazy": ["hlo_0.txt", "stablehlo_0.mlir"]}
    for backend in backends:
        row = rows["branches", backend]
        record, folder = project.record(row), (project.run / row["log"]).with_suffix("")
        assert (row["graphs"], row["graph_breaks"]) == ("2" if backend == "lazy" else "3", "1")
        assert len(row["graph_hash"]) == 16
        if backend != "lazy":
            assert "the planted break" in lines[record["graph_breaks"][0]["line"] - 1]
        assert 0 < float(row["cpu_per_step_s"]) < float(row["cpu_total_s"])
        assert record["profile"]["top_operators"]
        assert json.loads((folder / "trace.json").read_text())["traceEvents"]
        assert torch.load(folder / "outputs.pt")["output"].shape == (4, 16)
        for name in dumps.get(backend, dumps["lazy"]):
            assert (folder / name).stat().st_size > 50
        if backend != "inductor":
            assert float(row["device_per_step_s"]) > 0
            assert float(row["transfers_per_step"]) >= 1
            assert "CompileTime" in (folder / "xla_metrics.txt").read_text()
            assert list(folder.glob("xla_trace/**/*.xplane.pb"))
    if HAS_XLA:
        assert project.record(rows["falls_back", "lazy"])["fallbacks"] == {"aten::histc": 1}
