"""Reads a stored record, and refuses one that is damaged."""

from __future__ import annotations

import json
from datetime import datetime
from pathlib import Path
from typing import Any, Optional

from benchgrid.core.cell import Cell
from benchgrid.core.record import (
    ACCURACIES,
    FIELDS_OF_ALL,
    FIELDS_OF_FINISHED,
    FINISHED,
    STATUSES,
    DamagedRecordError,
    Record,
    check_format,
)
from benchgrid.core.record_parts import Accuracy
from benchgrid.core.redaction import without_secrets
from benchgrid.core.shapes import has_types, is_time, is_well_typed
from benchgrid.core.spec import LEVELS

NUMBER, TEXT = Optional[float], Optional[str]
# All others are numbers.
METRIC_TYPES = {"graph_hash": TEXT, "dtype_seen": TEXT, "cudnn_benchmark": bool}
MARGIN = {
    "tensor": str,
    "remark": str,
    **dict.fromkeys(("error", "eager_error", "allowed", "tolerated"), float),
}


def is_sound(record: Record) -> bool:
    """Whether each field has its type, down to the parts that stay plain JSON."""
    if not is_well_typed(record) or record.measure not in LEVELS:
        return False
    accuracy, pairing, profile = record.accuracy or Accuracy("pass"), record.pairing, record.profile or {}
    speedup: list[Any] = pairing.speedup if pairing and pairing.speedup else [1, None, None]
    operators = [
        *(record.top_operators or []),
        *profile.get("top_operators", []),
        *profile.get("top_kernels", []),
    ]
    return (
        all(map(is_time, (*record.samples_ms, *record.calls_ms)))
        and all(
            has_types(record.metrics, **{name: METRIC_TYPES.get(name, NUMBER)}) for name in record.metrics
        )
        and accuracy.verdict in ACCURACIES
        and len(accuracy.otherwise or "ab") == 2
        and all(len(losses) == 3 for losses in accuracy.losses or [])
        and all(set(each) >= set(MARGIN) and has_types(each, **MARGIN) for each in accuracy.margins or [])
        and (not pairing or is_well_typed(Cell.of(pairing.cell)))
        and len(speedup) == 3
        and all(is_time(each) and each > 0 for each in speedup[: 3 if speedup[1] is not None else 1])
        and has_types(record.conditions or {}, load_while_compiling=NUMBER, other_load=NUMBER)
        and (not record.spec or isinstance(record.spec["model"]["folder"], str))
        and has_types(record.spec or {}, measured_because=str, variables=dict[str, str])
        and all(isinstance(each, dict) for each in operators)
        and bool(not record.ended or datetime.fromisoformat(record.ended))
    )


def read_record(path: Path) -> Record | None:
    try:
        data = json.loads(path.read_bytes())
        check_format(data, path)
        fields = {**FIELDS_OF_ALL, **(FIELDS_OF_FINISHED if data["status"] in FINISHED else {})}
        if data["status"] not in STATUSES or not all(type(data[name]) is fields[name] for name in fields):
            raise DamagedRecordError(path)
        record = Record.from_json(without_secrets(data))
        if not is_sound(record):
            raise DamagedRecordError(path)
        return record
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamagedRecordError(path) from None
