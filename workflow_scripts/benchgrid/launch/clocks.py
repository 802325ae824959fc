"""lock_clocks=true: steady clocks while a cell is timed, and the old ones back whatever happens."""

import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchgrid.core import host
from benchgrid.core.gpus import query_gpus
from benchgrid.launch.cleanup import run_on_exit


def steady_gpu_clock(gpu: str) -> str | None:
    """The default application clock, which a GPU is specified to hold; its maximum would throttle."""
    for field in ("clocks.default_applications.graphics", "clocks.max.sm"):
        for (clock,) in query_gpus(field, gpu):
            if clock.isdigit():
                return clock
    return None


@contextmanager
def locked_clocks(cores: list[int], gpu: str | None) -> Iterator[list[str]]:
    """Gives what could not be locked. Several GPUs have commas between them."""
    files = [Path(host.GOVERNOR.format(core=core)) for core in cores]
    governors = {file: name for file in files if (name := host.read_system_file(file))}
    restore = [
        f"printf %s {shlex.quote(name)} > {shlex.quote(str(file))}" for file, name in governors.items()
    ]
    gpus = gpu.split(",") if gpu else []
    restore += [shlex.join(["nvidia-smi", f"--id={each}", "--reset-gpu-clocks"]) for each in gpus]
    problems = [] if governors else ["lock_clocks: this host has no CPU governor to set"]
    with run_on_exit("; ".join(restore) or "true"):
        try:
            for file in governors:
                file.write_text("performance")
        except OSError:
            problems.append("lock_clocks: the CPU governor could not be set; that needs root")
        for each in gpus:
            clock = steady_gpu_clock(each)
            lock = ["nvidia-smi", f"--id={each}", f"--lock-gpu-clocks={clock},{clock}"]
            if not clock or subprocess.run(lock, capture_output=True).returncode:
                problems.append("lock_clocks: the GPU's clocks could not be locked; that needs root")
        yield problems
