"""Reads a stored record, and refuses one that is damaged."""

from __future__ import annotations

import math
from datetime import datetime
from pathlib import Path
from typing import Optional

from benchgrid.core.cell import Cell
from benchgrid.core.metrics import TEXTS
from benchgrid.core.record import ACCURACIES, FINISHED, STATUSES, DamagedRecordError, Record, check_format
from benchgrid.core.record_parts import Accuracy
from benchgrid.core.redaction import without_secrets
from benchgrid.core.spec import LEVELS
from benchgrid.core.typed_json import Json, loaded, parsed

FIELDS_OF_ALL = {"cell": dict, "reason": str, "measure": str, "extras": list}
FIELDS_OF_FINISHED = {"metrics": dict, "samples_ms": list, "notes": list, "hardware": str, "ended": str}
NUMBERS = (int, float, bool, type(None))
NUMBERS_OF_A_MARGIN = ("error", "eager_error", "allowed", "tolerated")


def are_times(values: list[float]) -> bool:
    return not values or (min(values) >= 0 and math.isfinite(sum(values)))


def is_sound(record: Record) -> bool:
    """Of what the types of its fields do not say. It may also raise, as parsing does."""
    origin, accuracy, profile = record.origin, record.accuracy or Accuracy("pass"), record.profile or {}
    spec, conditions = origin.spec or {"model": {"folder": ""}}, record.launch.conditions or {}
    parsed(list[Json], [*profile.get("top_operators", []), *profile.get("top_kernels", [])])
    parsed(dict[str, str], spec.get("variables", {}))
    if pairing := record.launch.pairing:
        parsed(Cell, pairing.cell)
        value, low, high = parsed(list[Optional[float]], pairing.speedup or [1, None, None])
        if not all(0 < (each or 0) < math.inf for each in ([value] if low is None else [value, low, high])):
            return False
    numbers = [conditions.get("load_while_compiling"), conditions.get("other_load")]
    numbers += [value for name, value in record.metrics.items() if name not in TEXTS]
    numbers += [each[name] + 0 for each in accuracy.margins or [] for name in NUMBERS_OF_A_MARGIN]
    texts = [spec["model"]["folder"], spec.get("measured_because", "")]
    texts += [record.metrics.get(name) or "" for name in TEXTS]
    texts += [each[name] for each in accuracy.margins or [] for name in ("tensor", "remark")]
    return (
        origin.measure in LEVELS
        and accuracy.verdict in ACCURACIES
        and are_times(record.samples_ms)
        and are_times(record.calls_ms)
        and all(type(each) in NUMBERS for each in numbers)
        and all(type(each) is str for each in texts)
        and len(accuracy.otherwise or "ab") == 2
        and all(len(losses) == 3 for losses in accuracy.losses or [])
        and bool(not origin.ended or datetime.fromisoformat(origin.ended))
    )


def read_record(path: Path) -> Record | None:
    try:
        data = loaded(path.read_bytes())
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
