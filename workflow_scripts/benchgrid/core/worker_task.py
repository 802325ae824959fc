"""What a launcher tells its worker, through job.json."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchgrid.core.fork_protocol import ServerKind
from benchgrid.core.serving import Deployment
from benchgrid.core.spec import Spec
from benchgrid.core.typed_json import Json

# In the scratch folder.
JOB = "job.json"


class Checked(NamedTuple):
    """The fields of its record that a timed process is held to."""

    code: dict[str, list[str]] | None
    metrics: Json
    checksum: str | None
    padded_lengths: list[int] | None = None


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
    checked: Checked | None = None
    """Of the process that has checked this cell. Without one, a timed process checks itself."""
    is_control: bool = False
    """It is no cell of the grid, and is there only to take turns with those."""
    explains: bool = False
    """It measures nothing, and answers the questions of `benchgrid explain`."""
    failed_because: str = ""
    """The reason of the cell that is explained. It may name other inputs, which are then taken."""
    deployment: Deployment | None = None
    """If there is one, the worker serves the folder that is kept in `dumps`, and imports no torch."""
    fork_servers: list[ServerKind] = field(default_factory=list)
    """It does the imports of each in turn, and leaves that server behind."""

    def to_json(self) -> Json:
        # Absolute, because a model may change the working directory.
        paths = {name: str(value.absolute()) for name, value in vars(self).items() if isinstance(value, Path)}
        return {**vars(self), **paths, "spec": self.spec.to_json()}

    @classmethod
    def from_json(cls, data: Json) -> WorkerTask:
        paths = {name: Path(data[name]) for name in ("reference", "scratch", "dumps")}
        checked = data["checked"] and Checked(*data["checked"])
        parts = {"checked": checked, "deployment": data["deployment"] and Deployment(*data["deployment"])}
        parts["fork_servers"] = [ServerKind(*each) for each in data["fork_servers"]]
        return cls(**{**data, **paths, **parts, "spec": Spec.from_json(data["spec"])})
