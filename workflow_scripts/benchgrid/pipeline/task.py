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
    "time_model": "rounds/{}.sets.json",
    "recheck_cell": "cells/{}.recheck.json",
}
WRITE_RECORDS = ("measure_cell", "measure_bundle")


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
    """Whether a reference computes the parts that it has too, or a model's timed cells are timed too."""
    stored: dict[str, StoredCosts] = field(default_factory=dict)
    """By fingerprint: what a recheck compares with."""
    measured_cells: int = 1
    """Of the whole run. Their verdicts share one error rate."""
    resources: dict[str, int | str | None] = field(default_factory=dict)
    may_be_retried: bool = False
    """Whether it should fail after a transient fault, so that it is submitted again."""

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
        return max(slot.spec.variant.devices for slot in self.slots) if measures else 1

    def save(self) -> None:
        self.remove()
        data = {each.name: getattr(self, each.name) for each in fields(Task)}
        slots = [[slot.spec.to_json(), slot.replicate] for slot in self.slots]
        write_json(self.file, {**data, "slots": slots, "settings": self.settings.to_json()})

    @classmethod
    def read(cls, path: Path) -> Self:
        data = json.loads(path.read_bytes())
        slots = [Slot(path.parents[1], Spec.from_json(spec), replicate) for spec, replicate in data["slots"]]
        stored = {name: StoredCosts(*costs) for name, costs in data["stored"].items()}
        return cls(
            **{**data, "stored": stored, "slots": slots, "settings": Settings.from_json(data["settings"])}
        )

    @classmethod
    def for_output(cls, output: Path) -> Self:
        files = (task_file(root, str(output.relative_to(root))) for root in output.parents)
        return cls.read(next(filter(Path.exists, files)))
