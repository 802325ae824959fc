"""`baseline=previous`: the last run of a history that passed or was accepted."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from benchgrid.analysis.expectations import is_declined
from benchgrid.analysis.history import Point, add_to_history, gated_by, is_same_run, read_points
from benchgrid.analysis.result import Result
from benchgrid.core.cell import Cell
from benchgrid.core.devices import local_hardware
from benchgrid.core.errors import UsageError
from benchgrid.core.run import Run
from benchgrid.core.settings import Settings

PREVIOUS = "previous"


def names_previous(baseline: str | None) -> bool:
    return bool(baseline and baseline.casefold() == PREVIOUS and not Path(baseline).exists())


def history_for_previous(settings: Settings) -> Path:
    if not settings.history:
        raise UsageError("baseline: previous is the last good run of a history. Name the history too.")
    return Path(settings.history).expanduser()


def similarity(point: Point, run: Run, hardware: str | None) -> tuple[int, bool] | None:
    """How many of the run's cells it has, and whether on this hardware. Other hardware still tells status."""
    cells = {planned.cell for planned in run.plan.grid}
    shared = [row for row in point.rows if row["record"] and Cell.of(row) in cells]
    if not shared or point.source.split()[:1] != run.plan.settings.source.split()[:1]:
        return None
    return len(shared), hardware is None or any(row["hardware"] == hardware for row in shared)


def good_points(points: list[Point], settings: Settings) -> list[Point]:
    """A pass counts only if it could have failed as this run can. Where none could, the others serve."""
    good, is_red = [], False
    for point in points:
        if point.accepted or (not point.failed and (point.followed_history or not is_red)):
            good.append(point)
        is_red = bool(good) and good[-1] is not point
    wanted = set(gated_by(settings))
    return [point for point in good if point.accepted or wanted <= set(point.gated or wanted)] or good


def settle_previous(run: Run, lasting: Mapping[Cell, str | None], on_this_host: bool) -> list[str]:
    """Turns baseline=previous into a folder, and returns notices. `lasting` names the records that stay."""
    settings = run.plan.settings
    if not names_previous(settings.baseline):
        return []
    points = sorted(read_points(history_for_previous(settings)), key=lambda point: point.standing_since)
    hardware = local_hardware(settings.device) if on_this_host else None
    likeness = {point.folder: similarity(point, run, hardware) for point in points}
    points = [point for point in points if likeness[point.folder]]
    # The same command again must not judge the run by itself, unless that was accepted.
    kept = {planned.cell: lasting.get(planned.cell) for planned in run.plan.cells}
    if points and not points[-1].accepted and is_same_run(points[-1], kept):
        points.pop()
    settings.follows_history = True
    if good := good_points(points, settings):
        settings.baseline = str(max(reversed(good), key=lambda point: likeness[point.folder] or ()).folder)
        return []
    if points:  # it still shows what has become worse, and its own failures are not expected
        settings.baseline = str(points[0].folder)
        return [f"No run of {settings.history} has passed, so the baseline is its first."]
    settings.baseline = "none"
    return [f"{settings.history} holds no comparable run yet, so this one has no baseline."]


def accept_into_history(run: Run, results: list[Result], lost_too: bool) -> tuple[Point | None, list[Result]]:
    """The point that later runs are judged by, or else the cells that keep it from being that."""
    history = history_for_previous(run.plan.settings)
    if run.plan.shard or run.plan.absent_shards:
        raise UsageError(
            "a shard is no point of the history. Accept all shards at once: benchgrid accept RUN..."
        )
    steady = [result for result in results if result.planned.spec and not result.planned.flaky]
    declined = [result for result in steady if is_declined(result, lost_too)]
    if declined or not any(result.identity for result in results):
        return None, declined
    return add_to_history(run, results, history, accepted=datetime.now(UTC).isoformat()), []
