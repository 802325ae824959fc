"""A task: all that a measuring job is told. It lies in the run's folder while the job is under way."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

from benchgrid.core.files import write_json
from benchgrid.core.record import StoredCosts
from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec
from benchgrid.core.text import digest

FOLDER, JOB_ID = ".tasks", ".id"
# Each rule's output in the run's folder, by the value of its one wildcard.
OUTPUTS = {
    "build_env": "envs/{}.txt",
    "compute_reference": "references/{}/fp32.json",
    "measure_cell": "cells/{}.json",
    "measure_bundle": "bundles/{}.json",
    "compare_pair": "pairs/{}.json",
    "recheck_cell": "cells/{}.recheck.json",
}
WRITE_RECORDS = ("measure_cell", "measure_bundle", "compare_pair")


def task_file(root: Path, output: str) -> Path:
    return root / FOLDER / f"{digest(output)}.json"


@dataclass
class Task:
    rule: str
    output: str
    """Within the run's folder."""
    slots: list[Slot]
    """The processes to measure. For an env or a reference, one that needs it."""
    settings: Settings
    requirements: str = ""
    precisions: list[str] = field(default_factory=list)
    """Of a reference."""
    renew: bool = False
    """Whether a reference computes the parts that it has, too."""
    stored: StoredCosts | None = None
    """What a recheck compares with."""
    resources: dict[str, int | str | None] = field(default_factory=dict)
    fails_with_its_cells: bool = True

    @property
    def root(self) -> Path:
        return self.slots[0].root

    @property
    def file(self) -> Path:
        return task_file(self.root, self.output)

    def remove(self) -> None:
        for path in (self.file, self.file.with_suffix(JOB_ID)):
            path.unlink(missing_ok=True)

    @property
    def devices(self) -> int:
        measures = self.rule not in ("build_env", "compute_reference")
        return max(slot.spec.most_devices for slot in self.slots) if measures else 1

    def save(self) -> None:
        self.remove()
        data = {each.name: getattr(self, each.name) for each in fields(Task)}
        slots = [[slot.spec.to_json(), slot.replicate] for slot in self.slots]
        write_json(self.file, {**data, "slots": slots, "settings": self.settings.to_json()})

    @classmethod
    def read(cls, path: Path) -> Self:
        data = json.loads(path.read_bytes())
        slots = [Slot(path.parents[1], Spec.from_json(spec), replicate) for spec, replicate in data["slots"]]
        stored = data["stored"] and StoredCosts(*data["stored"])
        return cls(
            **{**data, "stored": stored, "slots": slots, "settings": Settings.from_json(data["settings"])}
        )

    @classmethod
    def for_output(cls, output: Path) -> Self:
        files = (task_file(root, str(output.relative_to(root))) for root in output.parents)
        return cls.read(next(filter(Path.exists, files)))
