"""A history: a folder of runs, each with a point.json that says when and what it measured."""

import json
import os
import shutil
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchgrid.analysis.result import Result, Row
from benchgrid.analysis.results import collect, write_results
from benchgrid.core.cell import KEY_COLUMNS, Cell
from benchgrid.core.errors import UsageError
from benchgrid.core.files import write_json
from benchgrid.core.gpus import of_visible_gpus
from benchgrid.core.host import cpu_name
from benchgrid.core.record import FINISHED, FORMAT, check_format
from benchgrid.core.run import Run
from benchgrid.core.settings import Settings
from benchgrid.core.text import digest, slug
from benchgrid.launch.locks import locked_on_all_hosts

POINT, PREVIOUS = "point.json", "previous"
RETRY_HOURS = 12
KEPT = (*KEY_COLUMNS, "status", "accuracy", "step_ms", "compile_s", "hardware", "threads")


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
    rows: list[Row]
    """One for each cell of the plan. `record` identifies what was measured, and `reused` marks a repeat."""
    failed: bool = False
    """Its gate."""

    def save(self) -> None:
        fields = {name: value for name, value in vars(self).items() if name != "folder"}
        write_json(self.folder / POINT, {"format": FORMAT, **fields}, indent=None)


def read_points(history: Path, damaged: list[Path] | None = None) -> list[Point]:
    """Oldest first. The file is written last, so a folder without one is not yet a point."""
    points = []
    for path in history.glob(f"[!.]*/{POINT}"):
        try:
            data = json.loads(path.read_bytes())
            check_format(data, path)
            fields = ({"failed": False, **data}[name] for name in list(Point.__annotations__)[1:])
            points.append(Point(path.parent, *fields))
        except (ValueError, KeyError, TypeError):
            if damaged is not None:
                damaged.append(path)
    return sorted(points, key=lambda point: (datetime.fromisoformat(point.time), point.folder.name))


def identity(result: Result) -> str | None:
    record = result.record
    if not record.ended:
        return None
    # Stored points hold this digest, in which absent samples differ from empty ones.
    samples = record.samples_ms if record.has_measurements else None
    return digest([record.fingerprint, record.ended, samples, record.wall_s])


def is_same_run(point: Point, results: list[Result]) -> bool:
    """Whether these results are the point's, but for cells that had failed or were not in it."""
    now = {result.cell: identity(result) for result in results}
    shared = [row for row in point.rows if Cell.of(row) in now and row["record"]]
    kept = [row["record"] == now[Cell.of(row)] for row in shared if row["status"] in FINISHED]
    return bool(kept) and all(kept)


def is_failed_try(point: Point, settings: Settings) -> bool:
    """Of this very job. With no label to tell one night from the next, the hours do."""
    recent = datetime.now(UTC) - datetime.fromisoformat(point.time) < timedelta(hours=RETRY_HOURS)
    same = (point.commit, point.label) == (settings.commit, settings.label or "")
    return point.failed and same and bool(point.label or recent)


def similarity(point: Point, run: Run, hardware: str | None) -> tuple[int, bool] | None:
    """How many of the run's cells it has, and whether on this hardware. Other hardware still tells status."""
    cells = {planned.cell for planned in run.plan.grid}
    shared = [row for row in point.rows if row["record"] and Cell.of(row) in cells]
    if not shared or point.source.split()[:1] != run.plan.settings.source.split()[:1]:
        return None
    return len(shared), hardware is None or any(row["hardware"] == hardware for row in shared)


def local_hardware(device: str) -> str | None:
    if device == "cpu":
        return cpu_name()
    return next(iter(of_visible_gpus("name")), None) if device == "cuda" else None


def settle_previous(run: Run, fresh: bool, on_cluster: bool) -> list[str]:
    """Turns baseline=previous into a folder. Returns notices."""
    settings = run.plan.settings
    if not settings.baseline or settings.baseline.casefold() != PREVIOUS or Path(settings.baseline).exists():
        return []
    if not settings.history:
        raise UsageError("baseline: previous is the last comparable run of a history. Set history=DIR too.")
    points = read_points(Path(settings.history).expanduser())[::-1]
    # Typing the command again must not judge the run by itself, which would turn it green.
    results = [] if fresh else collect(run)
    hardware = None if on_cluster else local_hardware(settings.device)
    ranked = [(like, point) for point in points if (like := similarity(point, run, hardware))]
    for _, point in sorted(ranked, key=lambda each: each[0], reverse=True):
        if not (is_same_run(point, results) or is_failed_try(point, settings)):
            settings.baseline = str(point.folder)
            return []
    settings.baseline = "none"
    return [f"{settings.history} holds no comparable run yet, so this one has no baseline."]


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
    for path in [*run.root.glob("*.csv"), *run.root.glob("plan.json")]:
        shutil.copy(path, earlier)
    for folder in [*folders, *["pairs"] * (run.root / "pairs").is_dir()]:
        os.renames(run.root / folder, earlier / folder)


def point_of(folder: Path, results: list[Result], settings: Settings, time: str, seen: set[str]) -> Point:
    rows: list[Row] = []
    versions: dict[str, str] = {}
    for result in results:
        record = identity(result)
        rows.append({**{name: result.row.get(name) for name in KEPT}, **result.cell._asdict()})
        rows[-1] |= {"record": record, "reused": record in seen}
        if result.speedup_is_paired or result.withheld:
            rows[-1]["paired_speedup"] = result.row.get("speedup") if result.speedup_is_paired else None
        env = "" if result.cell.env == "current" else f" in {result.cell.env}"
        versions |= {name + env: version for name, version in result.record.versions.items()}
    label, commit, source = settings.label or "", settings.commit, settings.source
    return Point(folder, time, label, commit, source, versions, settings.speedup_over, rows)


def copy_evidence(run: Run, results: list[Result], folder: Path) -> None:
    """The records, and the logs of what failed. References and dumps are large, and stay behind."""
    for result in results:
        for slot in run.slots(result.planned.spec) if result.planned.spec else []:
            for path in (slot.record, slot.failure, *[slot.log] * (not result.sound)):
                target = folder / path.relative_to(run.root)
                if path.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, target)
    if (run.root / "pairs").is_dir():
        shutil.copytree(run.root / "pairs", folder / "pairs", dirs_exist_ok=True)
    Run(folder, replace(run.plan, settings=replace(run.plan.settings, history=None, baseline="none"))).save()
    write_results(folder / "results.csv", results)


def add_to_history(run: Run, results: list[Result], history: Path, failed: bool = False) -> None:
    """The same command, redoing only failures, completes its point. One that measures nothing adds none."""
    history.mkdir(parents=True, exist_ok=True)
    with locked_on_all_hosts(history / ".lock"):
        points = read_points(history)
        known = {None, *(row["record"] for point in points for row in point.rows)}
        new = [result.record.ended for result in results if identity(result) not in known]
        if not new:
            return
        cells, settings = {result.cell for result in results}, run.plan.settings
        own = next(
            (
                point
                for point in reversed(points)
                if (point.commit, point.label) == (settings.commit, settings.label or "")
                and all(Cell.of(row) in cells for row in point.rows)
                and is_same_run(point, results)
            ),
            None,
        )
        time = own.time if own else max(new)
        name = f"{stamp(datetime.fromisoformat(time))}-{slug(run.plan.settings.suite)}"
        folder = own.folder if own else history / f"{name}-{digest(list(map(identity, results)))[:6]}"
        seen = {row["record"] for point in points if point is not own for row in point.rows if row["record"]}
        copy_evidence(run, results, folder)
        replace(point_of(folder, results, run.plan.settings, time, seen), failed=failed).save()
