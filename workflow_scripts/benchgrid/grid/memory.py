"""How much memory a model's weights need, and how much a device has."""

from benchgrid.core.devices import is_nvidia
from benchgrid.core.gpus import read_visible_gpus
from benchgrid.core.host import memory_mb

# Python, torch and a compiler; on an accelerator, its context.
LIBRARIES_MB = {"host": 2000, "device": 500}
# For activations and temporaries. Sizes on CPUs are small, and an accelerator fails cleanly.
MARGIN = 1.15
OPTIMIZER_STATES = {"sgd": 0, "adagrad": 1, "rmsprop": 1}


def weights_mb(millions: float) -> float:
    """At fp32 whatever the cell's precision: the model is built so, and its reference runs so."""
    return millions * 4e6 / 2**20


def needed_mb(millions: float, optimizer: str | None, on_xla: bool, on_cpu: bool) -> int:
    gradients_and_states = 1 + OPTIMIZER_STATES.get(optimizer.casefold(), 2) if optimizer else 0
    # XLA holds a step's results beside its arguments, and on a CPU lays weights out anew.
    copies = 1 + gradients_and_states + (on_xla and (on_cpu or bool(optimizer)))
    return round(MARGIN * copies * weights_mb(millions)) + LIBRARIES_MB["host" if on_cpu else "device"]


def host_needed_mb(millions: float, device_mb: int, on_cpu: bool) -> int:
    return device_mb if on_cpu else round(2 * weights_mb(millions)) + 3 * LIBRARIES_MB["host"]


def device_memory_mb(device: str) -> int | None:
    """The least of the devices that a cell may get here, where that can be told without opening it."""
    if device == "cpu":
        return memory_mb()
    gpus = read_visible_gpus() if is_nvidia(device) else []
    return min((gpu.total_mb for gpu in gpus if gpu.total_mb), default=None)
