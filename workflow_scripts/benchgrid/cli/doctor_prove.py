"""`benchgrid doctor --prove`: runs the checks on this host's device, and writes one file about them."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from benchgrid.cli.doctor_checks import Check, Row, checks_for
from benchgrid.cli.doctor_host import FIX, NOTE, OK, Finding, examine
from benchgrid.core.devices import DEVICES, detect_device
from benchgrid.core.errors import UsageError
from benchgrid.core.files import write_atomically
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.redaction import redacted
from benchgrid.core.text import count, one_line

ALL_S, ONE_PROCESS_S, ENDING_S = 570, 180, 10
LOG_LINES = 80
# An env of a device would have to be downloaded, and no shipped baseline is about these cells.
FOR_ALL = {
    "suite": "suite.yaml",
    "envs": "current",
    "baseline": "none",
    "plots": False,
    "timeout": ONE_PROCESS_S,
}


def tail(path: Path) -> str:
    text = path.read_text(errors="replace") if path.is_file() else "It wrote no log."
    return "\n".join(text.splitlines()[-LOG_LINES:])


def sweep(folder: Path, config: dict[str, Any], seconds: float) -> bool:
    """Returns whether it ended in time."""
    (folder / "check.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "benchgrid.cli", "run", "--configfile", "check.yaml"]
    with open(folder / "sweep.log", "wb") as log:
        process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        return process.returncode is not None
    finally:
        if process.returncode is None:  # its workers and their files go with it
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(ENDING_S)


class SelfTest:
    """Its sweeps share one run, and so their references."""

    def __init__(self, device: str, folder: Path) -> None:
        self.device, self.folder, self.run = device, folder, folder / "results" / "self_test"
        self.logs: dict[str, str] = {}
        """Of what did not go as it should."""
        self.tables: dict[str, str] = {}
        shutil.copytree(WORKFLOW / "suites" / "self_test", folder, dirs_exist_ok=True)

    def _judge(self, check: Check, row: Row) -> Finding:
        label = " ".join(row[key] for key in ("model", "mode", "backend", "precision", "variant"))
        label = f"{check.name}: {label.removesuffix(' base')}"
        if row["status"] == "skipped":
            return Finding(NOTE, f"{label}: not run, since {row['reason']}")
        level, text = check.judge({**row, "log": str(self.run / row["log"])})
        if level != OK:
            self.logs[label] = tail(self.run / row["log"])
        return Finding(level, f"{label}: {one_line(text, 300)}")

    def findings_of(self, check: Check, seconds: float) -> list[Finding]:
        (table := self.run / "results.csv").unlink(missing_ok=True)
        in_time = sweep(self.folder, {**FOR_ALL, "device": self.device, **check.config}, seconds)
        if not (in_time and table.exists()):
            self.logs[check.name] = tail(self.folder / "sweep.log")
            last = one_line(self.logs[check.name].rpartition("\n")[2])
            return [
                Finding(FIX, f"{check.name}: {last if in_time else 'it had not ended when time ran out'}")
            ]
        self.tables[check.name] = table.read_text(encoding="utf-8")
        rows = list(csv.DictReader(self.tables[check.name].splitlines(True)))
        if not check.is_optional and all(row["status"] == "skipped" for row in rows):
            return [Finding(FIX, f"{check.name}: nothing was tried, since {rows[0]['reason']}")]
        return [self._judge(check, row) for row in rows]

    def findings(self, units: int, deadline: float) -> Iterator[Finding]:
        for check in checks_for(self.device, units):
            if (left_s := deadline - time.monotonic()) > 0:
                yield from self.findings_of(check, left_s)
            else:
                yield Finding(FIX, f"{check.name}: not run, since time had run out")

    def write(self, path: Path, findings: list[Finding]) -> None:
        parts = [f"benchgrid doctor --prove, on {self.device}", "\n".join(map(str, findings))]
        parts += [f"== The end of the log of {name}\n{text}" for name, text in self.logs.items()]
        parts += [f"== results.csv of {name}\n{text.strip()}" for name, text in self.tables.items()]
        write_atomically(path, redacted("\n\n".join(parts)) + "\n")


def prove(given_device: str | None, output: Path) -> Iterator[Finding]:
    """The file is written after each finding, so that an interrupted call leaves one too."""
    start, device = time.monotonic(), given_device or detect_device()
    units = (DEVICES[device].units or (lambda: ["the CPU"]))()
    if not units:
        raise UsageError(f"--device: this host has no {device} device. Leave it out to use what is there.")
    if output.is_dir() or not output.absolute().parent.is_dir():
        raise UsageError(f"--output: {output} cannot be written. Name a file in a folder that exists.")
    with tempfile.TemporaryDirectory(prefix="benchgrid-prove-") as folder:
        test, found = SelfTest(device, Path(folder)), []
        for findings in (examine(device), test.findings(len(units), start + ALL_S)):
            for finding in findings:
                found.append(finding)
                test.write(output, found)
                yield finding
        problems = sum(each.level == FIX for each in found)
        notes = sum(each.level == NOTE for each in found)
        took = f"{count(problems, 'problem')} and {count(notes, 'note')} in {time.monotonic() - start:.0f} s"
        found.append(Finding(FIX if problems else OK, f"{took}. To report on this host, attach {output}"))
        test.write(output, found)
        yield found[-1]
