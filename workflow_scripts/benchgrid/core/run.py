"""A run's folder: its stored plan, and where each process's files lie."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from benchgrid.core.cell import KEY_COLUMNS, Cell
from benchgrid.core.errors import UsageError
from benchgrid.core.files import write_csv, write_json
from benchgrid.core.margins import judged
from benchgrid.core.record import FORMAT, DamagedRecordError, Record, check_format
from benchgrid.core.record_file import read_record
from benchgrid.core.redaction import HIDES_SECRETS, with_text_redacted, without_secrets
from benchgrid.core.serving import Deployment
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec, includes, with_whole_control
from benchgrid.core.typed_json import Json, loaded, parsed

# Of an entry: the keys that are read after measuring.
ENTRY_TYPES = {"source": str, "folder": str, "quality": str, "new_tokens": int, "accumulate": int}


@dataclass
class PlannedCell:
    cell: Cell
    spec: Spec | None
    """None if the cell is skipped."""
    reason: str = ""
    flaky: str = ""
    shard: int = 1
    deployments: list[Deployment] = field(default_factory=list)
    """In which it is put under load."""


@dataclass
class Plan:
    grid: list[PlannedCell]
    """All shards' cells, so that a merge can name what an absent shard held."""
    settings: Settings
    shard: tuple[int, int] | None = None
    command: list[str] = field(default_factory=list)
    absent_shards: list[int] = field(default_factory=list)

    @cached_property
    def cells(self) -> list[PlannedCell]:
        return [planned for planned in self.grid if not self.shard or planned.shard == self.shard[0]]

    @cached_property
    def pairs(self) -> list[tuple[PlannedCell, PlannedCell]]:
        """Of `compare`, as A and B."""
        sides = self.settings.compare
        if not sides:
            return []
        by_cell = {planned.cell: planned for planned in self.cells}
        return [(by_cell[a], by_cell[b]) for a, b in sides.pairs_among(by_cell)]

    @cached_property
    def measured_cells(self) -> int:
        return sum(planned.spec is not None for planned in self.grid)

    def is_sound(self) -> bool:
        """Of what the types of its fields do not say."""
        entries = [each.spec.model for each in self.grid if each.spec]
        return (
            (not self.command or bool({"snakemake", "benchgrid"} & {*self.command[:2]}))
            and all(
                type(each.get(key, kind())) is kind for each in entries for key, kind in ENTRY_TYPES.items()
            )
            and all(isinstance(each.get("tolerance") or 0, (int, float)) for each in entries)
        )

    @property
    def replicates(self) -> range:
        return range(1, self.settings.replicates + 1)


class Slot(NamedTuple):
    """The files of one process. The fingerprint is in their names, so undoing a setting costs nothing."""

    root: Path
    spec: Spec
    replicate: int

    def relative(self, suffix: str) -> str:
        return f"{self.spec.cell.folder}/{self.spec.fingerprint}.r{self.replicate}{suffix}"

    @property
    def record(self) -> Path:
        return self.root / self.relative(".json")

    @property
    def failure(self) -> Path:
        return self.root / self.relative(".failed.json")

    @property
    def log(self) -> Path:
        return self.root / self.relative(".log")

    @property
    def control_log(self) -> Path:
        return self.root / self.relative(".control.txt")

    @property
    def dumps(self) -> Path:
        return self.root / self.relative("")

    @property
    def explanation(self) -> Path:
        """The folder of what `benchgrid explain` found."""
        return self.root / self.relative(".explain")

    @property
    def findings(self) -> Path:
        return self.explanation / "findings.json"

    def findings_on(self, record: Record) -> Json | None:
        """Those that are stored, if they are about this very record."""
        with suppress(OSError, ValueError, AttributeError):
            found: Json = with_text_redacted(json.loads(self.findings.read_bytes()))
            return found if found.get("record_ended") == record.origin.ended else None
        return None

    def _read(self, path: Path) -> Record | None:
        """Another process's record under this name is as good as a damaged one."""
        record, own = read_record(path), (self.spec.cell, self.spec.fingerprint, self.replicate)
        if record and (record.origin.cell, record.origin.fingerprint, record.origin.replicate) != own:
            raise DamagedRecordError(path)
        return record

    def is_served_by(self, record: Record) -> bool:
        """Whether it holds all that is asked for."""
        origin = record.origin
        return includes(origin.measure, self.spec.measure) and set(self.spec.extras) <= set(origin.extras)

    def outcome(self) -> Record | None:
        """The record if it serves, else the note of a failure, else nothing."""
        if (record := self._read(self.record)) and self.is_served_by(record):
            record.accuracy = record.accuracy and judged(record.accuracy, self.spec.tolerance)
            return record
        return self._read(self.failure)

    def outcome_or_missing(self) -> Record:
        try:
            return self.outcome() or Record("missing", "it never ran, or left no record")
        except DamagedRecordError as damaged:
            return Record("missing", f"its record {Path(str(damaged)).name} is damaged")


@dataclass
class Run:
    root: Path
    plan: Plan

    def slots(self, spec: Spec) -> list[Slot]:
        return [Slot(self.root, spec, replicate) for replicate in self.plan.replicates]

    def recheck_slots(self, spec: Spec) -> list[Slot]:
        """For measuring a suspect cell again. They follow the planned replicates."""
        return [
            slot._replace(replicate=slot.replicate + len(self.plan.replicates)) for slot in self.slots(spec)
        ]

    def write_plan_table(self) -> None:
        rows = (
            {**each.cell._asdict(), "status": "planned" if each.spec else "skipped", "reason": each.reason}
            for each in self.plan.cells
        )
        write_csv(self.root / "plan.csv", [*KEY_COLUMNS, "status", "reason"], rows)

    def to_json(self) -> dict[str, Any]:
        plan = self.plan
        grid = [
            {**vars(each), "cell": each.cell._asdict(), "spec": each.spec and each.spec.to_json()}
            for each in plan.grid
        ]
        return {
            "format": FORMAT,
            "settings": asdict(plan.settings),
            "shard": plan.shard,
            "command": plan.command,
            "absent_shards": plan.absent_shards,
            "grid": grid,
            HIDES_SECRETS: True,
        }

    def save(self) -> None:
        write_json(self.root / "plan.json", self.to_json(), indent=None)
        self.write_plan_table()

    @classmethod
    def open(cls, root: Path, name: str = "plan.json") -> Run:
        path = root / name
        try:
            data = loaded(path.read_bytes())
            check_format(data, path)
            data = without_secrets(data)
            for each in data["grid"]:
                each["spec"] = each["spec"] and with_whole_control(each["spec"])
            plan = parsed(Plan, data)
            if not plan.is_sound():
                raise TypeError
            return cls(root, plan)
        except OSError:
            hint = "Name a run's folder, such as results/torchbench."
            raise UsageError(f"{root} is not a run: it has no plan.json. {hint}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UsageError(f"{path} is damaged. Type the run's command again to rewrite it.") from None
