"""`benchgrid import`: tells a file's kind by its content, and stores what it holds as runs."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

from benchgrid.analysis.history import point_of, stamp
from benchgrid.analysis.results import collect
from benchgrid.baselines.pytorch_csv import outcome_columns, read_table
from benchgrid.core.backends import backend_named
from benchgrid.core.cell import MODE_ALIASES, MODES, Cell
from benchgrid.core.devices import DEVICE_ALIASES
from benchgrid.core.errors import UsageError, choose
from benchgrid.core.files import read_text, write_json
from benchgrid.core.metrics import DEFAULT_GATE
from benchgrid.core.precisions import PRECISION_ALIASES
from benchgrid.core.record_parts import Origin
from benchgrid.core.run import Plan, PlannedCell, Run, Slot
from benchgrid.core.spec import Spec
from benchgrid.core.text import count, digest, slug
from benchgrid.core.variants import Variant
from benchgrid.formats.imported import Imported
from benchgrid.formats.pytorch_runner import read_pytorch
from benchgrid.formats.xla_runner import TOOL as XLA_RUNNER
from benchgrid.formats.xla_runner import read_xla
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import settings_of


def why_unreadable(path: Path, text: str, columns: list[str]) -> str:
    first = text.lstrip().partition("\n")[0]
    if not first:
        return "it is empty."
    if any("target" in column for column in columns):
        return "it holds speed-up targets, not measurements. Import the runner's performance CSV."
    if first.startswith(("# Datetime", "# ARGS", "# Workload")):
        return "it is a summary by aggregate.py. Import the results.jsonl behind it."
    if path.suffix in (".yaml", ".yml", ".txt"):
        return f"it holds no results. For PyTorch's settings and model lists, use pytorch_files={path}."
    if first.startswith("suite,model"):
        return "it is benchgrid's own. Name its run's folder, or use it as baseline=."
    return "it is neither pytorch/xla's results.jsonl nor a performance or accuracy CSV of PyTorch's runner."


def read_file(path: Path, given: dict[str, str], runs: dict[Any, Imported]) -> Iterator[str]:
    text = read_text(path)
    if text.lstrip().startswith("{"):
        return read_xla(path, given, runs)
    columns, notices = read_table(path, most_lines=100)[0], list[str]()
    if not (outcome_columns(columns) or "speedup" in columns):
        raise UsageError(f"{path}: {why_unreadable(path, text, columns)}")
    if not (rows := read_table(path, notices=notices)[1]):
        raise UsageError(f"{path}: it has a header and no rows. Name a file with results.")
    return chain(notices, read_pytorch(path, columns, rows, given, runs))


def checked(options: dict[str, str]) -> tuple[dict[str, str], datetime | None]:
    given = dict(options)
    for name, aliases in (("precision", PRECISION_ALIASES), ("device", DEVICE_ALIASES)):
        given |= {name: aliases.get(given[name].casefold(), given[name])} if name in given else {}
    try:
        given |= {"mode": choose(given["mode"], MODES, "mode", MODE_ALIASES)} if "mode" in given else {}
    except ValueError as problem:
        raise UsageError(f"--mode: {problem}") from None
    try:
        time = datetime.fromisoformat(given.pop("time")) if "time" in given else None
    except ValueError:
        raise UsageError(
            f"--time: '{options['time']}' is not a time. Write it as 2026-01-31T22:00."
        ) from None
    return given, time and time.replace(tzinfo=time.tzinfo or UTC)


def read_files(paths: list[Path], options: dict[str, str]) -> tuple[list[Imported], list[str]]:
    """All are read before anything is written."""
    given, time = checked(options)
    runs: dict[Any, Imported] = {}
    notices = [notice for path in paths for notice in read_file(path, given, runs)]
    for run in runs.values():
        if time and run.speedup_over == "eager":
            run.time = time
        elif time:
            notices.append("--time does not apply to results.jsonl, whose rows have their own.")
    if repeats := sum(run.repeats for run in runs.values()):
        notices.append(f"{count(repeats, 'row')} repeated an earlier one, and replaced it.")
    return sorted(runs.values(), key=lambda run: run.time), list(dict.fromkeys(notices))


def spec_of(cell: Cell, fingerprint: str, source: str) -> Spec:
    """Enough to find and read its record. Nothing can be measured from it."""
    model, backend = {"source": source, "folder": ""}, backend_named(cell.backend)
    return Spec(
        cell,
        fingerprint,
        model,
        cell.precision,
        backend,
        Variant(),
        "",
        {},
        "",
        {},
        False,
        None,
        0,
        0,
        0,
        "time",
    )


def write_run(imported: Imported, history: Path) -> Run:
    first, time, source = (
        next(iter(imported.cells)),
        imported.time.isoformat(),
        f"imported from {imported.tool}",
    )
    # A results.jsonl that has grown replaces its run. CSVs of one time may be about different things.
    about = sorted({cell[:1] + cell[2:-1] for cell in imported.cells}) if imported.tool != XLA_RUNNER else []
    mark = digest([time, imported.hardware, about])
    settings = replace(
        settings_of(load_config({}), first.suite, first.device, source),
        baseline="none",
        gate=list(DEFAULT_GATE),
        speedup_over=imported.speedup_over,
    )
    specs = {cell: spec_of(cell, mark, source) for cell in imported.cells}
    folder = history / f"{stamp(imported.time)}-{slug(first.suite)}-{mark[:6]}"
    run = Run(folder, Plan([PlannedCell(cell, spec) for cell, spec in specs.items()], settings))
    for cell, found in imported.cells.items():
        slot = Slot(folder, specs[cell], 1)
        origin = Origin(cell, mark, measure="time", ended=time, spec=specs[cell].to_json())
        notes = [f"not proven: {source}", *found.notes]
        record = replace(found, origin=origin, hardware=imported.hardware, notes=notes)
        written, other = (slot.record, slot.failure) if record.status == "ok" else (slot.failure, slot.record)
        write_json(written, record.to_json())
        other.unlink(missing_ok=True)
    run.save()
    point_of(folder, collect(run), settings, time, set()).save()
    return run
