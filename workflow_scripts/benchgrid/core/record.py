"""The record: what one process leaves. docs/results.md describes its fields."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchgrid.core.errors import UsageError
from benchgrid.core.record_parts import (
    Accuracy,
    GraphBreak,
    Launch,
    Loss,
    Origin,
    OtherTool,
    Proof,
    WarmUpStep,
)
from benchgrid.core.redaction import HIDES_SECRETS
from benchgrid.core.typed_json import Json, parsed

FORMAT = 1
FINISHED = ("ok", "invalid")
FAILURES = ("error", "crash", "timeout", "oom", "missing")
STATUSES = (*FINISHED, "skipped", *FAILURES)
ACCURACIES = ("pass", "nondeterministic", "eager_failed", "fail")

# By text, since torch_xla reports these as ValueError or RuntimeError, without a status code.
OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemoryError|\bMemoryError|can(no|')t allocate memory|std::bad_alloc"
    r"|Error allocating device buffer|RESOURCE_EXHAUSTED|CUBLAS_STATUS_ALLOC_FAILED|Unable to allocate \d",
    re.IGNORECASE,
)
# Another process still holds what the cell needs.
TRANSIENT_FAULT = re.compile(
    r"TPU initialization failed|TPU is already in use|Address already in use|busy or unavailable",
    re.IGNORECASE,
)
DISK_FULL = re.compile(
    r"No space left|Disk quota exceeded|file write failed|PytorchStreamWriter failed writing"
)
# A file has the fields of these parts beside the record's own. The last two are `true` there, if set.
PARTS = ("origin", "launch", "lost", "imported")
STORED_AS = {"transient": "passing", "tool_pass": "pass"}
# Other fields are left out of a file while they are None.
NEVER_LEFT_OUT = {"threads", "checksum", "dtype_shares", "holds", "memory_limit_mb", "speedup", "page_faults"}
NEVER_LEFT_OUT |= {"error", "eager_error", "error_vs_eager"}


class DamagedRecordError(Exception):
    pass


@dataclass
class Record:
    """A failure needs only a status and a reason. None is what does not apply, as graph breaks to eager."""

    status: str
    reason: str = ""

    # What the worker found.
    samples_ms: list[float] = field(default_factory=list)
    calls_ms: list[float] = field(default_factory=list)
    """With a list of inputs, a sample is the mean over the list, and these are its single calls."""
    shares_by_turn: dict[str, list[float]] | None = None
    """Of a timed process: for each part of a step, such as a decoder's first token, its share of the step."""
    metrics: Json = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    hardware: str = ""
    threads: int | None = None
    checksum: str | None = None
    accuracy: Accuracy | None = None
    proofs: dict[str, Proof] = field(default_factory=dict)
    warm_up: list[WarmUpStep] = field(default_factory=list)
    graph_breaks: list[GraphBreak] | None = None
    fallbacks: dict[str, float] | None = None
    top_operators: list[Json] | None = None
    profile: Json | None = None
    dtype_shares: dict[str, float] | None = None
    batches: int | None = None
    process_peak_mb: float | None = None
    versions: dict[str, str] = field(default_factory=dict)
    code: dict[str, list[str]] | None = None
    """A digest of each graph that was `traced`, and of each that was `lowered` and not found in a cache."""
    padded_lengths: list[int] | None = None
    """To which it pads the requests of its traffic."""

    origin: Origin = field(default_factory=Origin)
    launch: Launch = field(default_factory=Launch)
    lost: Loss | None = None
    imported: OtherTool | None = None

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    @property
    def found_the_disk_full(self) -> bool:
        return bool(DISK_FULL.search(f"{self.reason} {self.accuracy.reason if self.accuracy else ''}"))

    def to_json(self) -> Json:
        def stored(pairs: list[tuple[str, Any]]) -> Json:
            return {STORED_AS.get(n, n): v for n, v in pairs if v is not None or n in NEVER_LEFT_OUT}

        data = {"format": FORMAT, HIDES_SECRETS: True, **asdict(self, dict_factory=stored)}
        for part in PARTS:
            data.update(data.pop(part, {}))
        data.update({part: True for part in PARTS[2:] if getattr(self, part)})
        return {**data, "cell": self.origin.cell._asdict()} if self.origin.cell else data

    @classmethod
    def from_json(cls, data: Json) -> Record:
        """Raises ValueError if a field is not of its type."""
        flat = {**data, **{name: data[key] for name, key in STORED_AS.items() if key in data}}
        parts = {part: flat if part in PARTS[:2] or data.get(part) else None for part in PARTS}
        return parsed(cls, {**data, **parts})


def may_be_timed(record: Record) -> bool:
    accuracy = record.accuracy
    wrong = accuracy is not None and (accuracy.verdict == "fail" or accuracy.nan)
    return record.status == "ok" and not wrong


def times_count(record: Record) -> bool:
    return may_be_timed(record) and bool(record.samples_ms)


def outcome_word(status: str, accuracy: str | None) -> str:
    if status != "ok" or accuracy in (None, "", "pass"):
        return status
    return "inaccurate" if accuracy == "fail" else str(accuracy)


def outcome_of(record: Record) -> tuple[str, str]:
    """In a word, and its cause."""
    accuracy = record.accuracy
    word = outcome_word(record.status, accuracy.verdict if accuracy else None)
    return word, record.reason or (accuracy.reason if accuracy else "")


def check_format(data: Json, path: Path) -> None:
    if data["format"] > FORMAT:
        raise UsageError(f"{path} has format {data['format']}, newer than this benchgrid. Upgrade benchgrid.")
