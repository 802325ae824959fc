"""What else the host did while a cell was timed, and whether that makes the number unsafe."""

import platform
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from benchgrid.core.host import GOVERNOR, cpu_flags, read_system_file
from benchgrid.core.ranks import devices_on_this_node
from benchgrid.core.spec import Spec
from benchgrid.core.text import count
from benchgrid.launch.gpu_monitor import GpuMonitor

CPU = "/sys/devices/system/cpu/cpu{core}/"
# Idle, application clocks and sync boost are reasons too, but not throttling.
THROTTLE_BITS = {0x4: "its power cap", 0x8: "a hardware slowdown", 0x60: "heat", 0x80: "a power brake"}
NATIVE_FLAGS = {"bf16": {"avx512_bf16", "amx_bf16"}, "fp16": {"avx512_fp16", "amx_fp16"}}
# The last is the time that a hypervisor gave to others.
BUSY_STATES = ("user", "nice", "system", "irq", "softirq", "steal")
HIGH_LOAD = 0.15
# The kernel counts in hundredths of a second, so a shorter stretch says nothing about load.
SHORTEST_S = 0.5
EMULATES = "this CPU emulates"
Conditions = dict[str, Any]


def times_of(cores: list[int]) -> list[dict[str, float]]:
    """The seconds that each has spent in each state."""
    return [times._asdict() for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in cores]


def idle_seconds(cores: list[int]) -> float:
    return sum(times["idle"] + times.get("iowait", 0) for times in times_of(cores))


def busy_seconds(cores: list[int]) -> float:
    return sum(times.get(state, 0) for times in times_of(cores) for state in BUSY_STATES)


def throttle_count(cores: list[int]) -> int:
    files = (CPU.format(core=core) + "thermal_throttle/core_throttle_count" for core in cores)
    return sum(int(read_system_file(file) or 0) for file in files)


class LoadMonitor:
    """From its creation to `read`."""

    def __init__(
        self, cores: list[int], own_seconds: Callable[[], float | None], gpu: str | None = None
    ) -> None:
        self.cores, self.own_seconds, self.gpu = cores, own_seconds, gpu and GpuMonitor(gpu)
        self.throttles = throttle_count(cores)
        self.start, self.busy, self.own = time.monotonic(), busy_seconds(cores), own_seconds()

    def other_load(self) -> float | None:
        """The share of the cell's cores that other work took."""
        elapsed, busy, own = time.monotonic() - self.start, busy_seconds(self.cores), self.own_seconds()
        if elapsed < SHORTEST_S or own is None or self.own is None:
            return None
        return round(max(0, (busy - self.busy) - (own - self.own)) / elapsed / len(self.cores), 3)

    def read(self) -> Conditions:
        frequency = read_system_file(CPU.format(core=self.cores[0]) + "cpufreq/scaling_cur_freq")
        return {
            "other_load": self.other_load(),
            "governor": read_system_file(GOVERNOR.format(core=self.cores[0])) or None,
            "cpu_mhz": int(frequency) // 1000 if frequency.isdigit() else None,
            "cpu_throttled": throttle_count(self.cores) > self.throttles,
            "gpu": self.gpu.read() if self.gpu else None,
        }


def compiled_under_load(conditions: Conditions) -> bool:
    return (conditions.get("load_while_compiling") or 0) > HIGH_LOAD or bool(conditions.get("shares_gpu"))


def advice(conditions: Conditions, spec: Spec) -> Iterator[str]:
    if conditions.get("governor") not in (None, "performance"):
        yield f"the CPU governor is {conditions['governor']}, so clocks vary: set lock_clocks=true"
    if conditions.get("cpu_throttled"):
        yield "the CPU throttled for heat while the cell was timed: improve the cooling, or use fewer threads"
    mask = (conditions.get("gpu") or {}).get("throttle_mask", "")
    for bits, cause in THROTTLE_BITS.items():
        if mask.startswith("0x") and int(mask, 16) & bits:
            yield f"the GPU was slowed by {cause}: set lock_clocks=true"
    dtype = spec.precision_row.expect or ""
    on_x86 = spec.cell.device == "cpu" and platform.machine() == "x86_64" and cpu_flags()
    if on_x86 and dtype in NATIVE_FLAGS and not NATIVE_FLAGS[dtype] & cpu_flags():
        yield f"{EMULATES} {dtype}, which is very slow in eager: speed-ups over it will not carry over"


def shares_of_one_cpu(spec: Spec, cores: int) -> str | None:
    if spec.cell.device != "cpu" or (here := devices_on_this_node(spec.variant.devices)) == 1:
        return None
    crowded = ", too few for each to have one" if cores < here else ""
    return f"{here} of its devices are only shares of one CPU's {count(cores, 'core')}{crowded}"
