"""A TPU's cells, up to the chip. sysfs and TorchTPU are fakes, and libtpu is never imported."""

import os
import shutil
import subprocess
import sys
import tempfile
from unittest import mock

import pytest
import torch

from benchgrid.core import devices
from benchgrid.launch import process
from benchgrid.launch.cell import measure_cell
from benchgrid.launch.environment import own_variables
from benchgrid.launch.hardware import claim
from benchgrid.launch.reference import compute_reference
from benchgrid.timing.disturbance import Disturbance
from projects import HERE, ROOT, needs_xla

DEEP = """
import torch
from torch import nn

def deep(batch_size):
    layers = [each for _ in range(8) for each in (nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU())]
    model = nn.Sequential(*layers, nn.Linear(64, 64))
    return model, torch.randn(batch_size, 64), torch.randint(64, (batch_size,))
"""
ON_THE_FAKE = {"device": "torch_tpu", "backends": "tpu", **HERE}


@pytest.fixture(autouse=True)
def two_chips(tmp_path, monkeypatch):
    for slot, device in enumerate(["0x006f", "0x0042", "0x006f"]):
        (tmp_path / "pci" / str(slot)).mkdir(parents=True)
        (tmp_path / "pci" / str(slot) / "vendor").write_text("0x1ae0\n")
        (tmp_path / "pci" / str(slot) / "device").write_text(f"{device}\n")
    monkeypatch.setattr(devices, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.delenv("TPU_VISIBLE_CHIPS", raising=False)
    # The chips' locks lie there, and a test that runs beside this one has chips of the same names.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def fake_torch_tpu(project, monkeypatch):
    shutil.copy(ROOT / "tests/fake_accelerator.py", project.folder)
    shutil.copy(ROOT / "tests/cases/fake_torch_tpu.py", project.folder / "torch_tpu.py")
    (project.folder / "models.py").write_text(DEEP)
    monkeypatch.setenv("PYTHONPATH", str(project.folder))
    return project.suite(entries={"deep": {"factory": "models.py:deep", "batch_size": 256}})


@needs_xla
def test_a_tpu_vm_gets_the_env_with_libtpu_and_a_cell_one_chip_of_one_host(project, tmp_path):
    assert devices.visible_tpu_chips() == ["0", "1"]
    (planned,) = project.suite("linear").plan(device="tpu", backends="lazy").cells
    assert planned.cell.env == "tpu"
    assert project.plan(device="tpu", backends="lazy", **HERE).cells[0].cell.env == "here"
    variables = own_variables(spec := planned.spec, tmp_path, "1")
    assert (variables["PJRT_DEVICE"], variables["TPU_VISIBLE_CHIPS"]) == ("TPU", "1")
    assert (variables["TPU_HOST_BOUNDS"], variables["TPU_WORKER_HOSTNAMES"]) == ("1,1,1", "localhost")
    assert variables["PJRT_NPROC"] == variables["OMP_NUM_THREADS"]
    spec.auto_env = False
    assert not {"PJRT_DEVICE", "PJRT_NPROC", "OMP_NUM_THREADS"} & set(own_variables(spec, tmp_path, None))


def test_torch_tpu_has_its_own_env_and_backends_and_shares_the_chips(project):
    cells = project.suite("linear").plan(device="torch_tpu", backends="eager,tpu,inductor,lazy").cells
    assert [(each.cell.env, bool(each.spec)) for each in cells] == [
        ("torch_tpu", runs) for runs in (1, 1, 0, 0)
    ]
    assert [each.cell.backend for each in project.plan(device="torch_tpu", backends=None).cells] == [
        "eager",
        "tpu",
    ]
    with claim("tpu") as one, claim("torch_tpu") as other:
        assert (one, other) == ("0", "1")


@pytest.mark.long
def test_a_train_step_with_rounded_products_is_right_at_native(fake_torch_tpu):
    run = fake_torch_tpu.planning(**ON_THE_FAKE, modes="train", precisions="native").run
    (slot,), settings = run.slots(run.plan.cells[0].spec), run.plan.settings
    compute_reference(run.root, slot.spec, slot.spec.reference_precisions, settings)
    record = measure_cell(slot, settings)
    assert (record.status, record.accuracy.reason, record.accuracy.verdict) == ("ok", "", "pass")
    assert record.accuracy.error > 0.01  # which no tolerance alone would let through


@pytest.mark.slow
@pytest.mark.long
def test_on_a_chip_whole_processes_alternate(fake_torch_tpu, monkeypatch):
    # Its locks are its own, so the tests beside it are not stopped for its turns.
    monkeypatch.setattr(Disturbance, "spoils", lambda self, usage: False)
    _, compiled = fake_torch_tpu.measured_here(
        **{**ON_THE_FAKE, "backends": "eager,tpu"}, precisions="native"
    )
    assert (compiled.row["paired"], compiled.row["speedup_low"] < compiled.row["speedup"]) == (False, True)
    assert [each["paired"] for each in fake_torch_tpu.sets()] == [False] * 4
    assert "peak_mem_mb leaves out the compiled program's scratch memory" in compiled.notes


def test_a_chip_that_waits_for_other_hosts_fails_early(fake_torch_tpu, monkeypatch):
    monkeypatch.setattr(process, "LONGEST_OPENING_S", 1)
    run = fake_torch_tpu.planning(**ON_THE_FAKE, measure="counts", variables=[{"env": {"FAKE_SLICE": 1}}]).run
    record = measure_cell(run.slots(run.plan.cells[0].spec)[0], run.plan.settings)
    assert record.status == "error"
    assert record.reason.startswith("no answer in 1 s while opening the TPU; its host may be one of a slice")


@needs_xla
def test_a_transposed_convolution_counts_as_work_whose_precision_cannot_be_raised():
    script = """
import torch
from benchgrid.worker.checks import hlo
from benchgrid.worker.internals import xla
device = xla.load().device()
xla.set_matmul_precision("highest")
image, kernel = torch.ones(1, 2, 4, 4).to(device), torch.ones(2, 2, 3, 3).to(device)
for convolve in (torch.conv2d, torch.conv_transpose2d):
    print(hlo.resolve_rounded(hlo.hlo_work(xla.hlo_of([convolve(image, kernel)]), "tpu"), True))
"""
    variables = {**os.environ, "PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=variables, stdout=subprocess.PIPE, text=True)
    assert done.stdout.split() == ["0.0", "1.0"]


@needs_xla
@pytest.mark.long
def test_under_spmd_a_tpu_is_named_without_asking_the_virtual_device(tmp_path):
    script = f"""
from pathlib import Path
from types import SimpleNamespace
from benchgrid.core import devices
from benchgrid.worker import internals
from benchgrid.worker.devices import Xla
device = Xla(SimpleNamespace(variant=SimpleNamespace(parallel="ddp")))
device.kind, devices.PCI_DEVICES = lambda: "tpu", Path({str(tmp_path / "pci")!r})
print(device.name(), device.peak_memory_mb(), internals.unavailable)
"""
    variables = {**os.environ, "PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1", "CPU_NUM_DEVICES": "2"}
    done = subprocess.run([sys.executable, "-c", script], env=variables, stdout=subprocess.PIPE, text=True)
    assert done.stdout == "TPU v6e None set()\n"


def test_the_reference_does_not_load_torch_tpu_with_torch(project, tmp_path):
    spec = project.suite("linear").plan(device="torch_tpu").cells[0].spec
    for for_reference in (False, True):
        with mock.patch.dict(os.environ, own_variables(spec, tmp_path, None, for_reference)):
            assert torch._is_device_backend_autoload_enabled() != for_reference
