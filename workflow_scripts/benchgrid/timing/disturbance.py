"""Whether other work took the cores from a turn."""

import time
from collections import deque
from collections.abc import Callable

from benchgrid.core.devices import usable_cores
from benchgrid.launch.conditions import SHORTEST_S, idle_seconds

# The share of a turn that other work may take from it.
MOST_LOST = 0.08
# The most that the kernel's count of idle time is off, for each core.
TICK_MS = 10


class Disturbance:
    """`own_seconds` gives the CPU time of all processes that take turns."""

    def __init__(self, cores: list[int], own_seconds: Callable[[], float]) -> None:
        self.cores, self.own_seconds = cores, own_seconds
        self._shares_the_cores = len(cores) >= len(usable_cores())  # else this process finds a free one
        self._readings = deque([self._read()])

    def _read(self) -> tuple[float, float]:
        """The time, and a running total of the others' seconds. The kernel counts idle time more exactly."""
        now, idle = time.monotonic(), idle_seconds(self.cores)
        launcher = time.process_time() if self._shares_the_cores else 0
        return now, len(self.cores) * now - idle - self.own_seconds() - launcher

    def _others_worked_lately(self) -> bool:
        """In the last half second, or in the last turn if that was longer."""
        (start, before), (now, total) = self._readings[0], self._read()
        return total - before > MOST_LOST * max(now - start, SHORTEST_S)

    def spoils(self, usage: dict[str, float]) -> bool:
        """Ask it after every turn."""
        if time.monotonic() - self._readings[-1][0] > SHORTEST_S / 5:
            self._readings.append(self._read())
        while len(self._readings) > 1 and self._readings[1][0] < self._readings[-1][0] - SHORTEST_S:
            self._readings.popleft()
        # Threads also wait for each other, so waiting counts only as far as others really had the cores.
        lost_ms = min(usage["waited_ms"] + usage["stolen_ms"], usage["foreign_ms"])
        if lost_ms <= MOST_LOST * usage["wall_ms"]:
            return False
        # A short turn cannot tell idle time from others' work, so the last moments must bear it out.
        return usage["foreign_ms"] > 2 * TICK_MS * len(self.cores) or self._others_worked_lately()
