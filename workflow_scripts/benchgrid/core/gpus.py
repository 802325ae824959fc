"""Finds the NVIDIA GPUs that a cell may use, names each by its UUID, and reads its state through NVML."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from benchgrid.core.errors import UsageError
from benchgrid.core.text import one_line

AMD_DRIVER, USUAL_TOOLKIT = Path("/dev/kfd"), Path("/usr/local/cuda")
OR_THE_CPU = "To measure the CPU, set device=cpu."
# In a process of its own, since one that has started CUDA cannot fork.
UUIDS_IN_CUDAS_ORDER = """
import ctypes, sys, uuid
cuda, count, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
if error := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
    sys.exit(f"CUDA error {error}")
for number in range(count.value):
    cuda.cuDeviceGetUuid(name, number)
    print(f"GPU-{uuid.UUID(bytes=name.raw)}")
"""


class Gpu(NamedTuple):
    """At one moment. None is what this GPU or driver does not say."""

    name: str | None = None
    total_mb: int | None = None
    free_mb: int | None = None
    utilization: int | None = None
    is_split: bool | None = None
    """Into MIG slices."""
    is_exclusive: bool | None = None
    """It serves one process at a time."""
    clock_mhz: int | None = None
    max_clock_mhz: int | None = None
    temperature_c: int | None = None
    throttle_mask: int | None = None


def read_gpu(uuid: str, fields: tuple[str, ...] = Gpu._fields) -> Gpu:
    import pynvml as nvml

    readers = {
        "name": nvml.nvmlDeviceGetName,
        "total_mb": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).total // 2**20,
        "free_mb": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).free // 2**20,
        "utilization": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
        "is_split": lambda gpu: nvml.nvmlDeviceGetMigMode(gpu)[0] == nvml.NVML_DEVICE_MIG_ENABLE,
        "is_exclusive": lambda gpu: (
            nvml.nvmlDeviceGetComputeMode(gpu) == nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
        ),
        "clock_mhz": lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
        "max_clock_mhz": lambda gpu: nvml.nvmlDeviceGetMaxClockInfo(gpu, nvml.NVML_CLOCK_SM),
        "temperature_c": lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
        # Drivers before 535 lack this function's new name.
        "throttle_mask": nvml.nvmlDeviceGetCurrentClocksThrottleReasons,
    }
    found: dict[str, Any] = {}
    with contextlib.suppress(nvml.NVMLError):
        nvml.nvmlInit()  # counted, and quick after the first
        handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
        for name in fields:
            with contextlib.suppress(nvml.NVMLError):
                found[name] = readers[name](handle)
    return Gpu(**found)


def present_gpus() -> list[str]:
    """In the order of their bus."""
    import pynvml as nvml

    try:
        nvml.nvmlInit()
        handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
        return list(map(nvml.nvmlDeviceGetUUID, handles))
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return []
        raise UsageError(f"NVIDIA's driver fails: {error}. Mend it. {OR_THE_CPU}") from None


@functools.cache
def uuids_from_cuda(chosen: str, order: str | None) -> list[str]:
    """The arguments are the variables that CUDA reads."""
    try:
        command = [sys.executable, "-I", "-c", UUIDS_IN_CUDAS_ORDER]
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.split()
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        said = one_line(str(error.stderr or "it did not answer").strip().splitlines()[-1]).rstrip(".")
        fix = "Set it to UUIDs, as nvidia-smi -L lists them."
        raise UsageError(
            f"CUDA cannot say which GPUs CUDA_VISIBLE_DEVICES={chosen} means: {said}. {fix}"
        ) from None


def uuids_of(chosen: str, present: list[str]) -> list[str]:
    """CUDA numbers GPUs from the fastest, and nvidia-smi by their bus. A wrong name ends the list."""
    names, order = [name.strip() for name in chosen.split(",")], os.environ.get("CUDA_DEVICE_ORDER")
    if any(name.isdigit() for name in names) and len(present) > 1 and order != "PCI_BUS_ID":
        return uuids_from_cuda(chosen, order)

    def uuid_of(name: str) -> str:
        found = present[int(name) :][:1] if name.isdigit() else [u for u in present if u.startswith(name)]
        return found[0] if name and len(found) == 1 else ""

    return list(itertools.takewhile(bool, map(uuid_of, names)))


def visible_gpus() -> list[str]:
    """Their UUIDs. A scheduler's or user's choice is only ever narrowed."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if (chosen is not None and chosen.strip() in ("", "-1")) or not (present := present_gpus()):
        return []
    gpus = present if chosen is None else uuids_of(chosen, present)
    whole = [gpu for gpu in gpus if not read_gpu(gpu, ("is_split",)).is_split]
    if "MIG-" in (chosen or "") or (gpus and not whole):
        raise UsageError(
            "MIG slices are not supported, since they share clocks, power and one load figure. "
            f"Use a whole GPU. {OR_THE_CPU}"
        )
    return whole


def read_visible_gpus() -> list[Gpu]:
    return list(map(read_gpu, visible_gpus()))


def cuda_toolkit() -> Path | None:
    """Where torch looks for it, if its headers are there."""
    nvcc = shutil.which("nvcc")
    given = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    home = Path(given) if given else Path(nvcc).parent.parent if nvcc else USUAL_TOOLKIT
    return home if (home / "include" / "cuda.h").exists() else None


def refuse_rocm(torch_version: str) -> None:
    """torch calls AMD's GPUs cuda too, and nvidia-smi does not see them."""
    if "rocm" in torch_version and AMD_DRIVER.exists():
        own = "define it as a device of your own, as in `devices: {rocm: {type: cuda}}`"
        raise UsageError(f"ROCm is not supported as cuda. To try it, {own}. {OR_THE_CPU}")
