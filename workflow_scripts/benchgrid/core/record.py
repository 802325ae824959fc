"""The record: what one process leaves. docs/results.md describes its fields."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from benchgrid.core.errors import UsageError

Record = dict[str, Any]

FORMAT = 1
FINISHED = ("ok", "invalid")
FAILURES = ("error", "crash", "timeout", "oom", "missing")
STATUSES = (*FINISHED, "skipped", *FAILURES)
ACCURACIES = ("pass", "nondeterministic", "eager_failed", "fail")
# Numbers that a baseline can hold. For each, fewer is better.
COUNTS = ("graph_breaks", "graphs", "recompiles", "fallbacks", "transfers_per_step", "executions_per_step")
DEFAULT_GATE = ("status", "accuracy", "graph_breaks")
GATEABLE = ("status", "accuracy", *COUNTS)
# Only a stored run holds these: they belong to one machine.
COSTS = ("step_ms", "compile_s", "peak_mem_mb")

# By text, since torch_xla reports these as ValueError or RuntimeError, without a status code.
OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemoryError|\bMemoryError|can(no|')t allocate memory|std::bad_alloc"
    r"|Error allocating device buffer|RESOURCE_EXHAUSTED|CUBLAS_STATUS_ALLOC_FAILED|Unable to allocate \d",
    re.IGNORECASE,
)
# Another process still holds what the cell needs.
PASSING_FAULT = re.compile(
    r"TPU initialization failed|TPU is already in use|Address already in use|busy or unavailable",
    re.IGNORECASE,
)
FIELDS_OF_ALL = {"cell": dict, "reason": str, "measure": str, "extras": list}
FIELDS_OF_FINISHED = {"metrics": dict, "samples_ms": list, "notes": list, "hardware": str, "ended": str}


class DamagedRecordError(Exception):
    pass


def times_count(record: Record) -> bool:
    accuracy = record.get("accuracy", {})
    sound = record["status"] == "ok" and accuracy.get("verdict") != "fail" and not accuracy.get("nan")
    return sound and bool(record["samples_ms"])


def outcome_word(status: str, accuracy: str | None) -> str:
    if status != "ok" or accuracy in (None, "", "pass"):
        return status
    return "inaccurate" if accuracy == "fail" else str(accuracy)


def check_format(data: dict[str, Any], path: Path) -> None:
    if data["format"] > FORMAT:
        raise UsageError(f"{path} has format {data['format']}, newer than this benchgrid. Upgrade benchgrid.")


def read_record(path: Path) -> Record | None:
    try:
        record = json.loads(path.read_bytes())
        check_format(record, path)
        fields = {**FIELDS_OF_ALL, **(FIELDS_OF_FINISHED if record["status"] in FINISHED else {})}
        if record["status"] not in STATUSES or not all(type(record[name]) is fields[name] for name in fields):
            raise DamagedRecordError(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        raise DamagedRecordError(path) from None
    return record
