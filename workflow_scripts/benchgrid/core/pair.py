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
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec
from benchgrid.core.text import digest, slug

# One for each pair of processes: its `rounds` as log ratios, and each side's costs.
Session = dict[str, Any]

# The interval is looked at up to this often, and each look gets its share of the error rate.
LOOKS = (12, 24, 50, 100, 200, 400, 800, 2000)
# Of whole processes; in rounds, half as many.
MOST_SESSIONS = 8
# The standard deviation of the log ratio between pairs of equal processes, and how many an interval spans.
USUAL_LUCK, LUCK_MULTIPLE = 0.005, 2.5


def threshold_of(metric: str, settings: Settings) -> float:
    """Compile time and memory vary more between equal processes than anyone would want to hear of."""
    return max(settings.threshold / 100, {"compile_s": 0.10, "peak_mem_mb": 0.05}.get(metric, 0))


def round_ratio(rounds: list[float], cells: int) -> stats.Estimate:
    return stats.trimmed_ratio(rounds, stats.confidence_for(cells * len(LOOKS)))


def process_ratio(sessions: list[Session], metric: str, cells: int) -> stats.Estimate | None:
    """From one value for each process."""
    ratios = [
        each["b"][metric] / each["a"][metric] for each in sessions if each["a"][metric] and each["b"][metric]
    ]
    return stats.typical(ratios, stats.confidence_for(cells)) if ratios else None


def step_ratio(sessions: list[Session], cells: int) -> stats.Estimate | None:
    """B's step time over A's."""
    estimates = [round_ratio(session["rounds"], cells) for session in sessions if session["rounds"]]
    if not estimates:
        return process_ratio(sessions, "step_ms", cells)
    # A session of too few rounds for an interval must not take away that of the others.
    bounded = [each for each in estimates if each.high]
    if not bounded:
        return stats.Estimate(statistics.geometric_mean(each.value for each in estimates))
    logs, widths = [math.log(each.value) for each in bounded], list(map(stats.half_width, bounded))
    precisions = [1 / (width**2 + (LUCK_MULTIPLE * USUAL_LUCK) ** 2) for width in widths]
    weights = [precision / sum(precisions) for precision in precisions]
    middle = sum(weight * log for weight, log in zip(weights, logs))
    within = math.hypot(*(weight * width for weight, width in zip(weights, widths)))
    # Rounds cannot cancel a process's own luck, such as where its memory lies. A few pairs say little
    # about it, so their scatter is pooled with two pairs' worth of what is usual.
    scatter = len(logs) * sum(weight * (log - middle) ** 2 for weight, log in zip(weights, logs))
    luck = math.sqrt((2 * USUAL_LUCK**2 + scatter) / (len(logs) + 1))
    return stats.around(middle, max(within, LUCK_MULTIPLE * luck * math.hypot(*weights)))


@dataclass
class Pair:
    a: Spec
    b: Spec

    def path(self, root: Path, settings: Settings) -> Path:
        rules = [settings.threshold, settings.compare_budget, settings.alternate, settings.replicates]
        name = digest([self.a.fingerprint, self.b.fingerprint, rules])
        return root / "pairs" / slug(self.a.cell.model) / f"{name}.json"

    def read(self, root: Path, settings: Settings) -> dict[str, Any] | None:
        path = self.path(root, settings)
        try:
            stored = json.loads(path.read_bytes())
            check_format(stored, path)
            return stored if "sessions" in stored else None
        except (OSError, ValueError, KeyError, TypeError):
            return None
