"""The table of workloads: what one step of a cell is. Their classes are in worker/workloads/."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class WorkloadRow(NamedTuple):
    name: str
    code: str
    """Its class, as `module:name`."""
    mode: str = "eval"
    key: str | None = None
    """The key of an entry that asks for it, with a whole number. Such an entry has no other mode."""
    sources: tuple[str, ...] = ()
    """If there are any, only the key of an entry with one of them does."""


WORKLOADS = (
    WorkloadRow("decoding", "decoding:Decoding", key="new_tokens", sources=("transformers", "huggingface")),
    WorkloadRow("inference", "inference:Inference"),
    WorkloadRow("training", "training:Training", "train"),
)
SERVING = WorkloadRow("serving", "serving:Serving")
WORKLOAD_KEYS = [row.key for row in WORKLOADS if row.key]


def workload_of(entry: Mapping[str, Any], mode: str) -> WorkloadRow:
    """An entry's own `step` goes before one that a key asks for."""
    if entry.get("traffic") and mode == SERVING.mode:
        return SERVING
    for row in WORKLOADS if not entry.get("step") else ():
        if row.key and entry.get(row.key) and (not row.sources or any(map(entry.get, row.sources))):
            return row
    return next(row for row in WORKLOADS if not row.key and row.mode == mode)
