"""A run's settings: the part of the config that is needed after planning, as plan.json stores it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from benchgrid.core.cell import Cell
from benchgrid.core.metrics import METRICS


@dataclass
class Sides:
    """What `compare` names: an axis of the grid, and its two values."""

    axis: str
    a: str
    b: str
    gates: bool
    """Whether a slower B fails the run."""

    def pairs_among(self, cells: Iterable[Cell]) -> list[tuple[Cell, Cell]]:
        """Each of side A, with its B."""
        pairs = []
        for cell in cells:
            if getattr(cell, self.axis) == self.a:
                pairs.append((cell, Cell.of({**cell._asdict(), self.axis: self.b})))
            elif self.axis == "variant" and cell.plain_variant == self.a and cell.variant != self.b:
                pairs.append((cell, cell.in_variant(self.b)))  # a pair for each thread count
        return pairs


@dataclass
class DeployLimits:
    """What a cell must keep to, for the advice to name it."""

    latency_ms: float | None = None
    memory_mb: float | None = None
    error: float | None = None
    quality: float | None = None
    first_token_ms: float | None = None
    next_token_ms: float | None = None

    @property
    def given(self) -> dict[str, float]:
        return {name: limit for name, limit in vars(self).items() if limit is not None}


@dataclass
class Settings:
    """config.yaml explains the fields that are its keys. A default serves a plan that lacks the key."""

    suite: str
    """Its name, not its path."""
    device: str
    measure: str
    replicates: int
    timeout: float
    gate: list[str]
    speedup_over: str
    memory_limit_mb: int | None = None
    cells_per_device: int = 1
    lock_clocks: bool = False
    compare: Sides | None = None
    pairs: int = 0
    """How many pairs all shards compare. Their intervals share one error rate."""
    threshold: float = 2.0
    compare_budget: float = 60.0
    alternate: str = "rounds"
    baseline: str | None = None
    artifact: str | None = None
    fetch_command: str = ""
    history: str | None = None
    label: str | None = None
    trend_reference: str = "oldest"
    limits: DeployLimits = field(default_factory=DeployLimits)
    load_budget: float = 40.0
    plots: bool = True
    source: str = ""
    """Of the models: built-in, the user's own, a checkout, or another tool."""
    commit: str = ""
    directory: str = ""
    """Where the command was typed. `commit` is that folder's."""
    secrets_from: list[str] = field(default_factory=list)
    """The config and suite files, in which `repro` and `explain` find what the digests stand for."""
    follows_history: bool = False
    """`baseline` was given as `previous`, and is now a run of the history or `none`."""

    def threshold_of(self, metric: str) -> float:
        return max(self.threshold / 100, METRICS[metric].least_threshold)
