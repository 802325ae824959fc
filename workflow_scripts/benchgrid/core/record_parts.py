"""The parts of a record that have a fixed shape."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from benchgrid.core.cell import Cell
from benchgrid.core.dependencies import Dependencies
from benchgrid.core.typed_json import Json

# Words of an accuracy's reason, by which `benchgrid explain` chooses its search.
IN_A_SERIES, RAISED_IN_CHECK = "of a series", "a checked step that eager runs raised"


@dataclass
class Accuracy:
    """How a cell's answers compare with eager's."""

    verdict: str
    reason: str = ""
    nan: bool | None = None
    """Whether the cell gave NaN. Other tools do not say."""
    retry: bool = False
    """The reference failed, so the cell was never judged."""
    reference: str | None = None
    """The precision of the answers that were taken as true."""
    error: float | None = None
    eager_error: float | None = None
    error_vs_eager: float | None = None
    worst: Json | None = None
    """The `tensor` nearest to failing, and its error as a `share_of_allowed`."""
    tolerance: float | None = None
    usual_tolerance: float | None = None
    """That which gave the verdict, and that of its precision."""
    margins: list[Json] | None = None
    """The tensors that need a tolerance, each more than the one before. core/margins.py reads them."""
    otherwise: list[str] | None = None
    """The verdict and reason if the tolerance covers them."""
    steps: int | None = None
    """How many were checked."""
    losses: list[list[float | None]] | None = None
    """For each train step: the cell's, the reference's, and eager's at the cell's precision."""
    same_tokens: list[int] | None = None
    """Of a decoder: at how many positions its greedy token is eager's, and of how many."""


@dataclass
class Pairing:
    """What came of timing a cell in turns with its control. One of the three outcomes is set."""

    cell: Json
    fingerprint: str
    """These two are the control's."""
    speedup: list[Any] | None = None
    """The control's cost over the cell's, and the ends of its 95% interval."""
    unpaired: str = ""
    """Why the two could not take turns."""
    withheld: str = ""
    """Why their ratio cannot be trusted."""
    busy: bool = False
    """The host is to blame for that, so the next call measures the cell again."""
    rounds: list[list[float]] = field(default_factory=list)
    """For each, the cell's and the control's milliseconds per step."""
    retaken: int = 0
    """Disturbed turns."""
    page_faults: float | None = None
    """The control's, per step."""
    proofs: dict[str, str] = field(default_factory=dict)
    """What the control's own proofs saw."""


@dataclass
class Proof:
    """One check that a cell ran as its name says."""

    holds: bool | None
    """None where this torch does not show it."""
    seen: str


@dataclass
class ProcessLimits:
    """What the process was allowed. A failure under other limits is worth another try."""

    timeout: float
    memory_limit_mb: int | None


@dataclass
class WarmUpStep:
    seconds: float
    compiled: bool


@dataclass
class GraphBreak:
    file: str
    line: int
    reason: str
    code: str = ""
    """The text of that line."""


@dataclass
class Origin:
    """Which process a record is of."""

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


@dataclass
class Launch:
    """What the launcher gave a process, and saw of it."""

    cores: list[int] | None = None
    environment: dict[str, str] | None = None
    conditions: Json | None = None
    wall_s: float | None = None
    phases_s: dict[str, float] | None = None
    dependencies: Dependencies | None = None
    timed_as: str = ""
    """Its side's name in the sets of rounds."""
    pairing: Pairing | None = None
    """Only released versions wrote this, which timed each cell with a control of its own."""


@dataclass
class Loss:
    """The cluster, or an edit during the sweep, is to blame for the outcome, and not the cell."""

    transient: bool = False
    """Another try may succeed."""
    too_little_mb: int | None = None
    """The memory that its job had when it ran out."""


@dataclass
class OtherTool:
    """What another tool's file gave."""

    tool_pass: str | None = None
    """Which of that tool's passes it comes from: `time` or `accuracy`."""
    step_ms: float | None = None
    speedup: float | None = None
