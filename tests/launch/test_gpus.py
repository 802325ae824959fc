"""Which GPU a cell gets, and what is seen of it. nvidia-smi, CUDA's driver and NVML are fakes."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchgrid.core import gpus
from benchgrid.core.errors import UsageError
from benchgrid.grid import axes
from benchgrid.grid.memory import device_memory_mb
from benchgrid.launch import conditions
from benchgrid.launch.hardware import NoDeviceError, claim
from projects import wait_for

SMALL, LARGE = (f"GPU-{digit * 8}-{digit * 4}-{digit * 4}-{digit * 4}-{digit * 12}" for digit in "12")
NVIDIA_SMI = f"""#!/bin/sh
[ -n "$BROKEN" ] && echo "Failed to initialize NVML: Driver/library version mismatch" && exit 18
case "$*" in
  *query-gpu=uuid*) echo {SMALL}; echo {LARGE};;
  *memory.total*{SMALL}) echo 4096;;
  *memory.total*) echo 81559;;
  *mig.mode*) echo ${{MIG:-Disabled}};;
esac
"""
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
def fake_host(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)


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


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("BROKEN", "1", "nvidia-smi fails: Failed to initialize NVML: Driver/library version mismatch"),
        ("MIG", "Enabled", "MIG slices are not supported"),
        ("CUDA_VISIBLE_DEVICES", "MIG-1234", "MIG slices are not supported"),
    ],
)
def test_a_gpu_that_cannot_be_used_never_means_the_cpu(project, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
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


def test_throttling_is_seen_though_the_gpu_is_idle_again_at_the_end(project, monkeypatch):
    now, looks = SimpleNamespace(mask=0x1, clock=345, gpu=0), []
    nvml = SimpleNamespace(
        NVMLError=OSError,
        NVML_CLOCK_SM=1,
        NVML_TEMPERATURE_GPU=0,
        nvmlInit=lambda: looks.append(now.mask),
        nvmlDeviceGetHandleByUUID={LARGE: "handle"}.__getitem__,
        nvmlDeviceGetClockInfo=lambda *given: now.clock,
        nvmlDeviceGetMaxClockInfo=lambda *given: 1980,
        nvmlDeviceGetTemperature=lambda *given: 84,
        nvmlDeviceGetUtilizationRates=lambda handle: now,
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda handle: now.mask,
    )
    assert [name for name in vars(nvml) if not hasattr(__import__("pynvml"), name)] == []
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monitor = conditions.LoadMonitor([0], lambda: 0, LARGE)
    now = SimpleNamespace(mask=0x20, clock=900, gpu=100)
    wait_for(lambda: looks.count(0x20) > 1)
    now = SimpleNamespace(mask=0x1, clock=345, gpu=0)
    state = monitor.read()["gpu"]
    assert (state["throttle_mask"], state["clock_mhz"]) == ("0x21", "900")
    said = conditions.advice({"gpu": state}, project.suite("linear").plan().cells[0].spec)
    assert list(said) == ["the GPU was slowed by heat: set lock_clocks=true"]
