"""The file that a released version wrote for each pair of `compare`, and the ratios that it gave."""

import json
import math
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from benchgrid.core.record import check_format
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec
from benchgrid.core.stats import Estimate, confidence_for, half_width
from benchgrid.core.text import digest, slug
from benchgrid.core.typed_json import parsed
from benchgrid.timing.intervals import around, t_critical, trimmed_error, trimmed_mean, typical

# How often the interval could be looked at.
LOOKS = 8
# The standard deviation of the log ratio between pairs of equal processes, and how many an interval spans.
PROCESS_SD, SD_MULTIPLE = 0.005, 2.5
# A set of processes whose whole interval is this far from the median set's ratio is left out.
OUTLYING, FEWEST_AGREEING = 0.04, 3


@dataclass
class Costs:
    """Of one process."""

    step_ms: float | None = None
    compile_s: float | None = None
    peak_mem_mb: float | None = None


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


def path_of(root: Path, a: Spec, b: Spec, settings: Settings) -> Path:
    rules = [settings.threshold, settings.compare_budget, settings.alternate, settings.replicates]
    return root / "pairs" / slug(a.cell.model) / f"{digest([a.fingerprint, b.fingerprint, rules])}.json"


def read_sessions(path: Path) -> list[Session]:
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored, path)
        sessions = parsed(list[Session], stored["sessions"])
        return sessions if stored.get("name", path.stem) == path.stem else []
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []


def round_ratio(session: Session, cells: int) -> Estimate:
    rounds, confidence = session.rounds, confidence_for(cells * LOOKS)
    if len(rounds) < 3:
        return Estimate(math.exp(statistics.fmean(rounds)))
    if session.stalls:
        return typical(list(map(math.exp, rounds)), confidence)
    error, freedom = trimmed_error(rounds)
    return around(trimmed_mean(rounds), t_critical(confidence, freedom) * error)


def without_outliers(estimates: list[Estimate]) -> list[Estimate]:
    """Now and then a threaded process is a seventh slower for all its life. Two thirds outvote the rest."""
    middle = statistics.median(math.log(each.value) for each in estimates)
    kept = [each for each in estimates if abs(math.log(each.value) - middle) < OUTLYING + half_width(each)]
    return kept if len(kept) >= max(FEWEST_AGREEING, 2 * len(estimates) / 3) else estimates


def step_ratio(sessions: list[Session], cells: int) -> Estimate:
    """B's step time over A's. At least one of the sessions has rounds."""
    estimates = [round_ratio(session, cells) for session in sessions if session.rounds]
    # A session of too few rounds for an interval must not take away that of the others.
    bounded = [each for each in estimates if each.high]
    if not bounded:
        return Estimate(statistics.geometric_mean(each.value for each in estimates))
    bounded = without_outliers(bounded)
    logs, widths = [math.log(each.value) for each in bounded], list(map(half_width, bounded))
    precisions = [1 / (width**2 + (SD_MULTIPLE * PROCESS_SD) ** 2) for width in widths]
    weights = [precision / sum(precisions) for precision in precisions]
    middle = sum(weight * log for weight, log in zip(weights, logs, strict=True))
    within = math.hypot(*(weight * width for weight, width in zip(weights, widths, strict=True)))
    # Rounds cannot cancel a process's own bias, such as where its memory lies. A few pairs say little
    # about it, so their scatter is pooled with two pairs' worth of what is usual.
    scatter = len(logs) * sum(weight * (log - middle) ** 2 for weight, log in zip(weights, logs, strict=True))
    between = math.sqrt((2 * PROCESS_SD**2 + scatter) / (len(logs) + 1))
    return around(middle, max(within, SD_MULTIPLE * between * math.hypot(*weights)))
