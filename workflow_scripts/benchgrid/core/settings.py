"""A run's settings: the part of the config that is needed after planning, as plan.json stores it."""

from __future__ import annotations

from dataclasses import dataclass, field

from benchgrid.core.json_fields import Json, from_fields, to_fields

STORED_ONLY_IF_SET = ("secrets_from", "follows_history")


@dataclass
class Sides:
    """What `compare` names: an axis of the grid, and its two values."""

    axis: str
    a: str
    b: str
    gates: bool
    """Whether a slower B fails the run."""
    unknown: Json = field(default_factory=dict, repr=False)


@dataclass
class DeployLimits:
    """What a cell must keep to, for the advice to name it."""

    latency_ms: float | None = None
    memory_mb: float | None = None
    error: float | None = None
    unknown: Json = field(default_factory=dict, repr=False)
    quality: float | None = None
    first_token_ms: float | None = None
    next_token_ms: float | None = None

    @property
    def given(self) -> dict[str, float]:
        return {name: limit for name, limit in vars(self).items() if name != "unknown" and limit is not None}

    def to_json(self) -> Json:
        """An older plan is written as it was."""
        return {"latency_ms": None, "memory_mb": None, "error": None, **self.given, **self.unknown}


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
    unknown: Json = field(default_factory=dict, repr=False)

    def threshold_of(self, metric: str) -> float:
        """Compile time and memory vary more between equal processes than anyone would want to hear of."""
        return max(self.threshold / 100, {"compile_s": 0.10, "peak_mem_mb": 0.05}.get(metric, 0))

    def to_json(self) -> Json:
        compare = self.compare and to_fields(self.compare)
        data = {**to_fields(self), "compare": compare, "limits": self.limits.to_json()}
        return {name: value for name, value in data.items() if value or name not in STORED_ONLY_IF_SET}

    @classmethod
    def from_json(cls, data: Json) -> Settings:
        """Numbers stay as they were stored: 2 and 2.0 give a pair's file different names."""
        compare = from_fields(Sides, data["compare"]) if data.get("compare") else None
        limits = from_fields(DeployLimits, data.get("limits", {}))
        return from_fields(cls, {**data, "compare": compare, "limits": limits})
