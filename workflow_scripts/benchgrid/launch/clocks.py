"""lock_clocks=true: steady clocks while a cell is timed, and the old ones back whatever happens."""

import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchgrid.core import host
from benchgrid.core.gpus import read_gpu
from benchgrid.launch.cleanup import run_on_exit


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
            # A GPU is specified to hold its default application clock, and would throttle at its highest.
            clock = (state := read_gpu(each)).default_clock_mhz or state.max_clock_mhz
            lock = ["nvidia-smi", f"--id={each}", f"--lock-gpu-clocks={clock},{clock}"]
            if not clock or subprocess.run(lock, capture_output=True).returncode:
                problems.append("lock_clocks: the GPU's clocks could not be locked; that needs root")
        yield problems
