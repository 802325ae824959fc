"""What a launcher tells its worker, through job.json."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from benchgrid.core.json_fields import Json
from benchgrid.core.spec import Spec


@dataclass
class WorkerTask:
    spec: Spec
    cores: list[int]
    reference: Path
    """The folder of eager's answers."""
    scratch: Path
    """The process's own folder, which the launcher removes."""
    dumps: Path
    """Where a profile and dumps go."""
    parts: list[str] = field(default_factory=list)
    """If there are any, the worker computes these parts of the reference, and measures nothing."""

    def to_json(self) -> Json:
        # Absolute, because a model may change the working directory.
        folders = {"reference": self.reference, "scratch": self.scratch, "dumps": self.dumps}
        paths = {name: str(folder.absolute()) for name, folder in folders.items()}
        return {"spec": self.spec.to_json(), "cores": self.cores, **paths, "parts": self.parts}

    @classmethod
    def from_json(cls, data: Json) -> WorkerTask:
        reference, scratch, dumps = (Path(data[name]) for name in ("reference", "scratch", "dumps"))
        return cls(Spec.from_json(data["spec"]), data["cores"], reference, scratch, dumps, data["parts"])
