"""The checks of `benchgrid doctor` on the host that it runs on."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchgrid.core.devices import DEVICES, usable_cores, visible_tpu_chips
from benchgrid.core.errors import UsageError
from benchgrid.core.gpus import cuda_toolkit, read_visible_gpus, refuse_rocm
from benchgrid.core.host import GOVERNOR, cpu_flags, cpu_name, memory_mb, read_system_file
from benchgrid.core.text import count, one_line
from benchgrid.core.variables import changes_a_cell
from benchgrid.grid.envs import has_xla_wheel, newest_tested_torch, probe, release_of
from benchgrid.launch.conditions import HIGH_LOAD

OK, NOTE, FIX = "ok", "note", "FIX"
PROGRAM = "#include <Python.h>\n#include <omp.h>\nint main() { return omp_get_max_threads() < 1; }\n"
SHARED_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "fuse")
LEAST_SCRATCH_GB = 5


class Finding(NamedTuple):
    level: str
    text: str

    def __str__(self) -> str:
        return f"{self.level:<5}{self.text}"


def check_versions(versions: dict[str, str]) -> Iterator[Finding]:
    names = ("python", "torch", "torch_xla", "torchvision", "timm", "transformers", "libtpu")
    yield Finding(OK, ", ".join(f"{name} {versions[name]}" for name in names if name in versions))
    if "torch" not in versions:
        yield Finding(FIX, "No torch. Install benchgrid[models], or name your own Python under define.envs.")
        return
    if release_of(versions["torch"]) > release_of(tested := newest_tested_torch()):
        fix = "Run benchgrid doctor --prove. What cannot be read from it is reported as not proven."
        yield Finding(NOTE, f"torch {versions['torch']} is newer than {tested}, the newest tested. {fix}")
    if release_of(torchao := versions.get("torchao", "")) >= (0, 18) and release_of(versions["torch"]) < (
        2,
        11,
    ):
        yield Finding(
            FIX, f"torchao {torchao} needs torch 2.11 or newer. For torch 2.9, install torchao 0.14.1."
        )
    if "setuptools" not in versions:
        yield Finding(FIX, "Inductor needs setuptools. Install it.")
    if absent := [name for name in ("torchvision", "timm", "transformers") if name not in versions]:
        yield Finding(NOTE, f"The built-in suites need {', '.join(absent)}. Install benchgrid[models].")
    xla = versions.get("torch_xla")
    if xla is None:
        fix = "To get them, add envs=current,xla." if has_xla_wheel() else "It has no wheel for this system."
        yield Finding(NOTE, f"No torch_xla, so lazy and openxla are skipped. {fix}")
    elif release_of(xla) != release_of(versions["torch"]):
        yield Finding(FIX, f"torch_xla {xla} does not fit torch {versions['torch']}. Install benchgrid[xla].")


def check_compiler() -> Iterator[Finding]:
    compiler = os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")
    if not shutil.which(compiler):
        yield Finding(
            FIX, f"Inductor needs a C++ compiler, and there is no {compiler}. Install it, or set CXX."
        )
        return
    flags = [f"-I{sysconfig.get_path('include')}", *(["-fopenmp"] if sys.platform == "linux" else [])]
    done = subprocess.run(
        [compiler, "-std=c++17", "-fsyntax-only", *flags, "-xc++", "-"],
        input=PROGRAM,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        fix = "Install Python's headers (python3-dev) and OpenMP's."
        yield Finding(FIX, f"{compiler} cannot build Inductor's kernels: {one_line(done.stderr, 120)} {fix}")
    else:
        yield Finding(OK, f"{compiler} compiles C++17 with Python's and OpenMP's headers")
    if not shutil.which("openssl"):
        yield Finding(FIX, "Inductor calls openssl for its precompiled header. Install it.")


def check_devices(versions: dict[str, str], device: str = "auto") -> Iterator[Finding]:
    yield Finding(OK, f"{cpu_name()}: {count(len(usable_cores()), 'core')}, {memory_mb() / 1024:.0f} GB")
    if not cpu_flags() & {"avx512_bf16", "amx_bf16", "bf16"}:
        yield Finding(NOTE, "This CPU emulates bf16, which is slow in eager. On it, prefer precisions=fp32.")
    try:
        refuse_rocm(versions.get("torch", "") if device in ("auto", "cuda") else "")
        gpus = read_visible_gpus() if device in ("auto", "cuda") else []
    except UsageError as error:
        yield Finding(FIX, str(error))
        return
    if gpus:
        names = sorted({str(gpu.name) for gpu in gpus})
        yield Finding(OK, f"{count(len(gpus), 'GPU')}: {', '.join(names)}")
        if "+cpu" in versions.get("torch", ""):
            yield Finding(FIX, "This torch is built for CPUs only. Install a CUDA build.")
        if not cuda_toolkit():
            yield Finding(NOTE, "aoti needs a CUDA toolkit, and there is none. Install it, or set CUDA_HOME.")
        if any(gpu.is_exclusive for gpu in gpus):
            fix = "For narrower intervals, run nvidia-smi --compute-mode=DEFAULT as root."
            yield Finding(NOTE, f"A GPU serves one process at a time, so cells cannot take turns. {fix}")
        if any(gpu.utilization for gpu in gpus):
            yield Finding(NOTE, "A GPU is in use. End that work, or leave it out of CUDA_VISIBLE_DEVICES.")
    if chips := visible_tpu_chips():
        yield Finding(OK, count(len(chips), "TPU chip"))
        if "libtpu" not in versions:
            yield Finding(NOTE, "There is no libtpu here, so a sweep first builds the env tpu.")
    if device == "auto" and not gpus and not chips:
        yield Finding(OK, "no GPU or TPU, so device=auto means the CPU")


def check_noise() -> Iterator[Finding]:
    load = psutil.cpu_percent(interval=0.5) / 100
    if load > HIGH_LOAD:
        yield Finding(NOTE, f"Other work takes {load:.0%} of the CPU. End it, or judge times with compare=.")
    else:
        yield Finding(OK, f"other work takes {load:.0%} of the CPU")
    if (governor := read_system_file(GOVERNOR.format(core=usable_cores()[-1]))) not in ("", "performance"):
        yield Finding(NOTE, f"The CPU's governor is {governor}. As root, set lock_clocks=true.")
    if "hypervisor" in cpu_flags():
        yield Finding(NOTE, "This is a virtual machine, whose neighbours cannot be seen. Use compare=.")
    if stray := sorted(filter(changes_a_cell, os.environ)):
        yield Finding(NOTE, f"Cells do not get {', '.join(stray)}. Unset them, or name them in pass_env.")


def check_scratch() -> Iterator[Finding]:
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = [each for each in psutil.disk_partitions(all=True) if folder.is_relative_to(each.mountpoint)]
    kind = max(mounts, key=lambda each: len(each.mountpoint)).fstype if mounts else ""
    free_gb = shutil.disk_usage(folder).free / 2**30
    if kind.startswith(SHARED_FILE_SYSTEMS) or free_gb < LEAST_SCRATCH_GB:
        fix = f"Set TMPDIR to a local disk with {LEAST_SCRATCH_GB} GB or more."
        yield Finding(NOTE, f"Compile caches go to {folder} ({kind}, {free_gb:.0f} GB free). {fix}")
    else:
        yield Finding(OK, f"compile caches go to {folder}, with {free_gb:.0f} GB free")


def examine(device: str = "auto") -> list[Finding]:
    versions = probe(sys.executable).versions
    return [
        *check_versions(versions),
        *check_compiler(),
        *check_devices(versions, device),
        *check_noise(),
        *check_scratch(),
    ]


def print_for_a_sweep_on(device: str) -> None:
    """On a cluster's node."""
    findings, row = examine(device), DEVICES.get(device)
    with suppress(UsageError):  # it is among the findings
        if row and row.units and not row.units():
            findings.append(Finding(FIX, f"The job got no {device} device. Correct the partition or gres."))
    print(json.dumps(findings))
