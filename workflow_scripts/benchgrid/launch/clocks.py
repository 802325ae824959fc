"""lock_clocks=true: steady clocks while a cell is timed, and the old ones back whatever happens."""

import functools
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchgrid.core import host
from benchgrid.core.gpus import read_gpu
from benchgrid.launch.cleanup import run_on_exit

# Among NVML's reasons for a GPU's clock: someone has set it. There is no call that reads a lock.
SET_BY_SOMEONE = 0x2
# The base clock, which a GPU is specified to hold. At its highest it would throttle.
LOCK = "--lock-gpu-clocks=tdp,tdp"


@functools.cache
def was_locked_before(gpu: str) -> bool:
    """Asked once, since a lock of our own may still show just after its end."""
    return bool((read_gpu(gpu, ("throttle_mask",)).throttle_mask or 0) & SET_BY_SOMEONE)


def lock_gpu(gpu: str) -> bool:
    try:
        return not subprocess.run(["nvidia-smi", f"--id={gpu}", LOCK], capture_output=True).returncode
    except OSError:
        return False


@contextmanager
def locked_clocks(cores: list[int], gpu: str | None) -> Iterator[list[str]]:
    """Gives what could not be locked. Several GPUs have commas between them."""
    files = [Path(host.GOVERNOR.format(core=core)) for core in cores]
    governors = {file: name for file in files if (name := host.read_system_file(file))}
    restore = [
        f"printf %s {shlex.quote(name)} > {shlex.quote(str(file))}" for file, name in governors.items()
    ]
    all_gpus = gpu.split(",") if gpu else []
    gpus = [each for each in all_gpus if not was_locked_before(each)]
    restore += [shlex.join(["nvidia-smi", f"--id={each}", "--reset-gpu-clocks"]) for each in gpus]
    problems = [] if governors else ["lock_clocks: this host has no CPU governor to set"]
    if gpus != all_gpus:
        problems.append("lock_clocks: the GPU's clocks had been set already, and were left as they are")
    with run_on_exit("; ".join(restore) or "true"):
        try:
            for file in governors:
                file.write_text("performance")
        except OSError:
            problems.append("lock_clocks: the CPU governor could not be set; that needs root")
        if not all(list(map(lock_gpu, gpus))):
            problems.append(
                "lock_clocks: the GPU's clocks could not be locked; that needs root and nvidia-smi"
            )
        yield problems
