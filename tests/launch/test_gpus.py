"""Which GPU a cell gets, and what is seen of it. CUDA's driver and NVML are fakes."""

import subprocess
import threading

import pynvml
import pytest

import fake_nvml
from benchgrid.core import gpus
from benchgrid.core.errors import UsageError
from benchgrid.grid import axes
from benchgrid.grid.memory import device_memory_mb
from benchgrid.launch import conditions, gpu_monitor
from benchgrid.launch.hardware import NoDeviceError, claim, concurrency_on
from benchgrid.timing.room import serves_one_process
from projects import wait_for

SMALL, LARGE = (f"GPU-{digit * 8}-{digit * 4}-{digit * 4}-{digit * 4}-{digit * 12}" for digit in "12")
# It counts from the fastest, which is the last on the bus.
DRIVER = """
#include <cstdlib>
#include <cstring>
extern "C" int cuInit(int) { return 0; }
extern "C" int cuDeviceGetCount(int *count) { *count = 1; return 0; }
extern "C" int cuDeviceGetUuid(char *uuid, int) {
    memset(uuid, getenv("CUDA_VISIBLE_DEVICES")[0] == '0' ? 0x22 : 0x11, 16);
    return 0;
}
"""


@pytest.fixture(autouse=True)
def fake_gpus(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    return fake_nvml.install(monkeypatch, fake_nvml.gpu(SMALL, total_mb=4096), fake_nvml.gpu(LARGE))


def test_a_number_means_the_gpu_that_cuda_gives_it_and_only_that_ones_memory_counts(tmp_path, monkeypatch):
    compiler = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=DRIVER, text=True, check=True)
    assert device_memory_mb("cuda") == 4096
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with claim("cuda") as unit:
        assert (unit, device_memory_mb("cuda")) == (LARGE, 81559)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ("1,0", [LARGE, SMALL]),
        ("GPU-22", [LARGE]),
        ("0,7,1", [SMALL]),
        ("0,-1", [SMALL]),
        ("", []),
        ("-1", []),
    ],
)
def test_cudas_rules_for_the_visible_devices_are_kept(monkeypatch, chosen, expected):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert gpus.visible_gpus() == expected


def break_the_driver(monkeypatch):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (break_the_driver, "NVIDIA's driver fails: .*version mismatch"),
        (lambda patch: fake_nvml.install(patch, fake_nvml.gpu(SMALL, mig=1)), "MIG slices are not supported"),
        (lambda patch: patch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1234"), "MIG slices are not supported"),
    ],
)
def test_a_gpu_that_cannot_be_used_never_means_the_cpu(project, monkeypatch, spoil, message):
    spoil(monkeypatch)
    with pytest.raises(UsageError, match=message):
        project.suite("linear").plan(device="auto")
    with pytest.raises(NoDeviceError, match=message), claim("cuda"):
        pass
    assert project.plan(device="cpu").cells[0].spec


def test_rocm_is_refused_by_name(project, tmp_path, monkeypatch):
    for module in (gpus, axes):
        monkeypatch.setattr(module, "AMD_DRIVER", tmp_path)
    monkeypatch.setattr(axes.metadata, "version", lambda name: "2.9.0+rocm6.4")
    with pytest.raises(UsageError, match="ROCm is not supported"):
        project.suite("linear").plan(device="auto")


def test_throttling_is_seen_though_the_gpu_is_idle_again_at_the_end(project, monkeypatch, fake_gpus):
    gpu, looks = fake_gpus[1], []
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: looks.append(gpu.mask))
    monitor = conditions.LoadMonitor([0], lambda: 0, LARGE)
    gpu.clock, gpu.utilization, gpu.mask = 900, 100, 0x20
    wait_for(lambda: looks.count(0x20) > 1)
    gpu.mask, gpu.utilization, gpu.clock = 0x1, 0, 345
    state = monitor.read()["gpu"]
    assert (state["throttle_mask"], state["clock_mhz"]) == ("0x21", "900")
    said = conditions.advice({"gpu": state}, project.suite("linear").plan().cells[0].spec)
    assert list(said) == ["the GPU was slowed by heat: set lock_clocks=true"]


def test_our_own_last_work_is_not_taken_for_anothers(monkeypatch, fake_gpus):
    fake_gpus[1].utilization = 80
    with monkeypatch.context() as briefly:
        briefly.setattr(gpu_monitor, "DRAINING_S", 0.05)
        assert gpu_monitor.stay_in_use(f"{SMALL},{LARGE}")
    threading.Timer(0.1, setattr, [fake_gpus[1], "utilization", 0]).start()
    assert not gpu_monitor.stay_in_use(LARGE)


def test_a_gpu_in_exclusive_mode_gets_one_process_at_a_time(project, monkeypatch, fake_gpus):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    plan = project.suite("linear").plan(device="cuda", cells_per_device=3)
    for mode, expected in ((fake_gpus[1].mode, (3, False)), (fake_nvml.EXCLUSIVE, (1, True))):
        fake_gpus[1].mode = mode
        assert (
            concurrency_on("cuda", plan.settings),
            serves_one_process(plan.cells[0].spec, LARGE),
        ) == expected


def test_onnx_runtime_on_cuda_names_the_package_that_it_needs(project):
    (cell,) = project.suite("linear").plan(device="cuda", backends="onnxruntime").cells
    assert cell.reason.endswith("benchgrid[onnxruntime-gpu]")
