"""Where the ranks of a cell on several devices run, and how their launcher learns which one failed."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from benchgrid.core.files import write_json

# Set in a Slurm job that has several nodes.
DEVICES_PER_NODE = "BENCHGRID_DEVICES_PER_NODE"
FAULT_FILE = "rank_fault.json"
# What the others raise once one rank has ended.
LOST_A_PEER = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|remote process exited|ncclRemoteError"
)


def devices_on_this_node(devices: int) -> int:
    return min(int(os.environ.get(DEVICES_PER_NODE) or devices), devices)


def share_of_cores(cores: list[int], local_rank: int, ranks: int) -> list[int]:
    """Equal shares. With too few cores, some ranks have the same one."""
    each = len(cores) // ranks
    return cores[local_rank * each : (local_rank + 1) * each] or [cores[local_rank % len(cores)]]


@dataclass
class RankFault:
    """Of a rank that died or hangs, and so left no record."""

    rank: int
    exit_code: int | None = None
    hangs_at: str = ""

    def write(self, folder: Path) -> None:
        write_json(folder / FAULT_FILE, vars(self))

    @classmethod
    def read(cls, folder: Path) -> RankFault | None:
        path = folder / FAULT_FILE
        return cls(**json.loads(path.read_bytes())) if path.exists() else None
