"""A history: a folder of runs, each with a point.json that says when and what it measured."""

import json
import os
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from benchgrid.analysis.result import Result
from benchgrid.analysis.results import write_results
from benchgrid.analysis.stored_answers import copy_main_answers
from benchgrid.core.cell import Cell
from benchgrid.core.files import write_json
from benchgrid.core.record import FINISHED, FORMAT, check_format
from benchgrid.core.redaction import copy_without_secrets
from benchgrid.core.rounds import stored_rounds
from benchgrid.core.run import Run
from benchgrid.core.settings import Settings
from benchgrid.core.spec import LEVELS
from benchgrid.core.text import digest, slug
from benchgrid.core.typed_json import Json, parsed
from benchgrid.launch.locks import locked_on_all_hosts

POINT = "point.json"
KEPT = ("status", "accuracy", "step_ms", "compile_s", "hardware", "threads")
KEPT_WITH_EARLIER_RECORDS = ["plan.json", "plan.csv", "results.csv", "summary.csv", "diff.csv", "deploy.csv"]
KEPT_WITH_EARLIER_RECORDS += ["losses.csv", "compare.csv"]


class PointRow(TypedDict):
    """Beside the fields of its cell."""

    status: str
    accuracy: str | None
    step_ms: float | None
    compile_s: float | None
    hardware: str | None
    threads: int | None
    record: str | None
    """Identifies what was measured."""
    reused: bool
    paired_speedup: NotRequired[float | None]


@dataclass
class Point:
    folder: Path
    time: str
    label: str
    commit: str
    source: str
    """Built-in, the user's own, a checkout, or another tool."""
    versions: dict[str, str]
    over: str
    """The backend that its trends are relative to."""
    rows: list[Json]
    """One for each cell of the plan: the fields of a `Cell` and of a `PointRow`."""
    failed: bool = False
    """Its gate."""
    accepted: str = ""
    """When someone made it the baseline of later runs."""
    gated: list[str] | None = None
    """The metrics that it measured and was judged on. None where an earlier version did not say."""
    followed_history: bool = True
    """Whether its baseline was `previous`."""
    in_sets: bool = False
    """Whether it was timed in sets of rounds. Released versions gave each cell a control of its own."""

    @property
    def is_good(self) -> bool:
        return bool(self.accepted) or not self.failed

    @property
    def standing_since(self) -> datetime:
        return datetime.fromisoformat(self.accepted or self.time)

    def save(self) -> None:
        fields = {name: value for name, value in vars(self).items() if name != "folder"}
        write_json(self.folder / POINT, {"format": FORMAT, **fields}, indent=None)


def read_point(folder: Path) -> Point | None:
    """None if it is absent or damaged."""
    try:
        data = json.loads((folder / POINT).read_bytes())
        check_format(data, folder / POINT)
        point = parsed(Point, {**data, "folder": folder})
        parsed(list[PointRow], point.rows)
        parsed(list[Cell], list(map(Cell.of, point.rows)))
        return point if datetime.fromisoformat(point.time).tzinfo and point.standing_since.tzinfo else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def read_points(history: Path, damaged: list[Path] | None = None) -> list[Point]:
    """Oldest first. The file is written last, so a folder without one is not yet a point."""
    found = {path: read_point(path.parent) for path in history.glob(f"[!.]*/{POINT}")}
    if damaged is not None:
        damaged += [path for path, point in found.items() if not point]
    points = filter(None, found.values())
    return sorted(points, key=lambda point: (datetime.fromisoformat(point.time), point.folder.name))


def is_same_run(point: Point, now: dict[Cell, str | None]) -> bool:
    """Whether these identities are the point's, but for cells that had failed or were not in it."""
    shared = [row for row in point.rows if Cell.of(row) in now and row["record"]]
    kept = [row["record"] == now[Cell.of(row)] for row in shared if row["status"] in FINISHED]
    return bool(kept) and all(kept)


def damaged_points(history: str | None) -> list[str]:
    """As notices."""
    damaged: list[Path] = []
    if history:
        read_points(Path(history).expanduser(), damaged)
    return [f"{path} is damaged, so its run is left out of the trends. Restore it." for path in damaged]


