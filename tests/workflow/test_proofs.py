"""Planted faults are caught on every backend where they can happen, and sound models pass."""

import pytest

from projects import HAS_XLA, HERE, needs_xla

BACKENDS = ["eager", "inductor", *["lazy", "openxla"] * HAS_XLA]
COMPILED = BACKENDS[1:]
IN_CELLS = [{"when": {"backend": BACKENDS}, "env": {"FAULT": "1"}}]


def sweep(project, models, **config):
    done = project.suite(*models).snakemake(**{"backends": BACKENDS, "variables": IN_CELLS, **config})
    return done, project.results("model", "backend")


@pytest.fixture(scope="module")
def sound(shared_project):
    config = {"modes": "train", "precisions": "amp", "variants": "base,mended_dropout", "measure": "accuracy"}
    config["skip"] = [{"backend": "openxla", "variant": "base", "reason": "its dropout is wrong"}]
    done = shared_project.suite("varied").snakemake(backends=BACKENDS, **config)
    rows = shared_project.results("model", "backend", "status")
    return shared_project, done, {key[:2]: row for key, row in rows.items() if key[2] != "skipped"}


@pytest.mark.xdist_group("sound")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_sound_model_with_dropout_ties_and_nested_outputs_is_proven(sound, backend):
    project, done, rows = sound
    row = rows["varied", backend]
    assert done.returncode == 0
    assert (row["status"], row["accuracy"], row["dtype_seen"], row["reference"]) == (
        "ok",
        "pass",
        "bf16",
        "fp64",
    )
    assert 0 < float(row["error"]) < 0.1
    record = project.record(row)
    assert record["checksum"] == project.record(rows["varied", "eager"])["checksum"]
    assert {proof["holds"] for proof in record["proofs"].values()} == {True}
    assert not [note for note in record["notes"] if "lacks" in note]
    if backend != "eager":
        assert record["proofs"]["backend"]["seen"].endswith(("graph ran", "graphs ran"))
    assert ("torch_xla" in record["versions"]) == (backend in ("lazy", "openxla"))


@pytest.mark.slow
def test_every_backend_is_timed_on_the_code_that_was_checked(project):
    done, rows = sweep(project, ["linear"], variables=[], modes="train", threads=1)
    assert done.returncode == 0
    for (_, backend), row in rows.items():
        record = project.record(row)
        assert (row["proven"], row["compile_s"] == "") == ("true", backend == "eager")
        assert "had the checked one's graphs" in record["proofs"]["timed_code"]["seen"]
        assert bool(record["code"]["lowered"]) == (backend != "eager")


@pytest.mark.slow
@pytest.mark.long
def test_a_model_that_stays_fp32_under_bf16_is_invalid(project):
    done, rows = sweep(project, ["stays_fp32"], precisions="bf16")
    assert done.returncode == 1
    for row in rows.values():
        assert (row["status"], row["dtype_seen"], row["step_ms"], row["speedup"]) == (
            "invalid",
            "fp32",
            "",
            "",
        )
        assert "fp32 (100%), not mainly in bf16" in row["reason"]
    before = project.launches()
    assert sweep(project, ["stays_fp32"], precisions="bf16")[0].returncode == 1
    assert project.models_launched_since(before) == []


@pytest.mark.slow
def test_a_model_without_matmuls_is_judged_by_what_inductors_kernels_read_and_write(project):
    _, rows = sweep(project, ["no_matmul"], backends="inductor", precisions="bf16", measure="counts")
    assert [(row["status"], row["dtype_seen"]) for row in rows.values()] == [("ok", "bf16")]


@needs_xla
def test_xla_storing_fp32_as_bf16_is_seen_in_the_hlo(project):
    variables = [{"env": {"XLA_USE_BF16": 1}}]
    done, rows = sweep(project, ["linear"], backends="lazy", variables=variables, measure="counts")
    assert "XLA_USE_BF16 is deprecated" in done.stdout
    assert (rows["linear", "lazy"]["status"], rows["linear", "lazy"]["dtype_seen"]) == ("invalid", "bf16")


@pytest.mark.slow
@pytest.mark.long
def test_a_disabled_compiler_is_invalid(project):
    variables = [
        {"env": {"TORCHDYNAMO_DISABLE": 1}},
        {"when": {"backend": "lazy"}, "env": {"XLA_USE_EAGER_DEBUG_MODE": 1}},
    ]
    _, rows = sweep(project, ["linear"], backends=COMPILED, variables=variables, measure="counts")
    for (_, backend), row in rows.items():
        assert row["status"] == "invalid"
        assert ("each operator alone" if backend == "lazy" else "the compiler is disabled") in row["reason"]


def test_a_suppressed_compiler_error_is_invalid(project):
    (project.folder / "broken.py").write_text(
        "def compile(graph, inputs):\n    raise ValueError('no kernel')\n"
    )
    _, rows = sweep(
        project,
        ["linear"],
        backends="broken",
        define={"backends": {"broken": {"compiler": "broken.py:compile"}}},
        variables=[{"env": {"TORCHDYNAMO_SUPPRESS_ERRORS": 1}}],
        measure="counts",
    )
    assert rows["linear", "broken"]["status"] == "invalid"
    assert "a compiler error was suppressed" in rows["linear", "broken"]["reason"]
    assert "no kernel" in rows["linear", "broken"]["reason"]


@pytest.mark.slow
@pytest.mark.long
def test_a_model_that_never_stops_compiling_is_invalid(project):
    _, rows = sweep(
        project, ["never_stops_compiling"], backends=["aot_eager", *COMPILED[1:]], measure="counts"
    )
    for (_, backend), row in rows.items():
        assert row["status"] == "invalid"
        assert ("never stops compiling" if backend == "lazy" else "hit the recompile limit") in row["reason"]
        assert "None" not in row["reason"]
        assert int(row["recompiles"]) >= 8


@needs_xla
@pytest.mark.slow
@pytest.mark.long
def test_a_compile_inside_the_timed_steps_is_invalid(project):
    _, rows = sweep(project, ["compiles_late"], backends="lazy", steps=200)
    assert "compiled again during the timed steps" in rows["compiles_late", "lazy"]["reason"]
    assert rows["compiles_late", "lazy"]["step_ms"] == ""


@needs_xla
def test_xla_on_its_cpu_device_is_not_a_tpu(project):
    # Only the chip is faked: torch_xla is told to open its CPU device, and so looks for no TPU.
    from unittest import mock

    from benchgrid.launch import cell, hardware

    config = {"device": "tpu", "backends": "lazy", "measure": "counts", **HERE}
    run = project.suite("linear").planning(variables=[{"env": {"PJRT_DEVICE": "CPU"}}], **config).run
    with mock.patch.dict(hardware.DEVICES, tpu=hardware.DEVICES["cpu"]):
        record = cell.measure_cell(run.slots(run.plan.cells[0].spec)[0], run.plan.settings)
    assert (record.status, record.reason) == ("invalid", "it ran on cpu, not on tpu")
