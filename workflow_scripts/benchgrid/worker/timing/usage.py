"""What the system did for this process while it was timed, and what it withheld."""

from __future__ import annotations

import ctypes
import os
import resource
import time
from typing import NamedTuple

from benchgrid.core.host import read_system_file
from benchgrid.worker.cores import threads
from benchgrid.worker.parallel import group


def page_faults() -> int:
    used = resource.getrusage(resource.RUSAGE_SELF)
    return used.ru_minflt + used.ru_majflt


class Usage(NamedTuple):
    """Running totals of all threads. What a system does not say is 0."""

    wall_ms: float
    cpu_ms: float
    system_ms: float
    page_faults: float
    waited_ms: float
    """Ready to run, while something else had the core."""
    stolen_ms: float
    """From our cores, by a hypervisor."""
    foreign_ms: float
    """Our cores' time that was neither ours nor idle. Idle time is known only to a hundredth of a second."""

    @classmethod
    def now(cls, cores: list[int]) -> Usage:
        waits = (read_system_file(f"/proc/self/task/{thread}/schedstat").split() for thread in threads())
        waited_ms = sum(int(fields[1]) for fields in waits if fields) / 1e6
        ours = {f"cpu{core}" for core in cores}
        rows = (line.split() for line in read_system_file("/proc/stat").splitlines() if line[:3] == "cpu")
        ticks = [row for row in rows if row[0] in ours]
        idle_ms, stolen_ms = (
            sum(int(row[at]) for row in ticks for at in columns) * 1000 / os.sysconf("SC_CLK_TCK")
            for columns in ((4, 5), (8,))
        )
        used = resource.getrusage(resource.RUSAGE_SELF)
        wall_ms, cpu_ms = 1000 * time.perf_counter(), 1000 * time.process_time()
        faults, foreign_ms = page_faults(), len(cores) * wall_ms - cpu_ms - idle_ms
        return cls(wall_ms, cpu_ms, 1000 * used.ru_stime, faults, waited_ms, stolen_ms, foreign_ms)

    def since(self, earlier: Usage) -> Usage:
        return Usage._make(now - before for now, before in zip(self, earlier))

    def of_the_worst_rank(self, cores: list[int]) -> Usage:
        """Ranks that share cores are not foreign to each other."""
        ranks = group.of_all(((os.uname().nodename, cores), self))
        ours_ms = (sum(each.cpu_ms for theirs, each in ranks if theirs == place) for place, _ in ranks)
        usages = [
            each._replace(foreign_ms=each.foreign_ms + each.cpu_ms - ms)
            for (_, each), ms in zip(ranks, ours_ms)
        ]
        return Usage._make(map(max, zip(*usages)))


def return_free_memory() -> None:
    """A timed process keeps its heap, and what building or compiling left there is not the step's."""
    getattr(ctypes.CDLL(None), "malloc_trim", lambda padding: None)(0)
