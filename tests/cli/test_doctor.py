import pytest

import fake_nvml
from benchgrid.cli import doctor_checks, doctor_host, doctor_prove
from benchgrid.cli.doctor_host import FIX, NOTE, OK
from benchgrid.core import gpus
from benchgrid.core.errors import UsageError
from benchgrid.grid.envs import newest_tested_torch

SOUND = {
    "status": "ok",
    "accuracy": "pass",
    "reason": "",
    "proven": "true",
    "dtype_seen": "fp32",
    "notes": "",
}
TIMED = {
    **SOUND,
    "backend": "slow",
    "device": "cpu",
    "step_ms": "20",
    "speedup": "0.1",
    "speedup_high": "0.2",
}


def said(findings):
    return " ".join(each.text for each in findings)


def test_a_torch_that_is_newer_than_any_tested_is_named():
    assert "is newer than" in said(doctor_host.check_versions({"torch": "2.100.0+cu140"}))
    assert "is newer than" not in said(doctor_host.check_versions({"torch": newest_tested_torch()}))


def test_a_torchao_that_is_too_new_for_its_torch_is_named():
    for torch, is_named in (("2.9.0", True), ("2.16.0", False)):
        findings = doctor_host.check_versions({"torch": torch, "torchao": "0.18.0"})
        assert ("install torchao 0.14.1" in said(findings)) == is_named


def test_a_gpu_without_a_toolkit_or_in_exclusive_mode_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    (gpu,) = fake_nvml.install(monkeypatch, fake_nvml.gpu("GPU-a"))
    assert "aoti needs a CUDA toolkit" in said(doctor_host.check_devices({}))
    (tmp_path / "include").mkdir()
    (tmp_path / "include" / "cuda.h").touch()
    gpu.mode = fake_nvml.EXCLUSIVE
    text = said(doctor_host.check_devices({}))
    assert (gpus.cuda_toolkit(), "toolkit" in text, "one process at a time" in text) == (
        tmp_path,
        False,
        True,
    )


@pytest.mark.parametrize(
    ("judge", "row", "level"),
    [
        (doctor_checks.passes, SOUND, OK),
        (doctor_checks.passes, {**SOUND, "proven": "false"}, NOTE),
        (doctor_checks.passes, {**SOUND, "accuracy": "fail"}, FIX),
        (doctor_checks.is_caught, SOUND, FIX),
        (doctor_checks.is_caught, {**SOUND, "status": "error"}, FIX),
        (doctor_checks.is_caught, {**SOUND, "accuracy": "fail"}, OK),
        (doctor_checks.is_timed, TIMED, OK),
        (doctor_checks.is_timed, {**TIMED, "speedup_high": "1.1"}, FIX),
        (doctor_checks.is_timed, {**TIMED, "speedup": ""}, FIX),
        (doctor_checks.is_timed, {**TIMED, "speedup": "", "backend": "eager"}, NOTE),
        (doctor_checks.ends_as_planted, {**SOUND, "model": "killed", "status": "error"}, FIX),
    ],
)
def test_the_self_test_can_fail(judge, row, level):
    assert judge(row).level == level


@pytest.mark.parametrize("device", ["cpu", "cuda", "tpu", "torch_tpu"])
def test_each_sweep_of_the_self_test_has_cells_on_each_device(project, device):
    doctor_prove.SelfTest(device, project.folder)
    for check in doctor_checks.checks_for(device, units=4):
        config = {**doctor_prove.FOR_ALL, **check.config, "device": device, "device_memory_mb": 10_000}
        cells = project.plan(**config).cells
        skipped = {each.cell.backend for each in cells if not each.spec}
        assert cells and skipped <= ({"onnxruntime", "openvino"} if device == "cuda" else set()), check.name


def test_a_self_test_that_runs_out_of_time_says_so_in_its_file(project, monkeypatch):
    monkeypatch.setattr(doctor_prove, "examine", lambda device: [])
    monkeypatch.setattr(doctor_prove, "ALL_S", 0.1)
    assert {each.level for each in doctor_prove.prove("cpu", project.folder / "proof.txt")} == {FIX}
    assert "runtimes: not run, since time had run out" in (project.folder / "proof.txt").read_text()
    with pytest.raises(UsageError, match="--output"):
        next(doctor_prove.prove("cpu", project.folder / "absent" / "proof.txt"))


@pytest.mark.long
def test_the_self_test_catches_its_planted_faults(tmp_path):
    check = next(doctor_checks.checks_for("cpu", 1))
    findings = doctor_prove.SelfTest("cpu", tmp_path).findings_of(check, 300)
    assert [(each.level, "was caught" in each.text) for each in findings] == [(OK, True)] * 3
