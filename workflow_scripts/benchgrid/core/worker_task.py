"""What a launcher tells its worker, through job.json."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from benchgrid.core.json_fields import Json
from benchgrid.core.spec import Spec

# In the scratch folder.
JOB = "job.json"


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
    fatal_changes: list[str] = field(default_factory=list)
    """Of the inputs. Each has ended an earlier process of this reference, and is not tried again."""
    is_timed: bool = False
    checked: Json | None = None
    """The record of the process that has checked this cell. Without one, a timed process checks itself."""
    is_control: bool = False
    """It is no cell of the grid, and is there only to take turns with those."""
    explains: bool = False
    """It measures nothing, and answers the questions of `benchgrid explain`."""
    failed_because: str = ""
    """The reason of the cell that is explained. It may name other inputs, which are then taken."""
    fork_server: Path | None = None
    """The socket of a server that it leaves behind, once it has imported torch and `preload`."""
    preload: list[str] = field(default_factory=list)

    def to_json(self) -> Json:
        # Absolute, because a model may change the working directory.
        folders = {"reference": self.reference, "scratch": self.scratch, "dumps": self.dumps}
        paths = {name: str(folder.absolute()) for name, folder in folders.items()}
        role = {"parts": self.parts, "is_control": self.is_control, "explains": self.explains}
        role |= {"is_timed": self.is_timed, "checked": self.checked, "failed_because": self.failed_because}
        role |= {"fatal_changes": self.fatal_changes}
        forking = {"fork_server": self.fork_server and str(self.fork_server), "preload": self.preload}
        return {"spec": self.spec.to_json(), "cores": self.cores, **paths, **role, **forking}

    @classmethod
    def from_json(cls, data: Json) -> WorkerTask:
        paths = {name: Path(data[name]) for name in ("reference", "scratch", "dumps")}
        server = Path(data["fork_server"]) if data["fork_server"] else None
        return cls(**{**data, **paths, "spec": Spec.from_json(data["spec"]), "fork_server": server})
