"""A way to serve a cell, and what was measured of it under load."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchgrid.core.cell import Cell
from benchgrid.core.files import write_json
from benchgrid.core.record import FORMAT, Record, check_format
from benchgrid.core.rounds import FOLDER as ROUNDS
from benchgrid.core.spec import Spec
from benchgrid.core.text import count, digest, slug
from benchgrid.core.typed_json import Json, loaded, parsed

# A checked process leaves KEPT in its scratch folder, with the FOLDER to ship in it. A run has one too.
KEPT, FOLDER = "serving", "ship"
NO_FOLDER = "it has no folder to ship"
# The share of requests that must keep to `limits.latency_ms`.
PERCENTILE = 0.99


def why_not_shipped(spec: Spec) -> str:
    """Empty if it can have a folder."""
    if spec.cell.mode != "eval" or spec.model.get("torchbench"):
        return "only a model of a suite's own, in eval, gets one"
    if spec.model.get("new_tokens") and not spec.backend.runtime:
        return "a decoder gets one only on an exported runtime"
    if spec.backend.xla or spec.cell.device not in ("cpu", "cuda"):
        return "XLA and other devices than CPUs and CUDA get none"
    if not spec.backend.runtime and (spec.backend.module or ":" in (spec.backend.compiler or "")):
        return "its compiler is not one that torch knows by name"
    return ""


class Deployment(NamedTuple):
    """0 threads are the cell's own, and 0 replicas are as many as there are cores for."""

    threads: int = 0
    replicas: int = 0
    max_batch: int = 1
    wait_ms: float = 0

    @property
    def label(self) -> str:
        batching = f", batches of up to {self.max_batch}" if self.max_batch > 1 else ""
        waiting = f" within {self.wait_ms:g} ms" if batching and self.wait_ms else ""
        return f"{count(self.replicas, 'replica')} of {count(self.threads, 'thread')}{batching}{waiting}"


class AtLength(NamedTuple):
    """Of requests that were sent one at a time."""

    shortest: int
    longest: int
    requests: int
    median_ms: float
    slowest_ms: float


class AtRate(NamedTuple):
    requests_per_s: float
    median_ms: float
    p99_ms: float


@dataclass
class Served:
    """One deployment of one cell. If it has no rate, `why` says so."""

    cell: Cell
    deployment: Deployment
    why: str = ""
    requests_per_s: float | None = None
    by_window: list[float] = field(default_factory=list)
    """The rate by each window of load alone. Their scatter gives the interval."""
    group: int = 0
    """Those of one group took turns, so their windows are pairs."""
    observed: AtRate | None = None
    """Over all requests that were sent under load."""
    requests: int = 0
    curve: list[AtRate] = field(default_factory=list)
    """Replayed from their service times."""
    single: AtRate | None = None
    by_length: list[AtLength] = field(default_factory=list)
    """These two are of requests that were sent one at a time."""
    padding_share: float | None = None
    """Under load, where a batch is also padded to its longest request."""
    start_s: float | None = None
    memory_mb: float | None = None
    generator_cores: float | None = None
    is_retried: bool = False
    """The host may be to blame that it has no rate, so the next call tries again."""


def serving_path(
    root: Path, cells: Iterable[tuple[Cell, Record, list[Deployment]]], limit_ms: float | None, seconds: float
) -> Path:
    """Of one model's figures. It is named by all that they follow from."""
    terms = [(cell, record.origin.fingerprint, record.origin.ended, own) for cell, record, own in cells]
    return (
        root / ROUNDS / slug(terms[0][0].model) / f"serving-{digest([terms, limit_ms, float(seconds)])}.json"
    )


def write_served(path: Path, served: list[Served]) -> None:
    write_json(path, {"format": FORMAT, "served": list(map(asdict, served))}, indent=None)


def read_served(path: Path) -> list[Served] | None:
    """None if the file is missing or damaged."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        check_format(data := loaded(path.read_bytes()), path)
        return parsed(list[Served], data["served"])
    return None


def write_settings(folder: Path, settings: Json) -> None:
    """For its load.py. A line for each key is easier to edit than a line for each number."""
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in settings.items())
    (folder / "settings.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def shipped_folder(root: Path, model: str) -> Path:
    return root / FOLDER / slug(model)
