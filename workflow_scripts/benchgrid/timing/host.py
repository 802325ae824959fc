"""Has the host to a set of processes for a few seconds at a time, and notes what else happens there."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

import psutil

from benchgrid.launch.cell_process import CellProcess
from benchgrid.launch.clocks import locked_clocks
from benchgrid.launch.conditions import Conditions, LoadMonitor
from benchgrid.launch.gpu_monitor import worst_of
from benchgrid.timing.disturbance import Disturbance

# The host's state changes over tens of seconds, and backends do not slow alike. So after a stretch of
# rounds, other cells may compile or be timed for so many times as long.
STRETCH_S, PAUSE = 3, 3
# Of the host's memory. With less to spare, the rounds go on at once, and soon give theirs back.
LEAST_AVAILABLE = 0.3


def is_short_of_memory() -> bool:
    memory = psutil.virtual_memory()
    return bool(memory.available < LEAST_AVAILABLE * memory.total)


class Host:
    """The processes must be stopped, and they all have the same device."""

    def __init__(self, processes: Sequence[CellProcess]) -> None:
        self._processes, self._first = processes, processes[0]
        # Their CPU time is known only as a sum, which would hide others' work on a part of their cores.
        self._cores = sorted({core for each in processes for core in each.cores})
        self._cpu_seconds = [0.0] * len(processes)
        self._seen: list[Conditions] = []
        self._held, self._stretch_s = ExitStack(), float(STRETCH_S)
        self.notes: list[str] = []

    def _own_seconds(self) -> float:
        """One that has ended keeps what it had."""
        now = (each.worker.cpu_seconds() or 0 for each in self._processes)
        self._cpu_seconds = list(map(max, self._cpu_seconds, now))
        return sum(self._cpu_seconds)

    def __enter__(self) -> None:
        first, gpus = self._first, self._first.gpu and self._first.unit
        with ExitStack() as held:
            held.enter_context(first.worker.turns.alone())
            if first.settings.lock_clocks:
                self.notes += held.enter_context(locked_clocks(self._cores, gpus))
            monitor = LoadMonitor(self._cores, self._own_seconds, gpus)
            held.callback(lambda: self._seen.append(monitor.read()))
            self._held = held.pop_all()
        self.disturbance, self._since = Disturbance(self._cores, self._own_seconds), time.monotonic()

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def between_rounds(self) -> None:
        if (left := time.monotonic()) - self._since < self._stretch_s or is_short_of_memory():
            return
        self._held.close()
        self._first.worker.turns.let_others_work(PAUSE * STRETCH_S)
        self.__enter__()
        self._stretch_s = max(STRETCH_S, (self._since - left) / PAUSE)

    @property
    def conditions(self) -> Conditions:
        """The worst of all stretches."""
        loads = [each["other_load"] for each in self._seen if each["other_load"] is not None]
        gpu_states = [each["gpu"] for each in self._seen if each["gpu"] is not None]
        return {
            **(self._seen[-1] if self._seen else {}),
            "other_load": max(loads, default=None),
            "cpu_throttled": any(each["cpu_throttled"] for each in self._seen),
            "gpu": worst_of(gpu_states) if gpu_states else None,
        }
