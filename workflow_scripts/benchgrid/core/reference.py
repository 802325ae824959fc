"""A reference's folder: eager's answers for one model, a part for each precision."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from benchgrid.core.files import write_json

TRUTH, FALLBACK_TRUTH = "fp64", "fp32"


def parts_for(precisions: list[str]) -> list[str]:
    return list(dict.fromkeys([FALLBACK_TRUTH, TRUTH, *precisions]))


def read_note(folder: Path, part: str) -> dict[str, Any] | None:
    """Written after the part's answers, so that a note without a `failure` means they are whole."""
    try:
        note = json.loads((folder / f"{part}.json").read_bytes())
    except (OSError, ValueError):
        return None
    intact = "failure" in note or answers_path(folder, part).exists()
    return note if intact else None


def write_note(folder: Path, part: str, note: dict[str, Any]) -> None:
    write_json(folder / f"{part}.json", note)


def answers_path(folder: Path, part: str) -> Path:
    return folder / f"{part}.npz"


def parts_to_compute(folder: Path, precisions: list[str]) -> list[str]:
    """Missing and failed parts. Many models cannot run in fp64, so that alone is not tried again."""
    notes = {part: read_note(folder, part) for part in parts_for(precisions)}
    wanting = [part for part, note in notes.items() if note is None or "failure" in note]
    return [] if wanting == [TRUTH] and notes[TRUTH] else wanting
