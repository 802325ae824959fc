"""The worker's socket to its launcher, apart from stdout, which belongs to the model."""

from __future__ import annotations

import json
import os
import socket
import time
from pathlib import Path
from typing import Any

from benchgrid.core.host import read_system_file


class Channel:
    def __init__(self, scratch: Path) -> None:
        descriptor = os.environ.pop("BENCHGRID_CHANNEL", None)
        self.connected = descriptor is not None
        self.scratch = scratch
        if descriptor is not None:
            self.descriptor = int(descriptor)
            os.set_inheritable(self.descriptor, False)
            self._line = socket.socket(fileno=self.descriptor).makefile("rw")

    def send(self, event: str, **details: Any) -> None:
        if self.connected:
            self._line.write(json.dumps({"event": event, **details}) + "\n")
            self._line.flush()

    def enter(self, phase: str) -> None:
        """Should the process die, its reason names the phase."""
        self.send("phase", name=phase)

    def ask(self, event: str, **details: Any) -> dict[str, Any]:
        """Waits for the launcher's order. With no launcher, the order is empty."""
        self.send(event, **details)
        return json.loads(self._line.readline()) if self.connected else {}

    def clock(self) -> float:
        """Seconds that stand still while the launcher has us stopped for another cell's timing."""
        file = self.scratch / "paused_s"
        while True:
            paused, now = read_system_file(file), time.perf_counter()
            if paused == read_system_file(file):
                return now - float(paused or 0)