def stamp(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y%m%dT%H%M%S")


def keep_earlier(run: Run) -> None:
    """Moves what is about to be measured anew into a run of its own."""
    folders = [planned.cell.folder for planned in run.plan.cells if (run.root / planned.cell.folder).is_dir()]
    if not folders:
        return
    earlier = run.root / "earlier" / f"{stamp(datetime.now(UTC))}-{os.getpid()}"
    earlier.mkdir(parents=True)
    for path in filter(Path.is_file, (run.root / name for name in KEPT_WITH_EARLIER_RECORDS)):
        copy_without_secrets(path, earlier / path.name)
    for path in stored_rounds(run.root):  # cells that this call leaves out still need them
        copy_without_secrets(path, earlier / path.relative_to(run.root))
    for name in folders:
        os.renames(run.root / name, earlier / name)


def gated_by(settings: Settings) -> list[str]:
    """With each level of measuring, since even the counts of work differ between them."""
    return [*settings.gate, *LEVELS[: LEVELS.index(settings.measure) + 1]]


def point_of(folder: Path, results: list[Result], settings: Settings, time: str, seen: set[str]) -> Point:
    rows: list[Json] = []
    versions: dict[str, str] = {}
    for result in results:
        rows.append({**result.cell._asdict(), **{name: result.row[name] for name in KEPT}})
        rows[-1] |= {"record": result.identity, "reused": result.identity in seen}
        if result.speedup_is_paired or result.withheld:
            rows[-1]["paired_speedup"] = result.row.speedup if result.speedup_is_paired else None
        env = "" if result.cell.env == "current" else f" in {result.cell.env}"
        versions |= {name + env: version for name, version in result.record.versions.items()}
    label, commit, source = settings.label or "", settings.commit, settings.source
    point = Point(folder, time, label, commit, source, versions, settings.speedup_over, rows)
    point.gated, point.followed_history = gated_by(settings), settings.follows_history
    point.in_sets = any(result.in_rounds for result in results)
    return point


def copy_evidence(run: Run, results: list[Result], folder: Path) -> None:
    """The records, the logs of what failed, and the main answers of the user's own models."""
    for result in results:
        for slot in run.slots(result.planned.spec) if result.planned.spec else []:
            for path in (slot.record, slot.failure, *([slot.log] if not result.sound else [])):
                target = folder / path.relative_to(run.root)
                if path.exists():
                    copy_without_secrets(path, target)
    specs = (result.planned.spec for result in results)
    for reference in {spec.reference for spec in specs if spec and run.plan.settings.source == "own"}:
        copy_main_answers(run.root / reference, folder / reference)
    for path in stored_rounds(run.root):
        copy_without_secrets(path, folder / path.relative_to(run.root))
    settings = replace(run.plan.settings, history=None, baseline="none", follows_history=False)
    Run(folder, replace(run.plan, settings=settings)).save()
    write_results(folder / "results.csv", results)


def point_to_complete(points: list[Point], now: dict[Cell, str | None], settings: Settings) -> Point | None:
    """That of the same command, which has now redone only its failures. A baseline is never rewritten."""
    for point in reversed(points):
        is_this_jobs = (point.commit, point.label) == (settings.commit, settings.label or "")
        is_a_baseline = point.accepted or point.folder.resolve() == Path(settings.baseline or "").resolve()
        has_no_other_cells = all(Cell.of(row) in now for row in point.rows)
        if is_this_jobs and not is_a_baseline and has_no_other_cells and is_same_run(point, now):
            return point
    return None


def add_to_history(
    run: Run, results: list[Result], history: Path, failed: bool = False, accepted: str = ""
) -> Point | None:
    """Returns the run's point. A run that has measured nothing gets no new one, unless it is accepted."""
    history.mkdir(parents=True, exist_ok=True)
    with locked_on_all_hosts(history / ".lock"):
        points, now = read_points(history), {result.cell: result.identity for result in results}
        for point in reversed(points):
            if {Cell.of(row): row["record"] for row in point.rows} == now:
                # Another baseline may fail a run that passed. Only acceptance undoes a failure.
                if accepted or (failed and not point.failed and point is points[-1]):
                    point.failed, point.accepted = point.failed or failed, accepted or point.accepted
                    point.save()
                return point
        known = {None, *(row["record"] for point in points for row in point.rows)}
        new = [result.record.origin.ended for result in results if result.identity not in known]
        if not (new or accepted):
            return None
        own = point_to_complete(points, now, run.plan.settings)
        time = own.time if own else max(new, default=accepted)
        name = f"{stamp(datetime.fromisoformat(time))}-{slug(run.plan.settings.suite)}"
        folder = own.folder if own else history / f"{name}-{digest(list(now.values()))[:6]}"
        seen = {row["record"] for point in points if point is not own for row in point.rows if row["record"]}
        copy_evidence(run, results, folder)
        point = point_of(folder, results, run.plan.settings, time, seen)
        point.failed, point.accepted = failed, accepted
        point.save()
        return point
