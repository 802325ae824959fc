"""Joins the runs of several shards, from folders or zipped CI artifacts."""

import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchgrid.analysis.results import result_of
from benchgrid.core.cell import Cell
from benchgrid.core.errors import UsageError
from benchgrid.core.metrics import DEFAULT_GATE
from benchgrid.core.redaction import TEXT_FILES, copy_without_secrets
from benchgrid.core.rounds import stored_rounds
from benchgrid.core.run import Plan, PlannedCell, Run
from benchgrid.timing.timed_model import TimedModel


def runs_in(source: Path, scratch: Path, but: Path | None) -> Iterator[Run]:
    """A run, a zip, or a folder that holds either at any depth."""
    if source.is_file():
        unpacked = scratch / str(len(list(scratch.iterdir()))) / source.stem
        try:
            with zipfile.ZipFile(source) as archive:
                archive.extractall(unpacked)
        except (zipfile.BadZipFile, EOFError):
            raise UsageError(f"{source} is not a zip file, or is cut short. Download it again.") from None
        source = unpacked
    if (source / "plan.json").is_file():
        yield Run.open(source)
    elif source.is_dir():
        for inner in sorted(source.iterdir()):
            if (inner.is_dir() or inner.suffix == ".zip") and not inner.name.startswith((".", "__MACOSX")):
                yield from runs_in(inner, scratch, but) if inner.resolve() != (but and but.resolve()) else ()


def gather(sources: list[Path], scratch: Path, but: Path | None = None) -> list[tuple[str, Run]]:
    """Each run with a name for messages. `but` is an earlier merge, which is no source of its own."""
    found = []
    for source in sources:
        runs = list(runs_in(source, scratch, but))
        if not runs:
            problem = "holds no run (a folder with a plan.json)" if source.exists() else "does not exist"
            raise UsageError(f"{source} {problem}. Name a run's folder, or a zip of one.")
        found += [(str(source if len(runs) == 1 else run.root.name), run) for run in runs]
    return found


def gated(run: Run, planned: PlannedCell) -> dict[str, object]:
    model = TimedModel({planned.cell: run.slots(planned.spec)}) if planned.spec else None
    row = result_of(run, planned, model).row
    return {name: row[name] for name in DEFAULT_GATE}


def check_alike(runs: list[tuple[str, Run]]) -> None:
    (first_name, first), seen = runs[0], dict[Cell, tuple[str, str]]()
    for name, run in runs:
        for key in ("replicates", "measure", "compare", "threshold"):
            if getattr(run.plan.settings, key) != getattr(first.plan.settings, key):
                raise UsageError(f"{first_name} and {name} differ in {key}. Run all shards with one config.")
        for planned in run.plan.grid:
            if planned.spec:
                other, fingerprint = seen.setdefault(planned.cell, (name, planned.spec.fingerprint))
                if fingerprint != planned.spec.fingerprint:
                    raise UsageError(
                        f"{other} and {name} conflict: they have different settings, model source or "
                        f"packages for {planned.cell.label}. Run all shards from one commit and config."
                    )


def join(runs: list[tuple[str, Run]]) -> tuple[Plan, dict[Cell, Run]]:
    """The whole grid's plan, and the run that holds each cell's records."""
    check_alike(runs)
    grid: dict[Cell, PlannedCell] = {}
    owners: dict[Cell, tuple[str, Run]] = {}
    for name, run in runs:
        for planned in run.plan.grid:
            grid.setdefault(planned.cell, planned)
        for planned in run.plan.cells:
            if planned.shard in run.plan.absent_shards:
                continue
            if planned.cell in owners:
                other_name, other = owners[planned.cell]
                ours, theirs = gated(run, planned), gated(other, grid[planned.cell])
                if ours["status"] == "missing" or ours == theirs:
                    continue
                if theirs["status"] != "missing":
                    metric = next(metric for metric in ours if ours[metric] != theirs[metric])
                    raise UsageError(
                        f"{other_name} and {name} conflict: {planned.cell.label} has {metric} "
                        f"{theirs[metric]} in one and {ours[metric]} in the other. Leave one of them out."
                    )
            grid[planned.cell], owners[planned.cell] = planned, (name, run)
    absent = sorted({planned.shard for cell, planned in grid.items() if cell not in owners})
    # Shard numbers of different sweeps may coincide, so only absent cells keep theirs.
    cells = [replace(planned, shard=0) if cell in owners else planned for cell, planned in grid.items()]
    plan = Plan(cells, runs[0][1].plan.settings, absent_shards=absent)
    return plan, {cell: run for cell, (_, run) in owners.items()}


def copy_file(source: str, target: str) -> None:
    if source.endswith(TEXT_FILES):
        copy_without_secrets(Path(source), Path(target))
    else:
        shutil.copy2(source, target)


def merge(runs: list[tuple[str, Run]], root: Path) -> Run:
    plan, owners = join(runs)
    merged = Run(root, plan)
    for planned in plan.cells:
        if not planned.spec:
            continue
        owner = owners.get(planned.cell)
        if owner and owner.root.resolve() == root.resolve():
            continue
        # An earlier merge into this folder must not answer for a shard that is absent now.
        for slot in merged.slots(planned.spec):
            slot.record.unlink(missing_ok=True)
            slot.failure.unlink(missing_ok=True)
        for folder in (planned.cell.folder, planned.spec.reference):
            if owner and (owner.root / folder).is_dir():
                shutil.copytree(
                    owner.root / folder, root / folder, dirs_exist_ok=True, copy_function=copy_file
                )
    for _, run in runs:
        for path in stored_rounds(run.root) if run.root.resolve() != root.resolve() else []:
            copy_without_secrets(path, root / path.relative_to(run.root))
    merged.save()
    return merged
