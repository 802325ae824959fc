"""Facts about the machine that a cell runs on."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

from benchgrid.core.errors import UsageError

GOVERNOR = "/sys/devices/system/cpu/cpu{core}/cpufreq/scaling_governor"
PR_SET_CHILD_SUBREAPER = 36


def read_system_file(path: str | Path) -> str:
    """Empty where this system has no such file."""
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""


@cache
def cpu_field(*names: str) -> str:
    found = re.search(rf"^(?:{'|'.join(names)})\s*: (.*)$", read_system_file("/proc/cpuinfo"), re.MULTILINE)
    return found[1] if found else ""


def cpu_name() -> str:
    name = cpu_field("model name") or platform.processor() or platform.machine()
    # Virtual machines give several generations one name.
    family, model = cpu_field("cpu family"), cpu_field("model")
    return f"{name} ({family}/{model})" if family else name


def cpu_flags() -> set[str]:
    return set(cpu_field("flags", "Features").split())


def cgroup_limit_mb() -> int | None:
    """The tightest limit of this process's control group and those above it."""
    limits = []
    for line in read_system_file("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for group in (Path(path), *Path(path).parents):
                limits.append(read_system_file(f"/sys/fs/cgroup/{controllers}{group}/{name}"))
    return min((int(limit) // 2**20 for limit in limits if limit.isdigit()), default=None)


def memory_mb() -> int:
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
    return min(total, cgroup_limit_mb() or total)


def host_folder() -> Path:
    """On the host's own disk, and shared by all of this user's runs: locks and toolchain facts."""
    folder = Path(tempfile.gettempdir()) / f"benchgrid-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o022:  # cells load a kernel from it
        raise UsageError(f"{folder} is not yours alone. Remove it, or set TMPDIR to a folder of your own.")
    return folder


def cache_folder() -> Path:
    """Shared by all of this user's runs, and by a cluster's nodes."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "benchgrid"


def adopt_orphans() -> None:
    """A model's daemons then stay our descendants, where we can find them."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
