"""The record: what one process leaves. docs/results.md describes its fields."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from benchgrid.core.cell import Cell
from benchgrid.core.dependencies import Dependencies
from benchgrid.core.errors import UsageError
from benchgrid.core.json_fields import Json, from_fields, to_fields, without_none
from benchgrid.core.record_parts import Accuracy, GraphBreak, Pairing, ProcessLimits, Proof, WarmUpStep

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
# These have no noise, but differ between machines too.
WORK = ("kernels_per_step", "flops_per_step", "allocated_bytes_per_step")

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
FIELDS_OF_ALL = {"cell": dict, "reason": str, "measure": str, "extras": list}
FIELDS_OF_FINISHED = {"metrics": dict, "samples_ms": list, "notes": list, "hardware": str, "ended": str}


class StoredCosts(NamedTuple):
    """A cell's costs in a stored run, by metric and process, and where they were measured."""

    values: dict[str, list[float]]
    hardware: str
    threads: int | None
    link: Sequence[Any] | None = None
    """Its speed-up over the same control as the cell has now: a `Link` of analysis/result.py, or its JSON."""


class DamagedRecordError(Exception):
    pass


@dataclass
class Record:
    """A failure needs only a status and a reason. `publish` in launch/cell.py adds what identifies it."""

    status: str
    reason: str = ""

    # Which process this was.
    cell: Cell | None = None
    fingerprint: str = ""
    replicate: int = 1
    measure: str = ""
    extras: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    ended: str = ""
    """In ISO format. Empty where there is no file behind the record."""
    host: dict[str, str] | None = None
    limits: ProcessLimits | None = None
    spec: Json | None = None
    """As `Spec.to_json` gives it. Few readers need it, so it is left unparsed."""

    # What the worker found. None is what does not apply to the cell, such as graph breaks to eager.
    samples_ms: list[float] = field(default_factory=list)
    calls_ms: list[float] = field(default_factory=list)
    """With a list of inputs, a sample is the mean over the list, and these are its single calls."""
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

    # What the launcher saw.
    conditions: Json | None = None
    wall_s: float | None = None
    phases_s: dict[str, float] | None = None
    cores: list[int] | None = None
    environment: dict[str, str] | None = None
    timed_as: str = ""
    """Its side's name in the sets of rounds."""
    pairing: Pairing | None = None
    """Only released versions wrote this, which timed each cell with a control of its own."""
    dependencies: Dependencies | None = None

    # What a cluster did.
    lost: bool = False
    """The cluster, or an edit during the sweep, is to blame, and not the cell."""
    transient: bool = False
    """Another try may succeed. Stored as `passing`."""
    too_little_mb: int | None = None
    """The memory that its job had when it ran out."""

    # What another tool's file gave.
    imported: bool = False
    tool_pass: str | None = None
    """Which of that tool's passes it comes from: `time` or `accuracy`. Stored as `pass`."""
    step_ms: float | None = None
    speedup: float | None = None
    """These two are that tool's own figures."""

    unknown: Json = field(default_factory=dict, repr=False)
    """Stored keys that this version has no field for."""

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    @property
    def found_the_disk_full(self) -> bool:
        return bool(DISK_FULL.search(f"{self.reason} {self.accuracy.reason if self.accuracy else ''}"))

    @property
    def has_measurements(self) -> bool:
        """Whether its file holds samples, metrics and hardware, even if they are empty."""
        return self.finished or self.imported

    def to_json(self) -> Json:
        """What is empty is left out, unless readers of format 1 count on the key."""
        data: Json = {"format": FORMAT, "status": self.status, "reason": self.reason}
        if self.cell:
            data["cell"] = self.cell._asdict()
            data.update(fingerprint=self.fingerprint, replicate=self.replicate, measure=self.measure)
            data.update(extras=self.extras, variables=self.variables, ended=self.ended)
        if self.has_measurements:
            data.update(samples_ms=[], metrics={}, notes=[], hardware="", threads=None, checksum=None)
        if self.finished and not self.imported:
            data["dtype_shares"] = None
        optional = {
            "host": self.host,
            "limits": self.limits and to_fields(self.limits),
            "samples_ms": self.samples_ms or None,
            "calls_ms": self.calls_ms or None,
            "metrics": self.metrics or None,
            "notes": self.notes or None,
            "hardware": self.hardware or None,
            "threads": self.threads,
            "checksum": self.checksum,
            "accuracy": self.accuracy and self.accuracy.to_json(),
            "proofs": {name: to_fields(proof) for name, proof in self.proofs.items()} or None,
            "warm_up": [to_fields(step) for step in self.warm_up] or None,
            "graph_breaks": None if self.graph_breaks is None else list(map(to_fields, self.graph_breaks)),
            "fallbacks": self.fallbacks,
            "top_operators": self.top_operators,
            "profile": self.profile,
            "dtype_shares": self.dtype_shares,
            "batches": self.batches,
            "process_peak_mb": self.process_peak_mb,
            "versions": self.versions or None,
            "code": self.code,
            "timed_as": self.timed_as or None,
            "conditions": self.conditions,
            "wall_s": self.wall_s,
            "phases_s": self.phases_s,
            "cores": self.cores,
            "environment": self.environment,
            "pairing": self.pairing and to_fields(self.pairing),
            "dependencies": self.dependencies and to_fields(self.dependencies),
            "lost": self.lost or None,
            "passing": self.transient if self.lost or self.transient else None,
            "too_little_mb": self.too_little_mb,
            "imported": self.imported or None,
            "pass": self.tool_pass,
            "step_ms": self.step_ms,
            "speedup": self.speedup,
            "spec": self.spec,
        }
        return {**data, **without_none(optional), **self.unknown}

    @classmethod
    def from_json(cls, data: Json) -> Record:
        rest = dict(data)
        take = rest.pop
        take("format", None)
        cell, limits, accuracy = take("cell", None), take("limits", None), take("accuracy", None)
        breaks, pairing = take("graph_breaks", None), take("pairing", None)
        return cls(
            status=take("status"),
            reason=take("reason"),
            cell=None if cell is None else Cell.of(cell),
            fingerprint=take("fingerprint", ""),
            replicate=take("replicate", 1),
            measure=take("measure", ""),
            extras=take("extras", []),
            variables=take("variables", {}),
            ended=take("ended", ""),
            host=take("host", None),
            limits=from_fields(ProcessLimits, limits) if limits else None,
            spec=take("spec", None),
            samples_ms=take("samples_ms", []),
            calls_ms=take("calls_ms", []),
            metrics=take("metrics", {}),
            notes=take("notes", []),
            hardware=take("hardware", ""),
            threads=take("threads", None),
            checksum=take("checksum", None),
            accuracy=from_fields(Accuracy, accuracy) if accuracy else None,
            proofs={name: from_fields(Proof, proof) for name, proof in take("proofs", {}).items()},
            warm_up=[from_fields(WarmUpStep, step) for step in take("warm_up", [])],
            graph_breaks=breaks and [from_fields(GraphBreak, site) for site in breaks],
            fallbacks=take("fallbacks", None),
            top_operators=take("top_operators", None),
            profile=take("profile", None),
            dtype_shares=take("dtype_shares", None),
            batches=take("batches", None),
            process_peak_mb=take("process_peak_mb", None),
            versions=take("versions", {}),
            code=take("code", None),
            timed_as=take("timed_as", ""),
            conditions=take("conditions", None),
            wall_s=take("wall_s", None),
            phases_s=take("phases_s", None),
            cores=take("cores", None),
            environment=take("environment", None),
            pairing=from_fields(Pairing, pairing) if pairing else None,
            dependencies=from_fields(Dependencies, read) if (read := take("dependencies", None)) else None,
            lost=take("lost", False),
            transient=take("passing", False),
            too_little_mb=take("too_little_mb", None),
            imported=take("imported", False),
            tool_pass=take("pass", None),
            step_ms=take("step_ms", None),
            speedup=take("speedup", None),
            unknown=rest,
        )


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
