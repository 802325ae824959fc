"""Watches a GPU through NVML while steps run on it. It is idle again by the time that they end."""

import functools
import operator
import threading
from typing import Any

from benchgrid.core.gpus import read_gpu
from benchgrid.launch.turns import wait_until

POLL_S = 0.05
# NVML's utilisation is that of a past period of up to a second, so our own last work shows for two.
DRAINING_S = 2.5
WATCHED = ("clock_mhz", "max_clock_mhz", "temperature_c", "utilization", "throttle_mask")
State = dict[str, Any]


def gpu_state(gpu: str) -> State:
    """As a record holds it."""
    found = {name: value for name, value in read_gpu(gpu, WATCHED)._asdict().items() if value is not None}
    return {name: hex(value) if name == "throttle_mask" else str(value) for name, value in found.items()}


def stay_in_use(gpus: str) -> bool:
    """Ask while none of our processes runs. In a container, process ids would not tell whose work it is."""
    return not wait_until(
        lambda: not any(read_gpu(each, ("utilization",)).utilization for each in gpus.split(",")), DRAINING_S
    )


def worst_of(states: list[State]) -> State:
    """The lowest clock under load, the highest of all else, and every reason for throttling."""
    worst: State = {}
    for name in {name: None for state in states for name in state}:
        values = [int(state[name], 0) for state in states if name in state]
        worst[name] = str(max(values))
        if name == "clock_mhz":
            busy = [int(each[name]) for each in states if name in each and each.get("utilization") != "0"]
            worst[name] = str(min(busy or values))
        elif name == "throttle_mask":
            worst[name] = hex(functools.reduce(operator.or_, values))
    return worst


class GpuMonitor:
    """From its creation to `read`. `gpus` has commas between UUIDs."""

    def __init__(self, gpus: str) -> None:
        self._gpus, self._stop = gpus.split(","), threading.Event()
        self._states = list(map(gpu_state, self._gpus))
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        while not self._stop.wait(POLL_S):
            self._states += map(gpu_state, self._gpus)

    def read(self) -> State:
        self._stop.set()
        self._thread.join()
        return worst_of([*self._states, *map(gpu_state, self._gpus)])
