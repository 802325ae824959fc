"""Two cells that are timed in turns, and the file that holds their rounds."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from benchgrid.core.files import write_json
from benchgrid.core.json_fields import Json, from_fields, to_fields
from benchgrid.core.record import FORMAT, check_format
from benchgrid.core.settings import Settings
from benchgrid.core.shapes import is_well_typed
from benchgrid.core.spec import Spec
from benchgrid.core.text import digest, slug

# The interval is looked at up to this often, and each look gets its share of the error rate.
LOOKS = (12, 24, 50, 100, 200, 400, 800, 2000)
MOST_SESSIONS = 8


@dataclass
class Costs:
    """Of one process."""

    step_ms: float | None = None
    compile_s: float | None = None
    peak_mem_mb: float | None = None
    unknown: Json = field(default_factory=dict, repr=False)


@dataclass
class Session:
    """What one process of each side gave."""

    rounds: list[float]
    """The log of B's time over A's in each round. Empty if the two ran one after the other."""
    a: Costs = field(default_factory=Costs)
    b: Costs = field(default_factory=Costs)
    stalls: bool = False
    """Recurring stalls decide the ratio, which is then the mean of all rounds, with none trimmed."""

    def ratio(self, metric: str) -> float | None:
        """B's cost over A's, if both have one."""
        a, b = getattr(self.a, metric), getattr(self.b, metric)
        return b / a if a and b else None

    def to_json(self) -> Json:
        data = {"rounds": self.rounds, "a": to_fields(self.a), "b": to_fields(self.b)}
        return {**data, "stalls": True} if self.stalls else data

    @classmethod
    def from_json(cls, data: Json) -> Session:
        a, b = (from_fields(Costs, data[side]) for side in "ab")
        return cls(data["rounds"], a, b, data.get("stalls", False))


def threshold_of(metric: str, settings: Settings) -> float:
    """Compile time and memory vary more between equal processes than anyone would want to hear of."""
    return max(settings.threshold / 100, {"compile_s": 0.10, "peak_mem_mb": 0.05}.get(metric, 0))


def stored_pairs(root: Path) -> list[Path]:
    """A project that is its run's folder may keep other things under that name."""
    return sorted(root.glob(f"pairs/*/{'[0-9a-f]' * 16}.json"))


@dataclass
class Pair:
    a: Spec
    b: Spec

    def path(self, root: Path, settings: Settings) -> Path:
        rules = [settings.threshold, settings.compare_budget, settings.alternate, settings.replicates]
        name = digest([self.a.fingerprint, self.b.fingerprint, rules])
        return root / "pairs" / slug(self.a.cell.model) / f"{name}.json"

    def read(self, root: Path, settings: Settings) -> list[Session] | None:
        """None if the pair was never compared, and empty if it was but a side failed."""
        path = self.path(root, settings)
        try:
            stored = json.loads(path.read_bytes())
            check_format(stored, path)
            sessions = [Session.from_json(each) for each in stored["sessions"]]
            is_own = stored.get("name", path.stem) == path.stem
            return sessions if is_own and all(map(is_well_typed, sessions)) else None
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def write(self, root: Path, settings: Settings, sessions: list[Session]) -> None:
        path = self.path(root, settings)
        write_json(
            path, {"format": FORMAT, "name": path.stem, "sessions": [each.to_json() for each in sessions]}
        )
