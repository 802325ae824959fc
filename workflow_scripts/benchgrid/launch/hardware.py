"""Gives a job its device, or says why this host cannot."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress

from benchgrid.core.devices import DEVICES, DeviceRow, is_nvidia, spans_hosts
from benchgrid.core.errors import UsageError
from benchgrid.core.gpus import read_visible_gpus
from benchgrid.core.host import host_folder
from benchgrid.core.ranks import devices_on_this_node
from benchgrid.core.settings import Settings
from benchgrid.core.text import slug
from benchgrid.launch.locks import locked
from benchgrid.launch.turns import one_of


class NoDeviceError(Exception):
    pass


def is_part_of_a_slice() -> bool:
    hosts, tpu_type = (os.environ.get(name, "") for name in ("TPU_WORKER_HOSTNAMES", "TPU_ACCELERATOR_TYPE"))
    return (
        "," in hosts.strip(",") or spans_hosts(tpu_type) or os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
    )


def concurrency_on(device: str, settings: Settings) -> int:
    """Only a GPU serves several processes, unless it is in exclusive mode. Slurm gives each job its own."""
    if settings.cells_per_device == 1 or not is_nvidia(device) or "SLURM_JOB_ID" in os.environ:
        return 1
    with suppress(UsageError):  # `claim` says what is wrong
        if not any(gpu.is_exclusive for gpu in read_visible_gpus()):
            return settings.cells_per_device
    return 1


def first_gpu(row: DeviceRow, unit: str | None) -> str | None:
    """Of what `claim` gave, if that is GPUs."""
    return unit.split(",")[0] if unit and row.is_nvidia else None


@contextmanager
def claim(
    device: str, row: DeviceRow | None = None, concurrency: int = 1, devices: int = 1
) -> Iterator[str | None]:
    """Gives the name of a GPU or TPU chip, or those of several with commas between them."""
    row = row or DEVICES[device]
    if row.units is None:
        yield None
        return
    try:
        units = row.units()
    except UsageError as error:
        raise NoDeviceError(f"{os.uname().nodename}: {error}") from None
    if not units:
        raise NoDeviceError(
            f"the host {os.uname().nodename} has no {device} device, and a cell runs on no other"
        )
    if row.is_tpu and is_part_of_a_slice():
        raise NoDeviceError(
            "this host is one of a multi-host TPU slice, where a cell would hang: use one host"
        )
    if len(units) < (wanted := devices_on_this_node(devices)):
        raise NoDeviceError(f"it needs {wanted} {device} devices, and {os.uname().nodename} has {len(units)}")
    kind = "tpu" if row.is_tpu else device  # both of its stacks have the same chips
    with ExitStack() as held:
        # One job gathers at a time, or two could each hold half of what both wait for.
        with locked(host_folder() / f"{slug(kind)}-gathering.lock") if wanted > 1 else nullcontext():
            taken = [held.enter_context(one_of(units, kind, concurrency)) for _ in range(wanted)]
        yield ",".join(taken)
