"""Two cells that are timed in turns, and what their rounds say."""

from __future__ import annotations

import json
import math
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchgrid.core import stats
from benchgrid.core.record import check_format
from benchgrid.core.spec import Spec
from benchgrid.core.text import digest, slug

# One for each pair of processes: its `blocks` of rounds as log ratios, and each side's costs.
Session = dict[str, Any]

# The interval is looked at up to this often, and each look gets its share of the error rate.
LOOKS = (8, 14, 24, 40, 70, 120, 200, 400)


def threshold_of(metric: str, settings: dict[str, Any]) -> float:
    """Compile time and memory vary more between equal processes than anyone would want to hear of."""
    return max(settings["threshold"] / 100, {"compile_s": 0.10, "peak_mem_mb": 0.05}.get(metric, 0))


def block_ratio(blocks: list[float], cells: int) -> stats.Estimate:
    return stats.trimmed_ratio(blocks, stats.confidence_for(cells * len(LOOKS)))


def process_ratio(sessions: list[Session], metric: str, cells: int) -> stats.Estimate | None:
    """From one value for each process."""
    ratios = [
        each["b"][metric] / each["a"][metric] for each in sessions if each["a"][metric] and each["b"][metric]
    ]
    return stats.typical(ratios, stats.confidence_for(cells)) if ratios else None


def step_ratio(sessions: list[Session], cells: int) -> stats.Estimate | None:
    """B's step time over A's."""
    estimates = [block_ratio(session["blocks"], cells) for session in sessions if session["blocks"]]
    if not estimates:
        return process_ratio(sessions, "step_ms", cells)
    logs, widths = [math.log(each.value) for each in estimates], list(map(stats.half_width, estimates))
    if math.inf in widths:
        return stats.Estimate(math.exp(statistics.fmean(logs)))
    # Rounds cannot cancel a process's own luck, such as where its memory lies. Further pairs show it.
    between = (max(logs) - min(logs)) / len(logs)
    return stats.around(statistics.fmean(logs), max(math.hypot(*widths) / len(widths), between))


@dataclass
class Pair:
    a: Spec
    b: Spec

    def path(self, root: Path, settings: dict[str, Any]) -> Path:
        rules = [settings[name] for name in ("threshold", "compare_budget", "alternate", "replicates")]
        name = digest([self.a.fingerprint, self.b.fingerprint, rules])
        return root / "pairs" / slug(self.a.cell.model) / f"{name}.json"

    def read(self, root: Path, settings: dict[str, Any]) -> dict[str, Any] | None:
        path = self.path(root, settings)
        try:
            stored = json.loads(path.read_bytes())
            check_format(stored, path)
            return stored if "sessions" in stored else None
        except (OSError, ValueError, KeyError, TypeError):
            return None
