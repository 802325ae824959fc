"""Finds the NVIDIA GPUs that a cell may use, and names each by its UUID."""

from __future__ import annotations

import functools
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchgrid.core.errors import UsageError
from benchgrid.core.text import one_line

AMD_DRIVER = Path("/dev/kfd")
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


def output_of(*command: str) -> str:
    """Raises OSError with what the program said."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired:
        raise OSError("it did not answer in 30 s") from None
    if done.returncode:
        said = (done.stdout + done.stderr).strip().splitlines() or [f"exit status {done.returncode}"]
        raise OSError(one_line(said[-1] if said[0].startswith("Traceback") else said[0]).rstrip("."))
    return done.stdout


def ask_nvidia_smi(fields: str, gpu: str | None = None) -> list[list[str]]:
    which = [f"--id={gpu}"] if gpu else []
    text = output_of("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits", *which)
    return [[value.strip() for value in line.split(",")] for line in text.splitlines() if line]


def query_gpus(fields: str, gpu: str | None = None) -> list[list[str]]:
    """One row of nvidia-smi's fields for each GPU; none where the tool or a field is missing."""
    try:
        return ask_nvidia_smi(fields, gpu)
    except OSError:
        return []


@functools.cache
def uuids_from_cuda(chosen: str, order: str | None) -> list[str]:
    """The arguments are the variables that CUDA reads."""
    try:
        return output_of(sys.executable, "-I", "-c", UUIDS_IN_CUDAS_ORDER).split()
    except OSError as error:
        fix = "Set it to UUIDs, as nvidia-smi -L lists them."
        raise UsageError(
            f"CUDA cannot say which GPUs CUDA_VISIBLE_DEVICES={chosen} means: {error}. {fix}"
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
    if not shutil.which("nvidia-smi") or (chosen is not None and chosen.strip() in ("", "-1")):
        return []
    try:
        present = [uuid for (uuid,) in ask_nvidia_smi("uuid")]
    except OSError as error:
        raise UsageError(f"nvidia-smi fails: {error}. Mend the driver. {OR_THE_CPU}") from None
    gpus = present if chosen is None else uuids_of(chosen, present)
    whole = [gpu for gpu in gpus if query_gpus("mig.mode.current", gpu) != [["Enabled"]]]
    if "MIG-" in (chosen or "") or (gpus and not whole):
        raise UsageError(
            "MIG slices are not supported, since they share clocks, power and one load figure. "
            f"Use a whole GPU. {OR_THE_CPU}"
        )
    return whole


def of_visible_gpus(field: str) -> list[str]:
    return [value for gpu in visible_gpus() for (value,) in query_gpus(field, gpu)]


def refuse_rocm(torch_version: str) -> None:
    """torch calls AMD's GPUs cuda too, and nvidia-smi does not see them."""
    if "rocm" in torch_version and AMD_DRIVER.exists():
        own = "define it as a device of your own, as in `devices: {rocm: {type: cuda}}`"
        raise UsageError(f"ROCm is not supported as cuda. To try it, {own}. {OR_THE_CPU}")
