"""What a record depends on outside its own process: the sweep's start, and what its reference read."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from benchgrid.core import dependencies as states
from benchgrid.core.dependencies import Dependencies
from benchgrid.core.files import write_json
from benchgrid.core.spec import Spec
from benchgrid.core.typed_json import parsed

# When the sweep was planned, in nanoseconds; and the state of all its variables then, to which a job adds.
PLANNED_AT, PLANNED_WITH = "BENCHGRID_PLANNED_AT", "BENCHGRID_PLANNED_WITH"
OF_A_REFERENCE = "dependencies.json"


def anchors_of(spec: Spec) -> list[str]:
    return [os.path.normpath(spec.model["folder"]), spec.directory or ""]


def edited_during_the_sweep(found: Dependencies) -> str | None:
    """Code of the user's whose fingerprint may be of another version than the process ran."""
    planned_ns = int(os.environ.get(PLANNED_AT) or time.time_ns())
    own = (path for path in found.files if path.endswith(".py") and found.is_the_users(path))
    times = ((path, at.st_mtime_ns) for path in own if (at := states.stat_of(path)))
    return next((path for path, edited in times if planned_ns < edited <= time.time_ns()), None)


def read_of_reference(folder: Path) -> Dependencies | None:
    with suppress(OSError, ValueError):
        return parsed(Dependencies, json.loads((folder / OF_A_REFERENCE).read_bytes()))
    return None


def add_to_reference(folder: Path, found: Dependencies) -> None:
    """Its parts may come from several processes."""
    if earlier := read_of_reference(folder):
        found.include(earlier)
    write_json(folder / OF_A_REFERENCE, vars(found))
