"""The table of devices, and how to find them without importing torch."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchgrid.core.gpus import read_visible_gpus, visible_gpus
from benchgrid.core.host import cpu_name

PCI_DEVICES = Path("/sys/bus/pci/devices")
ACCELERATOR = "devices:Accelerator"
GOOGLE_VENDOR = "0x1ae0"
TPUS_BY_PCI_ID = {
    "0x0027": "TPU v2 or v3",
    "0x005e": "TPU v4",
    "0x0063": "TPU v5e",
    "0x006f": "TPU v6e",
    "0x0076": "TPU 7x",
    **{unnamed: f"TPU {unnamed}" for unnamed in ("0x0056", "0x0062")},
}


def tpu_chips() -> list[str]:
    """Their names, from sysfs. torch_xla's own discovery asks a metadata server, with no time limit."""
    googles = (each for each in PCI_DEVICES.glob("*/vendor") if each.read_text().strip() == GOOGLE_VENDOR)
    ids = (each.with_name("device").read_text().strip() for each in googles)
    return [TPUS_BY_PCI_ID[each] for each in ids if each in TPUS_BY_PCI_ID]


def tpu_name() -> str:
    return next(iter(tpu_chips()), "TPU")


def visible_tpu_chips() -> list[str]:
    chips = tpu_chips()
    chosen = os.environ.get("TPU_VISIBLE_CHIPS")
    return chosen.split(",") if chosen and chips else [str(index) for index in range(len(chips))]


@dataclass(frozen=True)
class DeviceRow:
    pjrt: str
    """torch_xla's name for it."""
    units: Callable[[], list[str]] | None = None
    """Lists this host's units, of which a cell gets one to itself."""
    select: Callable[[str], dict[str, str]] | None = None
    """The variables that confine a process to one unit."""
    code: str = "devices:Device"
    """Its class in worker/, as `module:name`. XLA's backends have one of their own."""
    is_nvidia: bool = False
    """NVML then says its name, memory and load, and several processes may share it."""
    xla_only: bool = False
    backends: tuple[str, ...] = ()
    """If it has a compiler of its own: its default backends. Inductor, XLA and the runtimes are skipped."""
    torch_type: str | None = None
    """Of a device that we know only through torch.accelerator."""
    module: str | None = None
    env: str | None = None
    """The built-in env that has its libraries."""
    packages: tuple[str, ...] = ()
    """Its libraries, whose versions are part of a fingerprint. The first shows whether an env has them."""

    @property
    def is_tpu(self) -> bool:
        """Which serves one process at a time, and rounds fp32 to bf16 unless it is told not to."""
        return self.pjrt == "TPU"

    @property
    def reference_on_cpu(self) -> bool:
        return self.xla_only or bool(self.torch_type)


def defined_device(torch_type: str, module: str | None) -> DeviceRow:
    """Its units cannot be listed from outside, so a host runs one of its cells at a time."""
    return DeviceRow(
        torch_type.upper(), lambda: ["0"], code=ACCELERATOR, torch_type=torch_type, module=module
    )


def spans_hosts(tpu_type: str) -> bool:
    """In every generation, a type such as v4-8 or v6e-8 with a number up to 8 is one host."""
    size = re.search(r"-(\d+)$", tpu_type)
    return bool(size and int(size[1]) > 8)


# Whether a host is part of a slice is known only to the metadata service. Alone, it waits for no other host.
ONE_TPU_HOST = {
    "TPU_HOST_BOUNDS": "1,1,1",
    "TPU_PROCESS_BOUNDS": "1,1,1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "CLOUD_TPU_TASK_ID": "0",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
}
OPENING_A_TPU = "opening the TPU"


def one_tpu_chip(chip: str) -> dict[str, str]:
    return {**ONE_TPU_HOST, "TPU_VISIBLE_CHIPS": chip, "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1"}


def one_torch_tpu_chip(chip: str) -> dict[str, str]:
    return {**one_tpu_chip(chip), "TPU_VISIBLE_DEVICES": chip}


DEVICES = {
    "cpu": DeviceRow("CPU"),
    "cuda": DeviceRow(
        "CUDA", visible_gpus, lambda gpu: {"CUDA_VISIBLE_DEVICES": gpu}, "devices:Cuda", is_nvidia=True
    ),
    "tpu": DeviceRow("TPU", visible_tpu_chips, one_tpu_chip, xla_only=True, env="tpu", packages=("libtpu",)),
    "torch_tpu": DeviceRow(
        "TPU",
        visible_tpu_chips,
        one_torch_tpu_chip,
        ACCELERATOR,
        backends=("eager", "tpu"),
        torch_type="tpu",
        module="torch_tpu",
        env="torch_tpu",
        packages=("torch_tpu", "libtpu"),
    ),
}
DEVICE_ALIASES = {"gpu": "cuda"}


def detect_device() -> str:
    return next((name for name, device in DEVICES.items() if device.units and device.units()), "cpu")


def is_nvidia(device: str) -> bool:
    return device in DEVICES and DEVICES[device].is_nvidia


def local_hardware(device: str) -> str | None:
    """Its name, where that can be told without opening it."""
    if device == "cpu":
        return cpu_name()
    return next((gpu.name for gpu in read_visible_gpus()), None) if is_nvidia(device) else None


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))
