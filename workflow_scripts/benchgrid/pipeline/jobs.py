"""A measuring job: its task file is all that it is told, and its flag file says that it ended."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from benchgrid.core.run import Slot
from benchgrid.core.settings import Settings
from benchgrid.core.spec import Spec, with_whole_control
from benchgrid.core.text import digest
from benchgrid.core.typed_json import Json, parsed

FOLDER = ".tasks"
PREPARING = ("keep_earlier", "build_env", "compute_reference")
TIMING = ("time_model", "serve_model")
RULES = (*PREPARING, "measure_cell", "recheck_cell", *TIMING)


@dataclass(eq=False)
class Job:
    rule: str
    stem: str
    slots: list[Slot]
    """The processes to measure. For a job that only prepares, one that needs it."""
    settings: Settings
    is_done: bool
    """Whether what it left before still serves. If it runs all the same, a user has forced it."""
    requirements: str = ""
    precisions: list[str] = field(default_factory=list)
    """Of a reference."""
    is_stale: bool = False
    """Of a reference that must compute anew the parts that it has."""
    stored: Json = field(default_factory=dict)
    """By fingerprint: the `StoredCosts` that a recheck compares with."""
    measured_cells: int = 1
    """Of the whole run. Their verdicts share one error rate."""
    deployments: int = 0
    """That it puts under load."""
    resources: dict[str, int | str | None] = field(default_factory=dict)
    """What it asks a cluster for."""

    # Only the process that schedules it has these.
    after: list["Job"] = field(default_factory=list)
    priority: int = 0
    too_little_mb: int = 0
    """The memory with which a cluster has killed a job for its model."""

    @cached_property
    def name(self) -> str:
        """With a digest of its inputs, since Snakemake runs a job again if their list has changed."""
        inputs = [*(slot.relative("") for slot in self.slots), *(each.name for each in self.after)]
        return f"{self.stem}.{digest(inputs)[:8]}"

    @property
    def task(self) -> str:
        """Within the run's folder, as is the flag."""
        return f"{FOLDER}/{self.rule}/{self.name}.json"

    @property
    def flag(self) -> str:
        return f"{FOLDER}/{self.rule}/{self.name}.done"

    @property
    def root(self) -> Path:
        return self.slots[0].root

    @property
    def devices(self) -> int:
        return 1 if self.rule in PREPARING else max(slot.spec.variant.devices for slot in self.slots)

    def task_text(self, slots: list[Slot] | None = None) -> str:
        told = {name: value for name, value in vars(self).items() if name not in NOT_TOLD}
        told["slots"] = [[slot.spec.to_json(), slot.replicate] for slot in slots or self.slots]
        return json.dumps(told, default=vars)

    @classmethod
    def read(cls, task: Path) -> Self:
        data = json.loads(task.read_bytes())
        root = next(each.parent for each in task.parents if each.name == FOLDER)
        slots = [Slot(root, parsed(Spec, with_whole_control(spec)), number) for spec, number in data["slots"]]
        return cls(**{**data, "slots": slots, "settings": parsed(Settings, data["settings"])})


NOT_TOLD = ("after", "priority", "too_little_mb", "name")
