"""What a fork server and its launchers agree on.

A launcher connects, and sends a request with the descriptors of the worker's output and channel. It gets a
line with the process ids of the worker and its supervisor, and later one with the worker's exit code. The
supervisor stays until the launcher hangs up.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

# A pipe beside the servers' sockets. The sweep holds it open, and they end when it closes.
SWEEP_ALIVE = "sweep"
# The process name of servers and supervisors. A worker or its launcher may adopt them, and must not end them.
SERVER_NAME = "benchgrid-fork"


class ServerKind(NamedTuple):
    address: str
    """Of its socket."""
    preload: list[str]
    """What it imports beyond its parent, by the names of `worker/internals/preloading.py`."""


class ForkRequest(NamedTuple):
    """It is sent as JSON."""

    scratch: str
    watched: bool


@contextmanager
def short_path(address: Path) -> Iterator[str]:
    """A socket's path may have only 107 bytes, which a temporary folder's can exceed."""
    folder = os.open(address.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{address.name}"
    finally:
        os.close(folder)
