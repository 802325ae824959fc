"""Gives a job a device to itself, or says why this host cannot."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from benchgrid.core.devices import DEVICES
from benchgrid.launch.turns import one_of


class NoDeviceError(Exception):
    pass


@contextmanager
def claim(device: str) -> Iterator[str | None]:
    list_units = DEVICES[device].units
    if list_units is None:
        yield None
        return
    units = list_units()
    if not units:
        raise NoDeviceError(
            f"the host {os.uname().nodename} has no {device} device, and a cell runs on no other"
        )
    if "SLURM_JOB_ID" in os.environ and len(units) == 1:
        yield units[0]  # Slurm keeps jobs apart, and numbers each one's devices from 0
        return
    with one_of(units, device) as unit:
        yield unit
